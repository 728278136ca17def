"""Whose requests are refused, and from when. Workers cache the instant, so a suspension begins with no job."""

from collections.abc import Callable, Mapping
from datetime import tzinfo
from functools import cache, partial
from typing import Literal

import msgspec
import sqlalchemy as sa

from metering.accounts.tables import SUSPENSIONS, customers
from metering.core.errors import Forbidden, OverBudget, Refusal
from metering.core.times import now_ms, to_datetime
from metering.db import Cached
from metering.db.caches import Patch, replacing
from metering.db.changes import Subject, Subjects, ids_of, select_changed
from metering.ledger.posting import Ledger
from metering.receivables.aging import overdue_from_ms
from metering.receivables.allocation import Account
from metering.receivables.tables import debtors

SuspensionCode = Literal["customer_suspended", "payment_overdue"]


class Suspension(msgspec.Struct, frozen=True):
    code: SuspensionCode
    from_ms: int = 0
    """It may lie ahead."""
    cause: str = ""
    """Of `payment_overdue`: a sentence about the oldest debt."""

    def refusal(self) -> Refusal:
        if self.code == "customer_suspended":
            return Forbidden("This account is suspended. Ask the operator of this service to restore it.", self.code)
        return OverBudget(f"{self.cause} Requests are refused until it is paid.", self.code)


def suspension_from(
    suspended: bool, after_days: int | None, oldest_due_at_ms: int | None, oldest_number: str | None, zone: tzinfo
) -> Suspension | None:
    """What a customer's settings make of its oldest debt."""
    if suspended:
        return Suspension("customer_suspended")
    if after_days is None or oldest_due_at_ms is None:
        return None
    debt = f"Invoice {oldest_number}" if oldest_number else "Money that was refunded from a reversed payment"
    cause = f"{debt} was due on {to_datetime(oldest_due_at_ms, zone).date()}."
    return Suspension("payment_overdue", overdue_from_ms(oldest_due_at_ms, after_days, zone), cause)


def in_force(suspension: Suspension | None) -> Suspension | None:
    return suspension if suspension and suspension.from_ms <= now_ms() else None


def read_suspensions(connection: sa.Connection, zone: tzinfo, customer_id: str | None = None) -> dict[str, Suspension]:
    """By customer: those in force, and those that will be unless it pays."""
    return suspensions_among(connection, zone, None if customer_id is None else {("customer", customer_id)})


def suspensions_among(connection: sa.Connection, zone: tzinfo, among: Subjects) -> dict[str, Suspension]:
    query = (
        sa.select(
            *customers.c["id", "suspended", "suspend_after_days"], *debtors.c["oldest_due_at_ms", "oldest_number"]
        )
        .outerjoin(debtors, debtors.c.customer_id == customers.c.id)
        .where(customers.c.suspended | customers.c.suspend_after_days.is_not(None))
    )
    rows = select_changed(connection, query, customers.c.id, "customer", among)
    found = {id: suspension_from(suspended, days, at_ms, number, zone) for id, suspended, days, at_ms, number in rows}
    return {id: suspension for id, suspension in found.items() if suspension}


def suspension_of(connection: sa.Connection, zone: tzinfo, customer_id: str) -> Suspension | None:
    """The one that is in force now."""
    return in_force(read_suspensions(connection, zone, customer_id).get(customer_id))


def suspensions_of(ledger: Ledger) -> Cached[Mapping[str, Suspension]]:
    return ledger.db.cached(SUSPENSIONS, _loader(ledger.zone), update=partial(_update, ledger.zone))


def nanos_to_resume(account: Account, after_days: int, zone: tzinfo) -> int:
    """What a customer must pay now for its requests to be served again."""
    at_ms = now_ms()
    unpaid = (debt for debt in account.debts.values() if debt.due_nanos)
    return sum(debt.due_nanos for debt in unpaid if overdue_from_ms(debt.due_at_ms, after_days, zone) <= at_ms)


def _update(zone: tzinfo, connection: sa.Connection, subjects: set[Subject]) -> Patch[Mapping[str, Suspension]]:
    return replacing(ids_of("customer", subjects), suspensions_among(connection, zone, subjects))


@cache
def _loader(zone: tzinfo) -> Callable[[sa.Connection], Mapping[str, Suspension]]:
    """A database keeps one cache for each function, so each zone has one function."""
    return partial(read_suspensions, zone=zone)
