"""One customer's month as charges: usage by day, key, model, region, tags and unit, then the rest of the invoice."""

from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import partial
from typing import Literal

import msgspec
import sqlalchemy as sa

from metering.billing.documents import Invoice
from metering.billing.periods import Period, booked_between
from metering.core.money import EXACT, format_nanos
from metering.core.times import DAY_MS
from metering.db import Database
from metering.integrations.accounting.line_ids import LineIds
from metering.integrations.invoice_items import tax_item
from metering.ledger.entries import has_flag
from metering.ledger.posting import Ledger
from metering.ledger.rollups.figures import ESTIMATED_SOURCES
from metering.ledger.tables import entries, tag_sets
from metering.plans.terms import TERMS
from metering.pricing import Line, Rates, lines, load_rates
from metering.reports.request_sums import UTC_DAY, Sum, sum_requests
from metering.reports.views import texts_by_id


class Charge(msgspec.Struct, frozen=True, kw_only=True):
    category: Literal["Usage", "Adjustment", "Credit", "Tax"]
    description: str
    amount: Decimal
    start_ms: int
    end_ms: int
    corrects_earlier: bool = False
    key_id: str | None = None
    model: str | None = None
    region: str | None = None
    tags: str | None = None
    line: Line | None = None
    recurs: bool = False
    estimated: bool | None = None
    line_id: str | None = None
    """The line of the document on which it was billed."""

    @property
    def part(self) -> str:
        """What it is on its document, if it is on no line."""
        return {"Usage": "cancelled", "Adjustment": "rounding", "Credit": "credit", "Tax": "tax"}[self.category]


_Group = tuple[int, Iterable[Charge]]
"""The sum of some entries, and the charges that show it."""


def charges_of(
    ledger: Ledger, period: Period, customer_id: str, last_entry_id: int, exact_nanos: int, invoice: Invoice | None
) -> Iterator[Charge]:
    """They add up to the invoice's total or, while there is none, to `exact_nanos`, the sum of the entries.

    If the invoice comes with its lines, each charge names its line, and so none spans two.
    """
    db, line_ids = ledger.db, LineIds(invoice.lines if invoice else (), period.start_ms, ledger.zone)
    where = (
        entries.c.customer_id == customer_id,
        booked_between(period.start_ms, period.end_ms),
        entries.c.id <= last_entry_id,
    )
    shown, entered_nanos = Decimal(0), 0
    for nanos, charges in (*_usage(db, period, line_ids, *where), *_adjustments(db, period, line_ids, *where)):
        entered_nanos += nanos
        for charge in charges:
            shown = EXACT.add(shown, charge.amount)
            yield charge
    # The rounding row would hide any difference, so there must be none.
    assert entered_nanos == exact_nanos, f"the entries of {customer_id} in {period.month} differ from their invoice"
    if rounding := EXACT.subtract(_decimal(invoice.subtotal_nanos if invoice else exact_nanos), shown):
        yield _for_month(period, "Adjustment", "Rounding", rounding)
    if invoice:
        yield from _credit_and_tax(period, invoice)


def credit_note_charges(period: Period, note: Invoice) -> Iterator[Charge]:
    whole = _for_month(
        period, "Credit", f"Credit note for {note.corrects}: {note.reason}", _decimal(note.subtotal_nanos)
    )
    by_line = [
        msgspec.structs.replace(whole, amount=_decimal(line.amount_nanos), line_id=line.id) for line in note.lines
    ]
    for charge in (*(by_line or [whole]), *_credit_and_tax(period, note)):
        yield msgspec.structs.replace(charge, corrects_earlier=True)


def credit_invoice_charges(period: Period, invoice: Invoice) -> Iterator[Charge]:
    """The lot is billed here. The invoices that it pays have it as negative credit, so it counts once.

    A `Purchase` must have no effective cost, and that sum would then lose the lot.
    """
    bought = _for_month(period, "Credit", "Credit bought", _decimal(invoice.subtotal_nanos))
    yield msgspec.structs.replace(bought, line_id=invoice.lines[0].id if invoice.lines else None)
    yield from _credit_and_tax(period, invoice)


