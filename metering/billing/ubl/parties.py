"""The seller, the buyer, and the seller's bank accounts."""

import re
from collections.abc import Iterator
from itertools import accumulate
from xml.etree.ElementTree import Element

from stdnum import iban

from metering.billing.documents import Buyer
from metering.billing.ubl.elements import aggregate, basic
from metering.billing.ubl.vat import tax_id_of
from metering.core.config import Seller

_IBAN_ONWARD = re.compile(r"\b(?=([A-Z]{2}[0-9]{2}[A-Z0-9 \xa0-]{11,60}))")
_COUNTRY_CODES = {"XK": "1A"}
"""The rules have a code of their own for Kosovo."""


def seller_party(seller: Seller, vat_number: str | None) -> Element | None:
    tax_id = tax_id_of(seller)
    # Rule BR-CO-26 wants a VAT number or another identifier, of any kind.
    identifier = None if vat_number else tax_id or (seller.email or "").strip() or seller.name
    return aggregate(
        "Party",
        aggregate("PartyIdentification", basic("ID", identifier)),
        _address(seller),
        _tax_scheme(vat_number, "VAT") if vat_number else _tax_scheme(tax_id, "FC"),
        aggregate("PartyLegalEntity", basic("RegistrationName", seller.name)),
        aggregate("Contact", basic("ElectronicMail", seller.email)),
    )


def buyer_party(buyer: Buyer, customer_id: str, vat_number: str | None) -> Element | None:
    """The standard has no place for a buyer's tax id that is no VAT number, but as its registration number."""
    registration = None if vat_number else tax_id_of(buyer)
    return aggregate(
        "Party",
        aggregate("PartyIdentification", basic("ID", customer_id)),
        _address(buyer),
        _tax_scheme(vat_number, "VAT"),
        aggregate("PartyLegalEntity", basic("RegistrationName", buyer.name), basic("CompanyID", registration)),
        aggregate("Contact", basic("ElectronicMail", buyer.email)),
    )


def ibans_in(text: str) -> list[str]:
    """Those whose length and check digits are right."""

    def candidates() -> Iterator[str]:
        # An IBAN is written in groups, and the next word, such as BIC, looks like one more.
        for found in _IBAN_ONWARD.finditer(text.upper()):
            yield from accumulate(re.findall("[A-Z0-9]+", found[1]))

    return list(dict.fromkeys(each for each in candidates() if iban.is_valid(each, check_country=False)))


def _address(party: Seller | Buyer) -> Element | None:
    """An address is free text, so it fills the standard's three lines, and no city or postcode is guessed from it."""
    lines = [line.strip() for line in (party.address or "").splitlines() if line.strip()]
    country = party.country or ""
    return aggregate(
        "PostalAddress",
        *(basic(name, line) for name, line in zip(("StreetName", "AdditionalStreetName"), lines, strict=False)),
        aggregate("AddressLine", basic("Line", ", ".join(lines[2:]))),
        aggregate("Country", basic("IdentificationCode", _COUNTRY_CODES.get(country, country))),
    )


def _tax_scheme(number: str | None, scheme: str) -> Element | None:
    if not number:
        return None
    return aggregate("PartyTaxScheme", basic("CompanyID", number), aggregate("TaxScheme", basic("ID", scheme)))
