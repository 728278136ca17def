"""Lists invoices with what is due on them. One that has no row in `receivables` is untracked."""

from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from metering.billing.tables import invoices
from metering.core.text import check_text
from metering.core.times import now_ms
from metering.db.bulk import lookup_batches
from metering.ledger.posting import Ledger
from metering.receivables.aging import Status, is_overdue
from metering.receivables.tables import receivables
from metering.receivables.views import Receivable

_ALL = (
    sa.select(
        *invoices.c["position", "number", "customer_id", "due_at_ms"],
        # The total lies behind the lines in SQLite's row, so it is read from there only if need be.
        sa.func.coalesce(receivables.c.total_nanos, invoices.c.total_nanos).label("total_nanos"),
        *receivables.c["standing", "due_nanos", "written_off_nanos"],
    )
    .outerjoin(receivables, receivables.c.number == invoices.c.number)
    .where(invoices.c.kind != "credit_note")
    .order_by(invoices.c.position)
)


def list_receivables(
    connection: sa.Connection,
    ledger: Ledger,
    customer_id: str | None = None,
    statuses: Sequence[Status] = (),
    *,
    after: int = 0,
    limit: int | None = None,
) -> list[Receivable]:
    """In the order of issue, after a `position`."""
    query = _ALL.limit(limit)
    if after:
        query = query.where(invoices.c.position > after)
    if customer_id is not None:
        query = query.where(invoices.c.customer_id == check_text(customer_id, "customer_id"))
    if statuses:
        query = query.where(sa.or_(*(_has(status, ledger) for status in statuses)))
    return msgspec.convert(connection.execute(query).all(), list[Receivable], from_attributes=True)


def by_due_date(
    ledger: Ledger, customer_id: str | None, statuses: Sequence[Status], *, latest_first: bool
) -> sa.Select[*tuple[Any, ...]]:
    """The query for the numbers and customers of the invoices with any of these statuses."""
    # Only an untracked invoice needs the documents themselves, which are far larger.
    table = invoices if "untracked" in statuses else receivables
    query = (_ALL if table is invoices else sa.select(table)).with_only_columns(table.c.number, table.c.customer_id)
    if customer_id is not None:
        query = query.where(table.c.customer_id == check_text(customer_id, "customer_id"))
    query = query.where(sa.or_(*(_has(status, ledger) for status in statuses)))
    return query.order_by(None).order_by(
        table.c.due_at_ms.desc() if latest_first else table.c.due_at_ms, table.c.number
    )


def receivables_of(connection: sa.Connection, numbers: Sequence[str]) -> dict[str, Receivable]:
    """By number. A credit note has none."""
    found = (connection.execute(_ALL.where(invoices.c.number.in_(some))) for some in lookup_batches(numbers))
    return {row.number: msgspec.convert(row, Receivable, from_attributes=True) for rows in found for row in rows}


def _has(status: Status, ledger: Ledger) -> sa.ColumnElement[bool]:
    standing, overdue = receivables.c.standing, is_overdue(now_ms(), ledger.zone)
    special = {"overdue": overdue, "open": (standing == "open") & ~overdue, "untracked": standing.is_(None)}
    return special.get(status, standing == status)
