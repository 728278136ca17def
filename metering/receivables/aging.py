"""How late a debt is. Days are calendar days in the ledger's time zone, and the due date itself is not late."""

from datetime import tzinfo
from typing import Literal

from metering.core.times import to_datetime
from metering.receivables.allocation import Standing

Status = Literal["open", "overdue", "paid", "written_off", "untracked"]


def days_overdue(due_at_ms: int, at_ms: int, zone: tzinfo) -> int:
    return max((to_datetime(at_ms, zone).date() - to_datetime(due_at_ms, zone).date()).days, 0)


def status_of(standing: Standing | None, days: int) -> Status:
    return "overdue" if standing == "open" and days else standing or "untracked"
