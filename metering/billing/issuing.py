"""Drafts a customer's invoice for any month, and issues those of closed months."""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal

import sqlalchemy as sa

from metering.accounts import Customer, get_customer
from metering.billing.closing import store_digests
from metering.billing.documents import Invoice, Tax, buyer_of, due_at_ms, with_draft_ids
from metering.billing.lines import Charges, charges_of, customers_of
from metering.billing.numbering import enter
from metering.billing.periods import Period, closed_periods, get_period, list_periods
from metering.billing.remainders import account_of, has_credit_notes
from metering.billing.seller import seller_of
from metering.billing.store import find_invoice, invoices_of, position_of, usage_documents
from metering.billing.tables import invoice_runs
from metering.billing.taxes import at_their_rates, refundable, taxes_of_invoice
from metering.core.currency import round_minor
from metering.core.errors import Conflict
from metering.core.times import month_of, now_ms
from metering.credits.application import applied_from_lots, applied_to_month
from metering.credits.history import has_lots_that_end, read_activity
from metering.db import upsert
from metering.ledger.posting import Ledger


def issue_invoices(
    ledger: Ledger, month: str, on_issue: Callable[[Invoice], None] | None = None, *, at_ms: int | None = None
) -> list[Invoice]:
    """Issues a closed month's missing invoices, and returns them all. It is idempotent, also after a race or a crash.

    Earlier months are issued first, since what they take of a customer's credit decides what is left for this one.
    `on_issue` is told of each invoice that this call issued. They are dated `at_ms`, by default now.
    """
    with ledger.db.read() as connection:
        if not get_period(connection, month, ledger.zone).is_closed:
            raise Conflict(f"{month} is still open. Close it first; until then it has draft invoices.", "period_open")
        periods = [period for period in closed_periods(connection, ledger.zone) if period.month <= month]
    store_digests(ledger)
    for period in periods:
        if period.status == "invoiced":
            continue
        with ledger.db.read() as connection:
            customer_ids = customers_of(connection, period.month, ledger.zone)
        for customer_id in customer_ids:
            if (invoice := _issue(ledger, period, customer_id, at_ms)) and on_issue:
                on_issue(invoice)
        with ledger.db.write() as connection:
            finished = upsert(connection, invoice_runs).values(period=period.month, finished_at_ms=now_ms())
            connection.execute(finished.on_conflict_do_nothing())
    return list(invoices_of(ledger.db, month, "invoice"))


def draft_invoice(ledger: Ledger, customer_id: str, month: str | None = None) -> Invoice:
    """The invoice as it would be issued now, by default for the present month. If it has been issued, that one."""
    with ledger.db.read() as connection:
        period = get_period(connection, month_of(now_ms(), ledger.zone) if month is None else month, ledger.zone)
        customer = get_customer(connection, customer_id)
        if issued := find_invoice(connection, kind="invoice", customer_id=customer_id, period=period.month):
            return issued
        earlier: list[Invoice] = []
        for waiting in _awaiting_credit(ledger, connection, customer_id, period):
            earlier.append(_draft(ledger, connection, customer, waiting, earlier))
        return _draft(ledger, connection, customer, period, earlier)


def customers_to_invoice(ledger: Ledger, month: str) -> list[str]:
    """The ids of those who get an invoice for a month. It is far quicker than drafting them."""
    with ledger.db.read() as connection:
        return customers_of(connection, month, ledger.zone)


def draft_invoices(ledger: Ledger, month: str, customer_ids: Iterable[str] | None = None) -> list[Invoice]:
    """One for each of these customers, by default all that would get an invoice."""
    customer_ids = customers_to_invoice(ledger, month) if customer_ids is None else customer_ids
    return [draft_invoice(ledger, customer_id, month) for customer_id in customer_ids]


def _issue(ledger: Ledger, period: Period, customer_id: str, at_ms: int | None) -> Invoice | None:
    which = {"kind": "invoice", "customer_id": customer_id, "period": period.month}
    # A closed month cannot change, so its entries are summed before the ledger is locked.
    with ledger.db.read() as connection:
        if find_invoice(connection, **which):
            return None
        charges = charges_of(connection, customer_id, period.month, ledger.zone, ledger.currency)
    with ledger.transaction() as txn:
        if find_invoice(txn.connection, **which):
            return None
        customer = get_customer(txn.connection, customer_id)
        return enter(txn, _compose(ledger, txn.connection, customer, period, charges, at_ms=at_ms))


