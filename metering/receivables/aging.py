"""How late a debt is. Days are calendar days in the ledger's time zone, and the due date itself is not late."""

from collections import Counter
from datetime import timedelta, tzinfo
from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from metering.core.times import start_of_day, to_datetime
from metering.db import exact_sum
from metering.receivables.allocation import Standing
from metering.receivables.tables import debtors, receivables

Status = Literal["open", "overdue", "paid", "written_off", "untracked"]

_LEAST_DAYS = {"over_90_nanos": 91, "days_61_90_nanos": 61, "days_31_60_nanos": 31, "days_1_30_nanos": 1}
_HAS_UNAPPLIED = debtors.c.unapplied_nanos != 0


class Aging(msgspec.Struct, frozen=True):
    """What is due on a customer's invoices, by days overdue."""

    current_nanos: int = 0
    days_1_30_nanos: int = 0
    days_31_60_nanos: int = 0
    days_61_90_nanos: int = 0
    over_90_nanos: int = 0
    unapplied_nanos: int = 0
    """If it is negative it is owed too, and is in none of the figures above."""
    unapplied_due_at_ms: int | None = None

    @property
    def late_nanos(self) -> tuple[int, int, int, int]:
        return self.days_1_30_nanos, self.days_31_60_nanos, self.days_61_90_nanos, self.over_90_nanos

    @property
    def owed_nanos(self) -> int:
        """Negative if the customer has paid more than it owes."""
        return self.current_nanos + sum(self.late_nanos) - self.unapplied_nanos


def days_overdue(due_at_ms: int, at_ms: int, zone: tzinfo) -> int:
    return max((to_datetime(at_ms, zone).date() - to_datetime(due_at_ms, zone).date()).days, 0)


def overdue_from_ms(due_at_ms: int, days: int, zone: tzinfo) -> int:
    """When a debt is this many days overdue. With 0 days, that is the instant at which it falls due."""
    return max(due_at_ms, start_of_day(to_datetime(due_at_ms, zone).date() + timedelta(days=days), zone))


def is_overdue(at_ms: int, zone: tzinfo, days: int = 1) -> sa.ColumnElement[bool]:
    """The rows of `receivables` that are at least this many days overdue."""
    due_before_ms = start_of_day(to_datetime(at_ms, zone).date() - timedelta(days=days - 1), zone)
    return sa.and_(receivables.c.standing == "open", receivables.c.due_at_ms < due_before_ms)


def status_of(standing: Standing | None, days: int) -> Status:
    return "overdue" if standing == "open" and days else standing or "untracked"


def aging_of(
    connection: sa.Connection, at_ms: int, zone: tzinfo, customer_ids: list[str] | None = None
) -> dict[str, Aging]:
    """By customer. One that owes nothing and has nothing unapplied is left out."""
    bucket = _bucket(at_ms, zone)
    due = (
        sa.select(receivables.c.customer_id, bucket.label("bucket"), exact_sum(receivables.c.due_nanos))
        .filter_by(standing="open")
        .group_by(receivables.c.customer_id, "bucket")
    )
    unapplied = sa.select(*debtors.c["customer_id", "unapplied_nanos", "unapplied_due_at_ms"]).where(_HAS_UNAPPLIED)
    if customer_ids is not None:
        due = due.where(receivables.c.customer_id.in_(customer_ids))
        unapplied = unapplied.where(debtors.c.customer_id.in_(customer_ids))
    figures: dict[str, dict[str, int]] = {
        customer_id: {"unapplied_nanos": nanos, "unapplied_due_at_ms": due_at_ms}
        for customer_id, nanos, due_at_ms in connection.execute(unapplied)
    }
    for customer_id, name, nanos in connection.execute(due):
        figures.setdefault(customer_id, {})[name] = nanos
    return {customer_id: Aging(**own) for customer_id, own in figures.items()}


def overdue_by_customer(connection: sa.Connection, at_ms: int, zone: tzinfo, customer_id: str | None) -> Counter[str]:
    """Of all customers or of one: what is overdue on invoices, and what is unapplied and negative."""
    late = sa.select(receivables.c.customer_id, receivables.c.due_nanos)
    short = sa.select(debtors.c.customer_id, debtors.c.unapplied_nanos).where(_HAS_UNAPPLIED, _of(debtors, customer_id))
    found = Counter({id: -nanos for id, nanos in connection.execute(short) if nanos < 0})
    for id, nanos in connection.execute(late.where(is_overdue(at_ms, zone), _of(receivables, customer_id))):
        found[id] += nanos
    return found


def total_aging(connection: sa.Connection, at_ms: int, zone: tzinfo, customer_id: str | None) -> list[Aging]:
    """Of all customers or of one. What is unapplied and negative is a second `Aging`, since it offsets nothing."""
    due = sa.select(_bucket(at_ms, zone).label("bucket"), exact_sum(receivables.c.due_nanos))
    due = due.where(receivables.c.standing == "open", _of(receivables, customer_id)).group_by("bucket")
    unapplied = sa.select(debtors.c.unapplied_nanos).where(_HAS_UNAPPLIED, _of(debtors, customer_id))
    amounts = connection.scalars(unapplied).all()
    ahead, short = sum(each for each in amounts if each > 0), sum(each for each in amounts if each < 0)
    return [Aging(**dict(connection.execute(due).all()), unapplied_nanos=ahead), Aging(unapplied_nanos=short)]


def oldest_debts_first(at_ms: int, zone: tzinfo, customer_id: str | None) -> sa.Select[*tuple[Any, ...]]:
    """The query for the customers of `aging_of`. Its sums only order them, so they need not be exact."""
    due, unapplied = (sa.cast(column, sa.Double) for column in (receivables.c.due_nanos, debtors.c.unapplied_nanos))
    parts = sa.union_all(
        sa.select(receivables.c.customer_id, _bucket(at_ms, zone).label("bucket"), due.label("nanos")).where(
            receivables.c.standing == "open", _of(receivables, customer_id)
        ),
        sa.select(debtors.c.customer_id, sa.null(), -unapplied).where(_HAS_UNAPPLIED, _of(debtors, customer_id)),
    ).subquery()
    late = (sa.case((parts.c.bucket == name, parts.c.nanos), else_=0) for name in _LEAST_DAYS)
    sums = [sa.func.sum(nanos).label(f"sum_{place}") for place, nanos in enumerate((*late, parts.c.nanos))]
    summed = sa.select(parts.c.customer_id, *sums).group_by(parts.c.customer_id).subquery()
    return sa.select(summed.c.customer_id).order_by(
        *(summed.c[each.name].desc() for each in sums), summed.c.customer_id
    )


def _bucket(at_ms: int, zone: tzinfo) -> sa.ColumnElement[str]:
    late = ((is_overdue(at_ms, zone, days), name) for name, days in _LEAST_DAYS.items())
    return sa.case(*late, else_="current_nanos")


def _of(table: sa.Table, customer_id: str | None) -> sa.ColumnElement[bool]:
    return sa.true() if customer_id is None else table.c.customer_id == customer_id
