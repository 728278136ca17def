"""The elements of a document, in the order that UBL's schemas prescribe."""

import calendar
from collections.abc import Iterator
from datetime import tzinfo
from decimal import Decimal
from xml.etree.ElementTree import Element

from metering.billing import wording
from metering.billing.documents import Invoice, Line, Tax
from metering.billing.remarks import remarks_on
from metering.billing.ubl.elements import aggregate, basic, document
from metering.billing.ubl.parties import buyer_party, ibans_in, seller_party
from metering.billing.ubl.vat import Category, category_of, vat_number_of
from metering.core.currency import format_minor, minor_digits
from metering.core.money import format_decimal, format_nanos
from metering.core.times import to_datetime

_STANDARD = "urn:cen.eu:en16931:2017"
_INVOICE, _CREDIT_NOTE = "380", "381"
_CREDIT_TRANSFER = "30"
# A note begins with its subject. Without one, rule BR-CL-08 would take a user's own "#abc#" for it.
_ABOUT_TAX, _GENERAL = "#TXD#", "#AAI#"
_UNIT_CODES: dict[str | None, str] = {"audio_seconds": "SEC"}
_ONE = "C62"


def write_document(invoice: Invoice, zone: tzinfo) -> bytes:
    """For a document that has no obstacles."""
    return _Writer(invoice, zone).write()


class _Writer:
    def __init__(self, invoice: Invoice, zone: tzinfo) -> None:
        self.invoice, self.zone = invoice, zone
        # What a CreditNote gives back is positive, where ours is negative.
        self.kind, self.sign = ("CreditNote", -1) if invoice.title == "Credit note" else ("Invoice", 1)
        taxes = invoice.tax_breakdown
        self.categories = {tax.percent: category_of(tax, taxes, invoice.seller) for tax in taxes}

    def write(self) -> bytes:
        invoice, seller = self.invoice, self.invoice.seller
        assert seller is not None
        # A document that is not subject to VAT may give neither party's tax id as a VAT number.
        has_vat = all(category.code != "O" for category in self.categories.values())
        seller_vat, buyer_vat = (vat_number_of(party) if has_vat else None for party in (seller, invoice.buyer))
        is_due = self.kind == "Invoice" and invoice.total_nanos > 0
        return document(
            self.kind,
            basic("CustomizationID", _STANDARD),
            basic("ID", invoice.number),
            basic("IssueDate", self._day(invoice.issued_at_ms)),
            basic("DueDate", self._day(invoice.due_at_ms) if is_due else None),
            basic(f"{self.kind}TypeCode", _INVOICE if self.kind == "Invoice" else _CREDIT_NOTE),
            *(basic("Note", note) for note in self._notes()),
            basic("DocumentCurrencyCode", invoice.currency),
            _period(invoice.period if invoice.kind == "invoice" else None),
            *(
                aggregate("BillingReference", aggregate("InvoiceDocumentReference", basic("ID", number)))
                for number in wording.corrected_by(invoice)
            ),
            aggregate("AccountingSupplierParty", seller_party(seller, seller_vat)),
            aggregate("AccountingCustomerParty", buyer_party(invoice.buyer, invoice.customer_id, buyer_vat)),
            *(self._payment(seller.payment_details or "") if is_due else ()),
            *(self._credit(tax) for tax in invoice.tax_breakdown if tax.credit_applied_nanos),
            aggregate("TaxTotal", self._amount("TaxAmount", invoice.tax_nanos), *map(self._tax, invoice.tax_breakdown)),
            self._totals(),
            *(self._line(place, line) for place, line in enumerate(invoice.lines, 1)),
        )

    def _day(self, at_ms: int) -> str:
        return to_datetime(at_ms, self.zone).date().isoformat()

    def _amount(self, name: str, nanos: int) -> Element | None:
        """Only zeros are cut from a currency with more than two places, since any other digit is an obstacle."""
        currency = self.invoice.currency
        text = format_minor(self.sign * nanos, currency)
        return basic(name, text[: len(text) - max(minor_digits(currency) - 2, 0)], currencyID=currency)

    def _notes(self) -> Iterator[str]:
        yield from (_ABOUT_TAX + note for note in wording.tax_notes_of(self.invoice))
        remarks = wording.what_goes_back(self.invoice), *remarks_on(self.invoice)
        yield from (_GENERAL + remark for remark in remarks if remark)

    def _payment(self, details: str) -> Iterator[Element | None]:
        number = self.invoice.number
        for iban in ibans_in(details):
            account = aggregate("PayeeFinancialAccount", basic("ID", iban))
            yield aggregate(
                "PaymentMeans", basic("PaymentMeansCode", _CREDIT_TRANSFER), basic("PaymentID", number), account
            )
        terms = f"Please pay by {self._day(self.invoice.due_at_ms)}, quoting {number}.\n{details}"
        yield aggregate("PaymentTerms", basic("Note", terms))

    def _is_charge(self, tax: Tax) -> bool:
        return self.sign * tax.credit_applied_nanos < 0

    def _credit(self, tax: Tax) -> Element | None:
        """Credit lowers the taxable amount, so it is an allowance. A prepaid amount would come off after tax."""
        return aggregate(
            "AllowanceCharge",
            basic("ChargeIndicator", "true" if self._is_charge(tax) else "false"),
            basic("AllowanceChargeReason", tax.credit_label),
            self._amount("Amount", self.sign * abs(tax.credit_applied_nanos)),
            _category("TaxCategory", self.categories[tax.percent]),
        )

    def _tax(self, tax: Tax) -> Element | None:
        category = self.categories[tax.percent]
        return aggregate(
            "TaxSubtotal",
            self._amount("TaxableAmount", tax.net_nanos),
            self._amount("TaxAmount", tax.tax_nanos),
            _category("TaxCategory", category, category.reason),
        )

    def _totals(self) -> Element | None:
        invoice = self.invoice
        allowances = sum(tax.credit_applied_nanos for tax in invoice.tax_breakdown if not self._is_charge(tax))
        charges = allowances - invoice.credit_applied_nanos
        return aggregate(
            "LegalMonetaryTotal",
            self._amount("LineExtensionAmount", invoice.subtotal_nanos),
            self._amount("TaxExclusiveAmount", invoice.net_nanos),
            self._amount("TaxInclusiveAmount", invoice.total_nanos),
            self._amount("AllowanceTotalAmount", allowances) if allowances else None,
            self._amount("ChargeTotalAmount", charges) if charges else None,
            self._amount("PayableAmount", invoice.total_nanos),
        )

    def _line(self, place: int, line: Line) -> Element | None:
        quantity, price, per = _priced(line, self.sign)
        unit = _UNIT_CODES.get(line.unit, _ONE)
        return aggregate(
            f"{self.kind}Line",
            basic("ID", str(place)),
            basic(
                "InvoicedQuantity" if self.kind == "Invoice" else "CreditedQuantity",
                format_decimal(quantity),
                unitCode=unit,
            ),
            self._amount("LineExtensionAmount", line.amount_nanos),
            _period(line.concerns),
            aggregate(
                "Item",
                basic("Name", line.description),
                aggregate("SellersItemIdentification", basic("ID", line.model)),
                _category("ClassifiedTaxCategory", self.categories[self.invoice.tax_percent_of(line)]),
            ),
            aggregate(
                "Price",
                basic("PriceAmount", format_decimal(price), currencyID=self.invoice.currency),
                basic("BaseQuantity", format_decimal(per), unitCode=unit) if per != 1 else None,
            ),
        )