def _awaiting_credit(ledger: Ledger, connection: sa.Connection, customer_id: str, period: Period) -> list[Period]:
    """The earlier months whose invoices are yet to take their share of the customer's credit, if there is any."""
    position = position_of(connection, customer_id, period.month, period.end_ms)
    if not (position.credit_nanos or position.applied_nanos):
        return []
    return [
        earlier
        for earlier in list_periods(connection, ledger.zone)
        if earlier.month < period.month
        and earlier.status != "invoiced"
        and not find_invoice(connection, kind="invoice", customer_id=customer_id, period=earlier.month)
    ]


def _draft(
    ledger: Ledger, connection: sa.Connection, customer: Customer, period: Period, earlier: list[Invoice]
) -> Invoice:
    charges = charges_of(connection, customer.id, period.month, ledger.zone, ledger.currency)
    return _compose(ledger, connection, customer, period, charges, earlier)


def _charged_again(
    ledger: Ledger, connection: sa.Connection, customer: Customer, charges: Charges
) -> dict[int, tuple[str, Tax]]:
    if not (any(line.kind == "adjustment" for line in charges.lines) and has_credit_notes(connection, customer.id)):
        return {}
    parts = account_of(ledger, connection, customer.id).charged_again
    return {entry_id: (part.number, part.tax) for entry_id, part in parts.items()}


def _compose(
    ledger: Ledger,
    connection: sa.Connection,
    customer: Customer,
    period: Period,
    charges: Charges,
    earlier: Sequence[Invoice] = (),
    at_ms: int | None = None,
) -> Invoice:
    """`earlier` are the drafts of the months that will be issued first."""
    position = position_of(connection, customer.id, period.month, period.end_ms)
    for draft in earlier:
        position = position.after(draft)
    subtotal = round_minor(charges.exact_nanos, ledger.currency)
    looks_back = any(line.concerns or line.amount_nanos < 0 for line in charges.lines)
    history = [*usage_documents(connection, customer.id), *earlier] if looks_back else []
    present = Tax(percent=Decimal(customer.tax_percent), note=customer.tax_note)
    lines, rates = at_their_rates(
        charges.lines, present, history, _charged_again(ledger, connection, customer, charges)
    )
    fee, in_money = sum(rate.fee_nanos for rate in rates), sum(refundable(rates, history))
    if (position.credit_nanos or position.applied_nanos) and has_lots_that_end(connection, customer.id):
        activity = read_activity(connection, customer.id)
        applied = applied_from_lots(activity, earlier, period.start_ms, position, subtotal - fee, in_money)
    else:
        applied = applied_to_month(position, subtotal - fee, in_money, ledger.currency)
    taxes = taxes_of_invoice(rates, applied.credit_nanos, history, ledger.currency)
    tax = sum(each.tax_nanos for each in taxes)
    issued_at_ms = at_ms or now_ms()
    return Invoice(
        customer_id=customer.id,
        period=period.month,
        issued_at_ms=issued_at_ms,
        due_at_ms=due_at_ms(issued_at_ms, customer, ledger.zone),
        currency=ledger.currency,
        seller=seller_of(ledger, connection),
        buyer=buyer_of(customer),
        lines=with_draft_ids(tuple(lines), customer.id, period.month),
        exact_nanos=charges.exact_nanos,
        estimated_nanos=charges.estimated_nanos,
        unpriced_requests=charges.unpriced_requests,
        subtotal_nanos=subtotal,
        credit_applied_nanos=applied.credit_nanos,
        grants_applied_nanos=applied.grants_nanos,
        tax_percent=taxes[0].percent,
        tax_nanos=tax,
        tax_note=taxes[0].note,
        taxes=taxes if len(taxes) > 1 else None,
        total_nanos=subtotal - applied.credit_nanos + tax,
        fee_nanos=fee,
    )
