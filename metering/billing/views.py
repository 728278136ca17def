"""Documents as the API, the command line and webhooks show them."""

from decimal import Decimal
from typing import Annotated

import msgspec

from metering.billing.disputes import Share
from metering.billing.documents import Buyer, DocumentKind, Invoice, Line, LineKind
from metering.billing.wording import what_goes_back
from metering.core.config import Seller
from metering.core.currency import format_minor
from metering.core.money import format_decimal, format_nanos
from metering.core.times import format_time
from metering.ledger.entries import Kind


class LineView(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    kind: LineKind
    description: str
    model: str | None
    unit: str | None
    quantity: Annotated[int | str, msgspec.Meta(description="A decimal string for a named unit.")]
    unit_price: str | None
    per: int
    amount: str
    concerns: str | None
    unpriced: bool
    category: Annotated[str | None, msgspec.Meta(description="Of an adjustment, such as `plan_fee`.")]
    tax_percent: str
    corrects: Annotated[str | None, msgspec.Meta(description="The invoice that the line corrects.")]


class TaxView(msgspec.Struct, frozen=True, kw_only=True):
    """The part of a document that is taxed at one rate."""

    percent: str
    note: str | None
    subtotal: str
    credit_applied: str
    taxable_amount: str
    tax: str


class InvoiceView(msgspec.Struct, frozen=True, kw_only=True):
    number: str | None
    kind: DocumentKind
    title: str
    draft: bool
    customer_id: str
    period: str
    issued_at: str | None
    due_at: str | None
    currency: str
    seller: Seller | None
    buyer: Buyer
    lines: list[LineView]
    subtotal: str
    credit_applied: str
    tax_percent: Annotated[str, msgspec.Meta(description="The first rate of `taxes`.")]
    tax: str
    tax_note: str | None
    taxes: list[TaxView]
    total: str
    exact_amount: str
    estimated_amount: str
    unpriced_requests: int
    grants_applied: str
    what_goes_back: Annotated[str | None, msgspec.Meta(description="In words: how much as credit, how much as money.")]
    id: str | msgspec.UnsetType = msgspec.UNSET
    amount: str | msgspec.UnsetType = msgspec.UNSET
    reason: str | msgspec.UnsetType = msgspec.UNSET
    corrects: str | msgspec.UnsetType = msgspec.UNSET
    credit_id: Annotated[str, msgspec.Meta(description="The lot that it sells or lowers.")] | msgspec.UnsetType = (
        msgspec.UNSET
    )


class ShareView(msgspec.Struct, frozen=True, kw_only=True):
    """What one entry adds to a line."""

    entry_id: int
    request_id: str | None
    kind: Kind
    started_at: str
    quantity: Annotated[int | str | None, msgspec.Meta(description="A decimal string for a named unit.")]
    amount: Annotated[str | None, msgspec.Meta(description="Exact, and null if it is unpriced.")]


def invoice_view(invoice: Invoice) -> InvoiceView:
    def money(nanos: int) -> str:
        return format_minor(nanos, invoice.currency)

    return InvoiceView(
        number=invoice.number or None,
        kind=invoice.kind,
        title=invoice.title,
        draft=invoice.is_draft,
        customer_id=invoice.customer_id,
        period=invoice.period,
        issued_at=None if invoice.is_draft else format_time(invoice.issued_at_ms),
        due_at=None if invoice.is_draft else format_time(invoice.due_at_ms),
        currency=invoice.currency,
        seller=invoice.seller,
        buyer=invoice.buyer,
        lines=[_line_view(line, invoice) for line in invoice.lines],
        subtotal=money(invoice.subtotal_nanos),
        credit_applied=money(invoice.credit_applied_nanos),
        tax_percent=format_decimal(invoice.tax_percent),
        tax=money(invoice.tax_nanos),
        tax_note=invoice.tax_note,
        taxes=[
            TaxView(
                percent=format_decimal(tax.percent),
                note=tax.note,
                subtotal=money(tax.subtotal_nanos),
                credit_applied=money(tax.credit_applied_nanos),
                taxable_amount=money(tax.net_nanos),
                tax=money(tax.tax_nanos),
            )
            for tax in invoice.tax_breakdown
        ],
        total=money(invoice.total_nanos),
        exact_amount=format_nanos(invoice.exact_nanos),
        estimated_amount=format_nanos(invoice.estimated_nanos),
        unpriced_requests=invoice.unpriced_requests,
        grants_applied=money(invoice.grants_applied_nanos),
        what_goes_back=what_goes_back(invoice) or None,
        id=invoice.credit_note_id or msgspec.UNSET,
        amount=money(-invoice.subtotal_nanos) if invoice.corrects else msgspec.UNSET,
        reason=invoice.reason or msgspec.UNSET,
        corrects=invoice.corrects or msgspec.UNSET,
        credit_id=invoice.credit_id or msgspec.UNSET,
    )


def share_view(share: Share) -> ShareView:
    entry = share.entry
    return ShareView(
        entry_id=entry.id,
        request_id=entry.request_id,
        kind=entry.kind,
        started_at=format_time(entry.started_at_ms),
        quantity=format_decimal(share.quantity) if isinstance(share.quantity, Decimal) else share.quantity,
        amount=None if share.amount is None else format_decimal(share.amount),
    )


def _line_view(line: Line, invoice: Invoice) -> LineView:
    return LineView(
        id=line.id,
        kind=line.kind,
        description=line.description,
        model=line.model,
        unit=line.unit,
        quantity=format_decimal(line.quantity) if isinstance(line.quantity, Decimal) else line.quantity,
        unit_price=None if line.unit_price is None else format_decimal(line.unit_price),
        per=line.per,
        amount=format_minor(line.amount_nanos, invoice.currency),
        concerns=line.concerns,
        unpriced=line.unpriced,
        category=line.category,
        tax_percent=format_decimal(invoice.tax_percent_of(line)),
        corrects=line.corrects,
    )
