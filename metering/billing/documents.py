"""Invoices and credit notes as values. Both are an `Invoice`, and a credit note's figures are negative."""

import hashlib
from datetime import timedelta, tzinfo
from decimal import Decimal
from typing import Literal

import msgspec

from metering.accounts import Customer
from metering.core.config import Seller
from metering.core.currency import minor_digits, whole_minor
from metering.core.errors import Invalid
from metering.core.money import format_decimal
from metering.core.times import to_datetime, to_ms

DocumentKind = Literal["invoice", "credit_note", "credit_purchase"]
LineKind = Literal[
    "usage", "late_usage", "correction", "no_charge", "adjustment", "credit_note", "credit_purchase", "rounding"
]


class Buyer(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    address: str | None = None
    country: str | None = None
    email: str | None = None
    tax_id: str | None = None


class Line(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Stored as JSON, so the field names are a file format."""

    id: str = ""
    """The document's number, a dot and the line's position: `INV-000012.3`. See `with_draft_ids` for a draft's."""
    kind: LineKind
    description: str
    model: str | None = None
    unit: str | None = None
    """A unit's name, such as `input` or `images`; `usage` for requests that no rate priced; or null for other lines."""
    quantity: int | Decimal = 1
    """A decimal for a named unit."""
    unit_price: Decimal | None = None
    """The price of `per` units. Null where no rate gave the amount."""
    per: int = 1
    amount_nanos: int
    """Rounded to the currency's minor unit."""
    concerns: str | None = None
    """The earlier month of late usage or of a correction."""
    unpriced: bool = False
    rates_ids: tuple[int | None, ...] = ()
    """The sell rates of the entries behind a line of usage."""
    entry_id: int | None = None
    """The one entry behind an adjustment or a credit note."""
    waived: bool = False
    """Whether a `no_charge` line is of what the provider did not bill."""
    tax_percent: Decimal | None = None
    """Null on a document that was issued before lines had rates. Read it through `Invoice.tax_percent_of`."""
    corrects: str | None = None
    """The invoice on which a correction's month was first billed, or that an adjustment charges again."""
    by_request: bool = False
    """Whether late usage includes its own corrections of the same month. Earlier documents put those apart."""
    category: str | None = None
    """An adjustment's category, or `plan_fee` for the part of a credit note that gives a plan's fee back."""

    @property
    def charges_again(self) -> bool:
        """Whether it is an adjustment for what both a credit note and a correction gave back."""
        return self.kind == "adjustment" and self.corrects is not None

    @property
    def printed_quantity(self) -> str:
        return f"{Decimal(self.quantity):,f}"


class Tax(msgspec.Struct, frozen=True, kw_only=True):
    """The part of a document that is taxed at one rate. Stored as JSON, so the field names are a file format."""

    percent: Decimal
    note: str | None = None
    subtotal_nanos: int = 0
    """The sum of the lines at this rate."""
    credit_applied_nanos: int = 0
    tax_nanos: int = 0
    fee_nanos: int = 0
    """The part of the subtotal that is plans' fees."""

    @property
    def net_nanos(self) -> int:
        """The taxable amount."""
        return self.subtotal_nanos - self.credit_applied_nanos

    @property
    def net_without_fees_nanos(self) -> int:
        return self.net_nanos - self.fee_nanos

    @property
    def credit_label(self) -> str:
        return _credit_label(self.credit_applied_nanos)


class Invoice(msgspec.Struct, frozen=True, kw_only=True):
    """One row of `invoices`, or a draft."""

    position: int = 0
    """Its position among all documents, in the order of issue. It serves as a cursor."""
    number: str = ""
    """Empty on a draft."""
    kind: DocumentKind = "invoice"
    """An `invoice` covers a month, whatever its sign, and a `credit_purchase` sells a lot of credit.

    A `credit_note` takes back part of the document that it `corrects`.
    """
    customer_id: str
    period: str
    issued_at_ms: int
    due_at_ms: int
    currency: str
    seller: Seller | None
    buyer: Buyer
    lines: tuple[Line, ...]
    exact_nanos: int
    """The sum of its entries, before rounding."""
    estimated_nanos: int = 0
    """The part of `exact_nanos` that is for tokens that we counted ourselves."""
    unpriced_requests: int = 0
    subtotal_nanos: int
    credit_applied_nanos: int
    """Negative when credit is given back."""
    grants_applied_nanos: int
    """The part of `credit_applied_nanos` that was granted, not bought."""
    tax_percent: Decimal
    """The first rate of `tax_breakdown`, as `tax_note` is its note."""
    tax_nanos: int
    """At all rates together."""
    tax_note: str | None
    total_nanos: int
    credit_note_id: str | None = None
    """The caller's own id, which makes writing a credit note idempotent."""
    corrects: str | None = None
    reason: str | None = None
    taxes: tuple[Tax, ...] | None = None
    """Null if it has one rate, which the fields above describe. Read it through `tax_breakdown`."""
    credit_id: str | None = None
    """The lot that a credit invoice sells, or that a credit note lowers. Such a document has no entry."""
    fee_nanos: int = 0
    """The part of the subtotal that is plans' fees, which credit never pays."""

    @property
    def tax_breakdown(self) -> tuple[Tax, ...]:
        """One for each rate, and at least one. Their figures add up to the document's."""
        return self.taxes or (
            Tax(
                percent=self.tax_percent,
                note=self.tax_note,
                subtotal_nanos=self.subtotal_nanos,
                credit_applied_nanos=self.credit_applied_nanos,
                tax_nanos=self.tax_nanos,
                fee_nanos=self.fee_nanos,
            ),
        )

    def tax_at(self, percent: Decimal) -> Tax:
        return next(tax for tax in self.tax_breakdown if tax.percent == percent)

    def tax_percent_of(self, line: Line) -> Decimal:
        return self.tax_percent if line.tax_percent is None else line.tax_percent

    @property
    def is_draft(self) -> bool:
        return not self.number

    @property
    def title(self) -> str:
        if self.kind == "credit_note" or self.total_nanos < 0:
            return "Credit note"
        return "Invoice" if self.seller else "Statement"

    @property
    def credit_label(self) -> str:
        return _credit_label(self.credit_applied_nanos)

    @property
    def net_nanos(self) -> int:
        """What is billed in money, before tax."""
        return self.subtotal_nanos - self.credit_applied_nanos

    @property
    def settled_nanos(self) -> int:
        """The amount that is billed in money, and so no longer counts against the credit balance.

        It is taken from the exact sum, so that a billed overdraft leaves no fraction of a cent behind. Neither a plan's
        fee nor the price of a lot ever counted against the balance.
        """
        if self.credit_id or not (self.net_nanos or self.fee_nanos):
            return 0
        return self.exact_nanos - self.fee_nanos - self.credit_applied_nanos


def _credit_label(applied_nanos: int) -> str:
    return "Credit applied" if applied_nanos > 0 else "Returned as credit"


def buyer_of(customer: Customer) -> Buyer:
    return msgspec.convert(customer, Buyer, from_attributes=True)


def due_at_ms(issued_at_ms: int, customer: Customer, zone: tzinfo) -> int:
    """Adds calendar days, so that daylight saving time does not move the date."""
    return to_ms(to_datetime(issued_at_ms, zone) + timedelta(days=customer.payment_days))


def check_document_amount(nanos: int, currency: str) -> None:
    if nanos != whole_minor(nanos, currency):
        raise Invalid(f"amount: a document in {currency} has {minor_digits(currency)} decimal places. Round it first.")


def with_line_ids(lines: tuple[Line, ...], number: str) -> tuple[Line, ...]:
    return tuple(msgspec.structs.replace(line, id=f"{number}.{place}") for place, line in enumerate(lines, 1))


def with_draft_ids(lines: tuple[Line, ...], customer_id: str, period: str) -> tuple[Line, ...]:
    """A draft's lines move as usage comes in, so an id ends in a digest of what its line is for."""

    def id_of(line: Line) -> str:
        price = None if line.unit_price is None else format_decimal(line.unit_price)
        what = line.kind, line.model, line.unit, price, line.concerns, line.unpriced, line.entry_id, line.waived
        # A plan's terms have no entry until the month is closed.
        named = (*what, line.description) if line.category and not line.entry_id else what
        return f"draft.{period}.{customer_id}.{hashlib.sha256(msgspec.json.encode(named)).hexdigest()[:12]}"

    return tuple(msgspec.structs.replace(line, id=id_of(line)) for line in lines)