def _usage(db: Database, period: Period, line_ids: LineIds, *where: sa.ColumnElement[bool]) -> Iterator[_Group]:
    keys = [
        UTC_DAY,
        entries.c.started_at_ms < period.start_ms,
        sa.func.coalesce(entries.c.key_id, ""),
        sa.func.coalesce(entries.c.model, entries.c.requested_model, ""),
        sa.func.coalesce(entries.c.tag_set_id, 0),
        sa.func.coalesce(entries.c.sell_rates_id, 0),
        entries.c.amount_nanos.is_(None),
        entries.c.usage_source.in_(ESTIMATED_SOURCES),
        sa.func.coalesce(entries.c.region, ""),
        has_flag("waived"),
        *line_ids.grouping(),
    ]
    sums = sum_requests(db, keys, entries.c.amount_nanos, *where)
    with db.read() as connection:
        rates = load_rates(connection, (key[5] for key in sums))
        tags = texts_by_id(connection, tag_sets, (key[4] for key in sums))
    for key, total in sorted(sums.items()):
        day, late, key_id, model, tag_id, rates_id, unpriced, estimated, region, waived, *of_line = key
        # A UTC day can lie across the start or the end of a month in the ledger's time zone.
        earliest_ms, latest_ms = (0, period.start_ms) if late else (period.start_ms, period.end_ms)
        shared = Charge(
            category="Usage",
            description=", not priced" if unpriced else ", waived" if waived else "",
            amount=Decimal(0),
            start_ms=max(day * DAY_MS, earliest_ms),
            end_ms=min((day + 1) * DAY_MS, latest_ms),
            corrects_earlier=bool(late),
            key_id=key_id or None,
            model=model or None,
            region=region or None,
            tags=tags.get(tag_id),
            estimated=bool(estimated),
        )
        line_id_of = partial(line_ids.of_usage, of_line, rates_id, bool(unpriced), bool(waived))
        yield total.nanos, _by_unit(shared, rates.get(rates_id), total, line_id_of)


def _by_unit(
    shared: Charge, rates: Rates | None, total: Sum, line_id_of: Callable[[str], str | None]
) -> Iterator[Charge]:
    if rates and rates.origin != "reported":
        found = lines(rates, total.usage, total.requests)
    else:
        tokens = total.usage.input_tokens + total.usage.output_tokens
        whole = Line("usage", tokens, None, 10**6, _decimal(total.nanos))
        found = [whole] if total.nanos or any(total.tokens.values()) else []
        found += [Line(unit, used, None, 1, Decimal(0)) for unit, used in total.units.items()]
    for line in found:
        words = f"{shared.model or 'Unknown model'}, {line.unit.replace('_', ' ')}{shared.description}"
        yield msgspec.structs.replace(
            shared, description=words, amount=line.amount, line=line, line_id=line_id_of(line.unit)
        )


def _adjustments(db: Database, period: Period, line_ids: LineIds, *where: sa.ColumnElement[bool]) -> Iterator[_Group]:
    columns = entries.c["id", "amount_nanos", "reason", "key_id", "category", "started_at_ms"]
    query = sa.select(*columns).order_by(entries.c.id)
    with db.read() as connection:
        found = connection.execute(query.where(entries.c.kind == "adjustment", *where)).all()
    for entry_id, nanos, reason, key_id, category, started_at_ms in found:
        if nanos:  # One with no amount changes only our cost, which the customer may not see.
            charge = msgspec.structs.replace(
                _for_month(period, "Adjustment", reason or "Adjustment", _decimal(nanos)),
                corrects_earlier=category in TERMS and started_at_ms < period.start_ms,
                recurs=category == "plan_fee",
                key_id=key_id,
                line_id=line_ids.of_entry(entry_id),
            )
            yield nanos, [charge]


def _credit_and_tax(period: Period, invoice: Invoice) -> Iterator[Charge]:
    if credit_nanos := invoice.credit_applied_nanos:
        yield _for_month(period, "Credit", invoice.credit_label, _decimal(-credit_nanos))
    for tax in invoice.tax_breakdown:
        if tax.tax_nanos:
            yield _for_month(period, "Tax", tax_item(tax).description, _decimal(tax.tax_nanos))


def _for_month(period: Period, category: Literal["Adjustment", "Credit", "Tax"], words: str, amount: Decimal) -> Charge:
    return Charge(category=category, description=words, amount=amount, start_ms=period.start_ms, end_ms=period.end_ms)


def _decimal(nanos: int) -> Decimal:
    return Decimal(format_nanos(nanos))
