"""A month's documents without their words: enough to split them among files, and to total each file."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import msgspec
import sqlalchemy as sa

from metering.billing.documents import Invoice, Tax
from metering.billing.store import documents_at
from metering.billing.tables import invoices
from metering.core.config import AccountCodes
from metering.core.pacing import paced
from metering.db import Database
from metering.integrations.invoice_items import Item, items_by_rate

ItemsByRate = list[tuple[Tax, list[Item]]]

_PAGE_SIZE = 500
_FEW_LINES = 400
"""Well below every importer's limit, so the items of a document with so few lines are never merged."""


class Outline(msgspec.Struct, frozen=True, gc=False):
    position: int
    total_nanos: int
    sells_credit: bool
    by_rate: ItemsByRate
    """As `items_by_rate` gives them, but of a tax only its rate and amount, and of an item its amount and code."""


class _Line(msgspec.Struct, frozen=True, gc=False):
    amount_nanos: int
    category: str | None = None


_LINES = msgspec.json.Decoder(list[_Line])
_row = invoices.c
_QUERY = sa.select(
    *_row["position", "total_nanos", "credit_applied_nanos", "tax_percent", "tax_nanos"],
    sa.type_coerce(_row.lines, sa.Text),
    _row.taxes.is_(None) & _row.credit_id.is_(None),
    _row.grants_applied_nanos,
).order_by(_row.position)


def outlines_of(
    db: Database, month: str, customer_id: str | None, codes: AccountCodes, max_rows: int, rows_for_a_tax: int = 0
) -> Iterator[Outline]:
    """In the order of issue. A document's items fit in `max_rows`, less `rows_for_a_tax` for each tax rate."""

    def of_plain(row: sa.Row[*tuple[Any, ...]]) -> Outline | None:
        """Most documents have one rate and an item for each line, and need not be read whole."""
        position, total_nanos, credit_nanos, percent, tax_nanos, text, is_plain, grants_nanos = row
        lines = _LINES.decode(text)
        if not is_plain or not 0 < len(lines) <= _FEW_LINES or (grants_nanos and codes.promotions != credit_code):
            return None
        items = [Item("", line.amount_nanos, fee_code if line.category == "plan_fee" else None) for line in lines]
        items += [Item("", -credit_nanos, credit_code)] if credit_nanos else []
        return Outline(position, total_nanos, False, [(Tax(percent=Decimal(percent), tax_nanos=tax_nanos), items)])

    def of_whole(invoice: Invoice) -> Outline:
        by_rate = items_by_rate(invoice, max_rows - rows_for_a_tax * len(invoice.tax_breakdown), codes)
        return Outline(invoice.position, invoice.total_nanos, bool(invoice.credit_id), by_rate)

    fee_code, credit_code = codes.fee_revenue, codes.customer_credit
    query = _QUERY.where(_row.period == month, sa.true() if customer_id is None else _row.customer_id == customer_id)
    after = 0
    while True:
        with db.read() as connection:
            rows = connection.execute(query.where(_row.position > after).limit(_PAGE_SIZE)).all()
            plain = paced(of_plain, rows)
            others = documents_at(connection, [row[0] for row, own in zip(rows, plain, strict=True) if own is None])
        whole = map(of_whole, others)
        yield from (own or next(whole) for own in plain)
        if len(rows) < _PAGE_SIZE:
            return
        after = rows[-1].position