def _priced(line: Line, sign: int) -> tuple[Decimal, Decimal, Decimal]:
    """The quantity, the price, and how many units that price is for. The quantity bears the sign, as no price may."""
    quantity = Decimal(line.quantity)
    if line.unit_price is not None:
        price, per, is_negative = line.unit_price.copy_abs(), Decimal(line.per), line.unit_price * quantity < 0
    elif line.amount_nanos:
        # Requests that each had their own price have one price for all of them together.
        quantity = per = quantity.copy_abs() or Decimal(1)
        price, is_negative = Decimal(format_nanos(abs(line.amount_nanos))), line.amount_nanos < 0
    else:
        price, per, is_negative = Decimal(0), Decimal(1), quantity < 0
    size = quantity.copy_abs()
    return size.copy_negate() if size and is_negative != (sign < 0) else size, price, per


def _period(month: str | None) -> Element | None:
    if month is None:
        return None
    days = calendar.monthrange(*map(int, month.split("-")))[1]
    return aggregate("InvoicePeriod", basic("StartDate", f"{month}-01"), basic("EndDate", f"{month}-{days}"))


def _category(name: str, category: Category, reason: str | None = None) -> Element | None:
    return aggregate(
        name,
        basic("ID", category.code),
        basic("Percent", None if category.percent is None else format_decimal(category.percent)),
        basic("TaxExemptionReason", reason),
        aggregate("TaxScheme", basic("ID", "VAT")),
    )
