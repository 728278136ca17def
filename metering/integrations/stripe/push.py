"""Sends each invoice and credit note to Stripe, resuming wherever an earlier run stopped."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import stripe

from metering.billing.documents import Invoice
from metering.billing.store import get_invoice
from metering.billing.wording import tax_notes_of
from metering.core.errors import Conflict, Invalid, NotFound
from metering.core.times import month_bounds
from metering.integrations.invoice_items import items_by_rate, tax_item
from metering.integrations.stripe.account import Account
from metering.integrations.stripe.amounts import stripe_amount
from metering.integrations.stripe.customers import NUMBER_MARK, Customers, mark_of
from metering.integrations.stripe.links import link, links_of, record_failure
from metering.integrations.stripe.plan import Pushed, is_overdue, plan, staying_here
from metering.ledger.posting import Ledger
from metering.receivables.handover import hand_over

MAX_ITEMS = 250
_ITEM_MARK = "metering_item"


def push(ledger: Ledger, account: Account, period: str | None = None) -> Iterator[Pushed]:
    """A document that Stripe refuses does not stop the others. If Stripe is unavailable, `Unavailable` ends the run."""
    sent, customers = links_of(ledger.db, account.mode, "document"), Customers(ledger.db, account)
    for planned in plan(ledger, account.mode, period):
        if planned.result != "would send":
            yield planned
            continue
        with ledger.db.read() as connection:
            document = get_invoice(connection, planned.document.number)
            # A long push leaves time for a payment to arrive since the plan was made.
            stays = staying_here(connection, [planned.document], sent)
        if stays:
            yield Pushed(planned.document, "nothing to send", stays_here=True)
            continue
        try:
            if document.corrects:
                stripe_id = _credit_note(account, document, _corrected(ledger, sent, document.corrects))
            else:
                stripe_id = _invoice(ledger, account, document, customers)
        except (stripe.StripeError, Invalid, Conflict, NotFound) as error:
            problem = account.explain(error) if isinstance(error, stripe.StripeError) else error.message
            record_failure(ledger.db, account.mode, document.number, problem)
            yield Pushed(planned.document, "failed", problem=problem)
        else:
            # Nobody is billed in test mode. This comes before the link, so that a run that stops here does it again.
            if account.mode == "live" and not document.corrects:
                hand_over(ledger, document.customer_id, document.number)
            link(ledger.db, account.mode, "document", document.number, stripe_id)
            sent[document.number] = stripe_id
            yield Pushed(planned.document, "sent", stripe_id)


def _corrected(ledger: Ledger, sent: dict[str, str], number: str) -> str:
    if number not in sent:
        with ledger.db.read() as connection:
            period = get_invoice(connection, number).period
        raise Conflict(f"It credits {number}, which is not in Stripe. Push {period} first.")
    return sent[number]


def _invoice(ledger: Ledger, account: Account, invoice: Invoice, customers: Customers) -> str:
    service, currency = account.api.invoices, invoice.currency
    # Tax goes as an item, so that Stripe bills our figure and does not work out its own.
    taxes = invoice.tax_breakdown
    items = [item for _, some in items_by_rate(invoice, MAX_ITEMS - len(taxes)) for item in some]
    items += [tax_item(tax) for tax in taxes if tax.tax_nanos]
    start_ms, end_ms = month_bounds(invoice.period, ledger.zone)
    # Credit is for later usage, so it is no supply of the month in which it is sold.
    served = {} if invoice.credit_id else {"period": {"start": start_ms // 1000, "end": end_ms // 1000 - 1}}
    wanted = [
        {
            "amount": stripe_amount(item.amount_nanos, currency),
            "description": item.description,
            **served,
            "discountable": False,
            "metadata": {_ITEM_MARK: f"{invoice.number}.{place}"},
        }
        for place, item in enumerate(items, 1)
    ]
    owner = {"customer": customers.stripe_id(invoice.customer_id), "currency": currency.lower()}

    def find() -> Any:
        return _marked(account.every(service, customer=owner["customer"]), NUMBER_MARK, invoice.number)

    theirs = find() or account.make(service.create, owner | _draft(invoice), find)
    stripe_id = str(theirs.id)
    if theirs.status == "draft":
        _delete_loose_items(account, owner["customer"], invoice.number)
        _add_items(account, stripe_id, [item | owner | {"invoice": stripe_id} for item in wanted])
        theirs = account.call(lambda: service.retrieve(stripe_id))
    if theirs.total != (total := stripe_amount(invoice.total_nanos, currency)):
        raise Conflict(
            f"Stripe's {theirs.status} invoice {stripe_id} comes to {theirs.total} in its smallest unit, not {total}. "
            "Undo what was changed there, or delete the draft, and push again."
        )
    if theirs.status == "draft":
        _finalize(account, stripe_id)
    return stripe_id


def _draft(invoice: Invoice) -> dict[str, Any]:
    due = {"days_until_due": 1} if is_overdue(invoice.due_at_ms) else {"due_date": invoice.due_at_ms // 1000}
    return {
        "number": invoice.number,
        "effective_at": invoice.issued_at_ms // 1000,
        "collection_method": "send_invoice",
        **due,
        "auto_advance": False,
        "pending_invoice_items_behavior": "exclude",
        # Otherwise it takes the customer's discount in Stripe.
        "discounts": "",
        "footer": "\n".join(tax_notes_of(invoice)) or None,
        "metadata": {NUMBER_MARK: invoice.number, "metering_period": invoice.period},
    }


def _delete_loose_items(account: Account, customer: str, number: str) -> None:
    """An item that has come off a draft is pending, and Stripe would bill it again with the customer's subscription."""
    service = account.api.invoice_items
    for item in account.every(service, customer=customer, pending=True):
        if mark_of(item, _ITEM_MARK).rpartition(".")[0] == number:
            try:
                account.call(partial(service.delete, item.id))
            except stripe.InvalidRequestError as error:
                if error.http_status != 404:  # Another run, or a try whose answer was lost, has deleted it.
                    raise


