"""Reads issued invoices and credit notes."""

from collections.abc import Iterator

import msgspec
import sqlalchemy as sa

from metering.billing.documents import DocumentKind, Invoice
from metering.billing.tables import invoices
from metering.core.errors import NotFound
from metering.core.text import check_text
from metering.credits.application import Position, given_until
from metering.db import Database, exact_sum

_PAGE_SIZE = 200


def get_invoice(connection: sa.Connection, number: str, customer_id: str | None = None) -> Invoice:
    """An invoice or a credit note. With `customer_id`, another customer's document is not found."""
    found = find_invoice(connection, number=check_text(number, "number"))
    if found is None or customer_id not in (None, found.customer_id):
        raise NotFound(f'There is no invoice or credit note "{number}".')
    return found


def find_invoice(connection: sa.Connection, **columns: str) -> Invoice | None:
    row = connection.execute(invoices.select().filter_by(**columns)).first()
    return msgspec.convert(row, Invoice, from_attributes=True) if row else None


def list_invoices(
    connection: sa.Connection,
    *,
    period: str | None = None,
    customer_id: str | None = None,
    kind: DocumentKind | None = None,
    corrects: str | None = None,
    after: int | None = None,
    limit: int | None = None,
    newest_first: bool = False,
) -> list[Invoice]:
    """Lists invoices and credit notes in the order of issue. `after` is the last `position` already seen."""
    wanted = {"period": period, "customer_id": customer_id, "kind": kind, "corrects": corrects}
    query = invoices.select().filter_by(
        **{name: check_text(value, name) for name, value in wanted.items() if value is not None}
    )
    position = invoices.c.position
    if after is not None:
        query = query.where(position < after if newest_first else position > after)
    rows = connection.execute(query.order_by(position.desc() if newest_first else position).limit(limit))
    return msgspec.convert(rows.all(), list[Invoice], from_attributes=True)


def invoices_of(db: Database, period: str | None = None, kind: DocumentKind | None = None) -> Iterator[Invoice]:
    """Every invoice and credit note of a month, or of all months. No transaction is open while the caller works."""
    after = 0
    while True:
        with db.read() as connection:
            page = list_invoices(connection, period=period, kind=kind, after=after, limit=_PAGE_SIZE)
        yield from page
        if len(page) < _PAGE_SIZE:
            return
        after = page[-1].position


def position_of(connection: sa.Connection, customer_id: str, month: str, end_ms: int) -> Position:
    """A customer's credit at the end of a month. Credit that is bought or given back later does not pay for it."""
    documents = sa.select(
        exact_sum(invoices.c.credit_applied_nanos),
        exact_sum(invoices.c.grants_applied_nanos),
        exact_sum(invoices.c.subtotal_nanos),
    ).where(invoices.c.customer_id == customer_id)
    applied, _, _ = connection.execute(documents.where(invoices.c.period <= month)).one()
    # Money or a grant that a later credit note has already given back cannot be given back again.
    ever_applied, grants_applied, subtotals = connection.execute(documents).one()
    return Position(*given_until(connection, customer_id, end_ms), applied, grants_applied, subtotals - ever_applied)
