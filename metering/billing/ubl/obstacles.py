"""What keeps a document from passing the rules of EN 16931."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Literal

import msgspec

from metering.billing.documents import Buyer, Invoice, Tax
from metering.billing.ubl.vat import category_of, tax_id_of
from metering.core.config import Seller
from metering.core.currency import format_minor
from metering.core.money import NANOS, format_decimal

_HUNDREDTH = NANOS // 100
_UNLISTED_CURRENCIES = ("STN", "XAD")
"""ISO 4217 has them, and the code list of the rules does not."""


class Obstacle(msgspec.Struct, frozen=True):
    about: Literal["seller", "buyer", "figures"]
    problem: str
    remedy: str


def expects_xml(seller: Seller | None, buyer: Buyer) -> bool:
    """Nothing else needs a country, so whoever has set none is taken not to use XML."""
    return bool(seller and (seller.country or buyer.country))


def obstacles_to(invoice: Invoice) -> list[Obstacle]:
    """For an issued document or a draft."""
    return [*in_details(invoice.seller, invoice.buyer, invoice.tax_breakdown), *_in_figures(invoice)]


def in_details(seller: Seller | None, buyer: Buyer, taxes: Sequence[Tax]) -> Iterator[Obstacle]:
    """Those that are known before there are any amounts: at most one for each party."""
    codes = {category_of(tax, taxes, seller).code for tax in taxes}
    if fields := _missing(seller, needs_tax_id=codes != {"O"}):
        remedy = 'Set that on the Seller page, with "metering seller set", or under [seller] in the settings.'
        yield Obstacle("seller", f"The seller has no {fields}.", remedy)
    if fields := _missing(buyer, needs_tax_id="AE" in codes):
        why = " A reverse charge needs both parties' tax ids." if "tax_id" in fields else ""
        remedy = 'Set that on the customer\'s page, or with "metering customers update".'
        yield Obstacle("buyer", f"The buyer has no {fields}.{why}", remedy)


def _missing(party: Seller | Buyer | None, *, needs_tax_id: bool) -> str:
    present = {
        "name": party and party.name.strip(),
        "country": party and party.country,
        "tax_id": not needs_tax_id or tax_id_of(party),
    }
    return " and no ".join(field for field, value in present.items() if not value)


def _in_figures(invoice: Invoice) -> Iterator[Obstacle]:
    currency = invoice.currency
    amounts = [line.amount_nanos for line in invoice.lines]
    amounts += [nanos for tax in invoice.tax_breakdown for nanos in (tax.credit_applied_nanos, tax.tax_nanos)]
    if too_fine := next((nanos for nanos in amounts if nanos % _HUNDREDTH), None):
        problem = f"The standard allows two decimal places, and {format_minor(too_fine, currency)} {currency} has more."
        yield Obstacle("figures", problem, "Rounding it would change what is owed.")
    if currency in _UNLISTED_CURRENCIES:
        yield Obstacle("figures", f"The standard's list of currencies lacks {currency}.", "No setting changes that.")
    for tax in invoice.tax_breakdown:
        if not _passes_tax_check(tax):
            problem = (
                f"The standard's check of the tax refuses {format_minor(tax.tax_nanos, currency)} {currency} as "
                f"{format_decimal(tax.percent)}% of {format_minor(tax.net_nanos, currency)}."
            )
            yield Obstacle("figures", problem, "It takes a rate below 0.5% for zero, and allows a difference below 1.")


def _passes_tax_check(tax: Tax) -> bool:
    """Rule BR-CO-17, which rounds the rate to a whole number to see whether it is zero."""
    if tax.percent * 2 < 1:
        return abs(tax.tax_nanos) * 2 < NANOS
    expected = (abs(tax.net_nanos) * Fraction(tax.percent) / 100 + _HUNDREDTH // 2) // _HUNDREDTH * _HUNDREDTH
    return abs(abs(tax.tax_nanos) - expected) < NANOS
