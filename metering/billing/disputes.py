"""Finds the entries behind a line of an invoice, a credit note or a draft, and what each adds to it."""

from decimal import Decimal
from functools import partial
from zoneinfo import ZoneInfo

import msgspec
import sqlalchemy as sa

from metering.billing.documents import Line, with_draft_ids
from metering.billing.lines import IS_FREE, IS_WAIVED, charges_of, count_column, is_new_request
from metering.billing.store import find_invoice
from metering.core.errors import Invalid, NotFound
from metering.core.money import EXACT
from metering.core.text import check_text
from metering.core.times import month_bounds
from metering.ledger.archived import require_entries
from metering.ledger.entries import IS_REQUEST, Entry
from metering.ledger.rollups.figures import REQUESTS
from metering.ledger.rollups.quantities import has_unit
from metering.ledger.tables import books, entries
from metering.reports.filters import Filters
from metering.usage.units import UNITS, count_in, quantity

_MAX_ID_CHARS = 512
# Such a line has at most one entry. A draft's terms, a credit invoice and its credit notes have none.
_WITHOUT_REQUESTS = ("rounding", "adjustment", "credit_note", "credit_purchase")


class FoundLine(msgspec.Struct, frozen=True):
    line: Line
    number: str
    """Of its document, or empty on a draft."""
    customer_id: str
    period: str
    filters: Filters
    """They select its entries."""


class Share(msgspec.Struct, frozen=True):
    """What one entry adds to a line. A request is on one line for each unit that it used."""

    entry: Entry
    quantity: int | Decimal | None
    amount: Decimal | None
    """Exact, and null if it is unpriced. The line's amount is the sum of these, rounded once."""


def entries_of_line(connection: sa.Connection, line_id: str, customer_id: str | None = None) -> sa.ColumnElement[bool]:
    """A condition on `entries`. With `customer_id`, another customer's line is not found."""
    return find_line(connection, line_id, customer_id).filters.condition()


def find_line(connection: sa.Connection, line_id: str, customer_id: str | None = None) -> FoundLine:
    """With `customer_id`, another customer's line is not found."""
    check_text(line_id, "invoice_line", max_chars=_MAX_ID_CHARS)
    timezone, currency = connection.execute(sa.select(books.c.timezone, books.c.currency)).one()
    zone, document = ZoneInfo(timezone), line_id.rpartition(".")[0]
    lines: tuple[Line, ...] = ()
    if document.startswith("draft."):
        number, (period, _, owner) = "", document.removeprefix("draft.").partition(".")
        missing = f'the draft has no line "{line_id}". Its charges may have changed, so open the draft again.'
        try:
            lines = with_draft_ids(charges_of(connection, owner, period, zone, currency).lines, owner, period)
        except Invalid:
            missing = f'"{line_id}" names no month. Copy the id from the draft.'
    else:
        missing = f'no issued invoice has a line "{line_id}". An id looks like INV-000012.3.'
        if invoice := find_invoice(connection, number=document):
            number, period, owner, lines = invoice.number, invoice.period, invoice.customer_id, invoice.lines
    line = next((line for line in lines if line.id == line_id), None)
    if line is None or customer_id not in (None, owner):
        raise NotFound(f"invoice_line: {missing}")
    start_ms, end_ms = month_bounds(period, zone)
    if line.entry_id is None and line.kind not in _WITHOUT_REQUESTS:
        require_entries(connection, start_ms, end_ms)
    filters = Filters(customer_id=owner, from_ms=start_ms, to_ms=end_ms, extra=_of_line(connection, line, period, zone))
    if line.kind in _WITHOUT_REQUESTS:
        filters = msgspec.structs.replace(filters, kind=("adjustment", "credit_note"))
    return FoundLine(line, number, owner, period, filters)


def share_of(line: Line, entry: Entry) -> Share:
    whole = None if entry.amount_nanos is None else Decimal(f"{entry.amount_nanos}e-9")
    if line.kind == "credit_note":
        # One entry stands behind a note's line for each tax rate.
        return Share(entry, 1, Decimal(f"{line.amount_nanos}e-9"))
    if line.kind == "adjustment":
        return Share(entry, 1, whole)
    if line.kind == "no_charge" or line.unit == "usage":
        return Share(entry, entry.sign if line.waived or line.unpriced else entry.requests, whole)
    if line.unit is None:
        return Share(entry, None, whole)
    unit = UNITS.get(line.unit)
    used = quantity(unit, partial(count_in, entry.usage), entry.requests) if unit else entry.usage.units[line.unit]
    if line.unit_price is None:
        return Share(entry, used, None)
    # `per` is a power of ten, so its inverse is exact.
    return Share(entry, used, EXACT.multiply(EXACT.multiply(line.unit_price, used), 1 / Decimal(line.per)))


def _of_line(connection: sa.Connection, line: Line, period: str, zone: ZoneInfo) -> sa.ColumnElement[bool]:
    """A line's entries, among those of its customer and month."""
    if line.entry_id is not None:
        return entries.c.id == line.entry_id
    if line.kind in _WITHOUT_REQUESTS:
        return sa.false()
    if line.kind == "no_charge":
        return IS_REQUEST & IS_FREE & (IS_WAIVED & (entries.c.model == line.model) if line.waived else ~IS_WAIVED)
    if line.unit is None:
        return IS_REQUEST
    start_ms, end_ms = month_bounds(line.concerns or period, zone)
    is_late = is_new_request(month_bounds(period, zone)[0]) if line.by_request else entries.c.kind == "usage"
    return sa.and_(
        IS_REQUEST,
        ~IS_FREE,
        entries.c.model == line.model,
        entries.c.started_at_ms >= start_ms,
        entries.c.started_at_ms < end_ms,
        {"late_usage": is_late, "correction": ~is_late}.get(line.kind, sa.true()),
        sa.func.coalesce(entries.c.sell_rates_id, 0).in_([number or 0 for number in line.rates_ids]),
        _uses(connection, line.unit, line.unpriced),
    )


def _uses(connection: sa.Connection, name: str, unpriced: bool) -> sa.ColumnElement[bool]:
    unit = UNITS.get(name)
    if unit is None and name != "usage":
        # A named unit with no rate has one line, whether or not the rest of its entries was priced. An amount that
        # came with its request, and from no rates, includes the request's units.
        return has_unit(name) & (entries.c.sell_rates_id.is_not(None) | entries.c.amount_nanos.is_(None))
    return sa.and_(
        entries.c.amount_nanos.is_(None) if unpriced else entries.c.amount_nanos.is_not(None),
        quantity(unit, partial(count_column, connection), REQUESTS) != 0 if unit else sa.true(),
    )
