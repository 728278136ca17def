"""How a tax rate, a tax note and a tax id are put in the terms of EN 16931."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Literal

import msgspec

from metering.billing.documents import Buyer, Tax
from metering.core.config import Seller
from metering.core.countries import country_names

# Each of these is 0% and a note, so only the note's words tell them from an exemption.
_REVERSE_CHARGE = (
    *("reverse charge", "steuerschuldnerschaft", "autoliquida", "inversione contabile", "inversión del sujeto"),
    *("verlegd", "odwrotne obciążenie"),
)
_OUTSIDE_SCOPE = ("not subject to", "outside the scope", "outside scope", "out of scope", "nicht steuerbar")
_ZERO_RATED = ("zero rate",)

# The VAT numbers of Greece and Northern Ireland do not begin with the code of their country.
_OTHER_PREFIXES = {"EL": "GR", "XI": "GB"}


class Category(msgspec.Struct, frozen=True):
    code: Literal["S", "AE", "E", "Z", "O"]
    """Standard rate, reverse charge, exempt, zero rate, or not subject to VAT."""
    percent: Decimal | None
    reason: str | None = None
    """Why no tax is charged. The standard asks for it with AE, E and O, and forbids it with the others."""


def names_reverse_charge(note: str | None) -> bool:
    return _names(note, _REVERSE_CHARGE)


def category_of(tax: Tax, taxes: Sequence[Tax], seller: Seller | None) -> Category:
    """For one of a document's `taxes`. With no note, 0% is given as the rate that it is, and not as an exemption."""
    note = (tax.note or "").strip()
    if tax.percent:
        return Category("S", tax.percent)
    if names_reverse_charge(note):
        return Category("AE", tax.percent, note)
    # O is the only category for a seller with no tax id, and cannot share a document with another.
    if len(taxes) == 1 and (not tax_id_of(seller) or _names(note, _OUTSIDE_SCOPE)):
        return Category("O", None, note or "No tax is charged.")
    if note and not _names(note, _ZERO_RATED):
        return Category("E", tax.percent, note)
    return Category("Z", tax.percent)


def tax_id_of(party: Seller | Buyer | None) -> str:
    return (party.tax_id or "").strip() if party else ""


def vat_number_of(party: Seller | Buyer) -> str | None:
    """The tax id, if it begins with a country as a VAT number does. A prefix is never added: that is another number."""
    number = "".join(tax_id_of(party).split()).upper()
    country = _OTHER_PREFIXES.get(number[:2], number[:2])
    # Some national ids begin with letters of the holder's name, which may happen to spell another country.
    is_prefix = country == party.country or number[2:3].isdigit()
    return number if is_prefix and country in country_names() and country != "XK" else None


def _names(note: str | None, phrases: Sequence[str]) -> bool:
    words = " ".join((note or "").casefold().replace("-", " ").split())
    return any(phrase in words for phrase in phrases)