def _add_items(account: Account, stripe_id: str, wanted: list[dict[str, Any]]) -> None:
    service = account.api.invoice_items
    there = {mark_of(item, _ITEM_MARK) for item in account.every(service, invoice=stripe_id)}

    def add(params: dict[str, Any], mark: str) -> None:
        account.make(
            service.create, params, lambda: _marked(account.every(service, invoice=stripe_id), _ITEM_MARK, mark)
        )

    for params in wanted:
        if (mark := params["metadata"][_ITEM_MARK]) not in there:
            add(params, mark)


def _finalize(account: Account, stripe_id: str) -> None:
    service = account.api.invoices

    def find() -> Any:
        found = account.call(lambda: service.retrieve(stripe_id))
        return None if found.status == "draft" else found

    def finalize(_: Any, options: Any) -> Any:
        return service.finalize_invoice(stripe_id, {"auto_advance": False}, options)

    account.make(finalize, {"finalize": stripe_id}, find)


def _credit_note(account: Account, note: Invoice, invoice_id: str) -> str:
    service = account.api.credit_notes

    def find() -> Any:
        return _marked(account.every(service, invoice=invoice_id), NUMBER_MARK, note.number)

    # Read this before searching for the note: if a concurrent run creates it in between, the search finds it.
    unpaid = account.call(lambda: account.api.invoices.retrieve(invoice_id)).amount_remaining
    amount = stripe_amount(-note.total_nanos, note.currency)
    params = {
        "invoice": invoice_id,
        "amount": amount,
        # What has been paid already goes to the customer's balance there. No money is refunded from here.
        "credit_amount": max(amount - unpaid, 0) or None,
        "memo": f"{note.number}: {note.reason}",
        "effective_at": note.issued_at_ms // 1000,
        "email_type": "none",
        "metadata": {NUMBER_MARK: note.number},
    }
    return str((find() or account.make(service.create, params, find)).id)


def _marked(objects: list[Any], name: str, value: str) -> Any:
    return next((each for each in objects if mark_of(each, name) == value), None)
