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


def obstacles_to(invoice: Invoice) -> list[Obstacle]:
    """For an issued document or a draft."""
    return [*in_details(invoice.seller, invoice.buyer, invoice.tax_breakdown), *_in_figures(invoice)]


def in_details(seller: Seller | None, buyer: Buyer, taxes: Sequence[Tax]) -> Iterator[Obstacle]:
    """Those that are known before there are any amounts."""

    def of_seller(problem: str, fields: str) -> Obstacle:
        return Obstacle("seller", problem, f"Set {fields} on the Seller page, or under [seller] in the settings.")

    def of_buyer(problem: str, field: str) -> Obstacle:
        return Obstacle("buyer", problem, f"Set {field} in the customer's details.")

    codes = {category_of(tax, taxes, seller).code for tax in taxes}
    if seller is None:
        yield of_seller("There is no seller.", "name and country")
    if seller and not seller.name.strip():
        yield of_seller("The seller's name is blank.", "name")
    if seller and not seller.country:
        yield of_seller("The seller's country is missing.", "country")
    if codes != {"O"} and not tax_id_of(seller):
        yield of_seller("The seller's tax id is missing, which tax or a reverse charge needs.", "tax_id")
    if not buyer.name.strip():
        yield of_buyer("The buyer's name is blank.", "name")
    if not buyer.country:
        yield of_buyer("The buyer's country is missing.", "country")
    if "AE" in codes and not tax_id_of(buyer):
        yield of_buyer("The buyer's tax id is missing, which a reverse charge needs.", "tax_id")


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
