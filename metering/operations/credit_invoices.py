"""Selling credit by invoice, such as a year's commitment."""

from typing import Annotated, Literal

import msgspec
import sqlalchemy as sa
from msgspec import Meta
from msgspec.structs import replace

from metering.billing.credit_invoices import draft_credit_invoice, issue_credit_invoice
from metering.billing.documents import check_document_amount
from metering.billing.numbering import next_in_series, number_of
from metering.billing.omissions import omissions
from metering.billing.store import get_invoice
from metering.billing.views import InvoiceView, invoice_view
from metering.core.errors import Invalid
from metering.core.money import parse_amount
from metering.core.phrases import money
from metering.core.times import to_datetime
from metering.credits.credits import Credit
from metering.ledger.posting import Ledger
from metering.operations.bookings import expiry_effects, size_warnings
from metering.operations.credits import ExpiresAt, NewCredit, known_credit, parsed_credit
from metering.operations.inputs import IdempotencyKey
from metering.operations.runner import Context, Preview, operation


class NewCreditInvoice(msgspec.Struct, frozen=True, kw_only=True):
    """The `id` is also that of the lot, and is unique among the customer's credits."""

    id: IdempotencyKey | None = None
    amount: Annotated[str, Meta(description='The credit that is sold, before tax, such as "12000.00".')]
    expires_at: ExpiresAt | None = None
    credit_on: Annotated[Literal["payment", "issue"], Meta(description="From when the credit can be used.")] = "payment"
    reason: Annotated[str, Meta(description="It is printed on the invoice.")] | None = None


@operation("credits invoice", "POST /customers/{id}/credit-invoices", creates=True)
def create_credit_invoice(context: Context, id: str, body: NewCreditInvoice) -> InvoiceView:
    """Sell a lot of credit, on an invoice that is issued at once."""
    lot = _parsed(context.ledger, id, body)
    context.warnings += _preview(context.ledger, lot).warnings
    return invoice_view(issue_credit_invoice(context.txn, lot))


@create_credit_invoice.on_preview
def _(ledger: Ledger, id: str, body: NewCreditInvoice) -> Preview:
    with ledger.db.read() as connection:
        if _issued_before(ledger, connection, id, body):
            return Preview()
    return _preview(ledger, _parsed(ledger, id, body))


def _issued_before(ledger: Ledger, connection: sa.Connection, id: str, body: NewCreditInvoice) -> InvoiceView | None:
    known = known_credit(connection, _parsed(ledger, id, body), None)
    return invoice_view(get_invoice(connection, known.invoice or "")) if known else None


create_credit_invoice.on_replay(_issued_before)


def _parsed(ledger: Ledger, customer_id: str, new: NewCreditInvoice) -> Credit:
    if parse_amount(new.amount, "amount") <= 0:
        raise Invalid("amount must be above zero. To take credit back, write a credit note on its invoice.")
    purchase = NewCredit(id=new.id, kind="purchase", amount=new.amount, reason=new.reason, expires_at=new.expires_at)
    lot, _ = parsed_credit(ledger, customer_id, purchase)
    check_document_amount(lot.amount_nanos, ledger.currency)
    return replace(lot, credit_on=new.credit_on)


def _preview(ledger: Ledger, lot: Credit) -> Preview:
    currency = ledger.currency
    with ledger.db.read() as connection:
        draft = draft_credit_invoice(ledger, connection, lot)
        number = number_of(*next_in_series(ledger, connection, draft.kind))
        warnings = size_warnings(connection, lot.customer_id, lot.amount_nanos, currency)
    if lot.credit_on == "payment" and lot.expires_at_ms and lot.expires_at_ms <= draft.due_at_ms:
        warnings.append(
            "The credit expires before its invoice is due, so a customer who pays on time may never use it."
        )
    usable = "at once, before it is paid" if lot.credit_on == "issue" else "once the invoice is paid in full"
    effects = [
        f'This issues {number} to "{draft.buyer.name}", for {money(draft.total_nanos, currency)} with '
        f"{money(draft.tax_nanos, currency)} of tax, due on {to_datetime(draft.due_at_ms, ledger.zone).date()}.",
        f"Its {money(lot.amount_nanos, currency)} of credit can be used {usable}.",
        *expiry_effects(ledger, lot),
        "An issued document never changes. Only a credit note can correct it.",
    ]
    return Preview(effects, warnings + [f"{each.problem} {each.remedy}" for each in omissions(ledger, [draft])])
