"""An invoice as other systems take it: rounded amounts with a quantity of one, which they cannot round again."""

from collections.abc import Sequence

import msgspec

from metering.billing.documents import Invoice, Line, Tax
from metering.billing.taxes import shared
from metering.core.config import AccountCodes
from metering.core.money import format_decimal

MAX_DESCRIPTION_CHARS = 500
NO_CODES = AccountCodes()


class Item(msgspec.Struct, frozen=True, gc=False):
    description: str
    amount_nanos: int
    code: str | None = None
    """The code of its account. Without one, it goes where usage goes."""


def items_by_rate(invoice: Invoice, limit: int, codes: AccountCodes = NO_CODES) -> list[tuple[Tax, list[Item]]]:
    """For each tax rate, at least one item. They add up to its taxable amount, and there are at most `limit` in all."""
    lines: dict[Tax, list[Item]] = {tax: [] for tax in invoice.tax_breakdown}
    for line in invoice.lines:
        item = Item(_described(line, invoice.currency), line.amount_nanos, _code_of(invoice, line, codes))
        lines[invoice.tax_at(invoice.tax_percent_of(line))].append(item)
    items: dict[Tax, list[Item]] = {}
    credits = _credit_items(invoice, codes)
    # The shortest go first, so that the room which they leave goes to the longer ones.
    for tax in sorted(lines, key=lambda tax: len(lines[tax])):
        room = limit // (len(lines) - len(items)) - len(credits[tax])
        items[tax] = [*_at_most(lines[tax], room, invoice.number), *credits[tax]] or [Item("Nothing to pay", 0)]
        limit -= len(items[tax])
    return [(tax, items[tax]) for tax in lines]


def tax_item(tax: Tax) -> Item:
    note = f" ({tax.note})" if tax.note else ""
    return Item(_shortened(f"Tax at {format_decimal(tax.percent)}%{note}"), tax.tax_nanos)


def _code_of(invoice: Invoice, line: Line, codes: AccountCodes) -> str | None:
    if invoice.credit_id:
        return codes.customer_credit
    return codes.fee_revenue if line.category == "plan_fee" else None


def _credit_items(invoice: Invoice, codes: AccountCodes) -> dict[Tax, list[Item]]:
    """The credit that is applied at each rate. Granted credit is an item of its own only if its account differs."""
    taxes = invoice.tax_breakdown
    granted = [0] * len(taxes)
    if invoice.grants_applied_nanos and codes.promotions != codes.customer_credit:
        sign = -1 if invoice.grants_applied_nanos < 0 else 1
        applied = [max(sign * tax.credit_applied_nanos, 0) for tax in taxes]
        granted = [sign * nanos for nanos in shared(abs(invoice.grants_applied_nanos), applied, invoice.currency)]
    found = {}
    for tax, nanos in zip(taxes, granted, strict=True):
        of_grants = Item(f"{tax.credit_label} (granted)", -nanos, codes.promotions)
        rest = Item(tax.credit_label, nanos - tax.credit_applied_nanos, codes.customer_credit)
        found[tax] = [item for item in (of_grants, rest) if item.amount_nanos]
    return found


def _described(line: Line, currency: str) -> str:
    if line.unit is None:
        return _shortened(line.description)
    figures = f": {line.printed_quantity}"
    if line.unit_price is not None:
        figures += f" at {format_decimal(line.unit_price)} {currency} {f'per {line.per:,}' if line.per > 1 else 'each'}"
    return _shortened(line.description, len(figures)) + figures


def _shortened(text: str, reserved: int = 0) -> str:
    room = MAX_DESCRIPTION_CHARS - reserved
    return text if len(text) <= room else f"{text[: room - 1]}…"


def _at_most(items: Sequence[Item], limit: int, number: str) -> list[Item]:
    """Merges the smallest items into one, to stay within `limit`. The others keep their order.

    Those with a code are kept before any other, since the merged item has none.
    """
    if len(items) <= limit:
        return list(items)
    by_size = sorted(range(len(items)), key=lambda place: (not items[place].code, -abs(items[place].amount_nanos)))
    kept, joined = sorted(by_size[: limit - 1]), by_size[limit - 1 :]
    rest = Item(f"{len(joined):,} smaller lines of {number}", sum(items[place].amount_nanos for place in joined))
    return [*(items[place] for place in kept), rest]
