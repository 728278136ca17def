"""A ledger with short verbs for month-end tests. Amounts are decimal text, and times are dates or RFC 3339."""

import itertools
from decimal import Decimal

import msgspec

from metering.accounts.access import OPERATOR
from metering.accounts.customers import Customer, create_customer
from metering.api.credits import CreditQuery, get_balance, list_credits
from metering.api.routing import Call
from metering.billing.closing import close_period
from metering.billing.issuing import issue_invoices
from metering.billing.store import get_invoice
from metering.billing.views import invoice_view
from metering.core.money import format_nanos, parse_amount
from metering.core.times import parse_time
from metering.credits.balances import balance_of
from metering.ledger.adjustments import Adjustment, post_adjustments
from metering.ledger.entries import Entry
from metering.ledger.entry_pricing import priced
from metering.operations.credit_invoices import NewCreditInvoice, create_credit_invoice
from metering.operations.credits import NewCredit, add_credit
from metering.operations.invoices import NewCreditNote, create_credit_note
from metering.operations.plans import NewPlan, create_plan
from metering.operations.subscriptions import NewSubscription, create_subscription
from metering.pricing import book_of
from metering.pricing.forms import PriceForm
from metering.pricing.prices import add_price
from metering.verify import billing, limits, plans
from tests.support.changes import run, unprotect, write
from tests.support.pricing import all_entries

SELLER = {
    "name": "Example GmbH",
    "address": "1 Example Street\n10115 Berlin\nGermany",
    "tax_id": "DE000000000",
    "email": "billing@example.com",
    "payment_details": "Example Bank\nIBAN DE00 0000 0000 0000 0000 00",
}


class Office:
    """It starts with the customer `acme`, and the model `m` at 2 for a million tokens in and 10 for a million out."""

    def __init__(self, ledger, **acme):
        self.ledger = ledger
        self._requests = itertools.count(1)
        self.customer("acme", **acme)
        self.price("m", input="2", output="10")
        book_of(ledger.db)

    def customer(self, customer_id, **details):
        write(self.ledger.db, create_customer, Customer(id=customer_id, **details))

    def price(self, model, effective_from="2020-01-01", **form):
        form = msgspec.convert({"model": model, "effective_from": effective_from, **form}, PriceForm)
        return write(self.ledger.db, add_price, self.ledger.currency, self.ledger.zone, form)

    def use(self, at, tokens_in=0, tokens_out=0, *, times=1, **fields):
        at_ms = self._time(at)
        fields = {"customer_id": "acme", "model": "m", "outcome": "completed", "usage_source": "provider", **fields}
        counts = {"uncached_input_tokens": tokens_in, "output_tokens": tokens_out}
        new = [
            Entry(request_id=f"req_{number}", started_at_ms=at_ms, settled_at_ms=at_ms, **counts, **fields)
            for number in itertools.islice(self._requests, times)
        ]
        with self.ledger.transaction() as txn:
            return txn.post(priced(txn, new))

    def spend(self, at, amount, **fields):
        """Usage of `m` that comes to exactly this much."""
        return self.use(at, int(Decimal(amount) * 500_000), **fields)

    def adjust(self, at, amount, reason="Agreed", customer_id="acme", **fields):
        figures = {"amount_nanos": parse_amount(amount, "amount"), "booked_at_ms": self._time(at)}
        with self.ledger.transaction() as txn:
            return post_adjustments(txn, [Adjustment(customer_id=customer_id, reason=reason, **figures, **fields)])[0]

    def credit(self, at, amount, kind="purchase", customer_id="acme", **fields):
        new = NewCredit(kind=kind, amount=amount, booked_at=at, **fields)
        return run(self.ledger, add_credit, customer_id, new).result

    def sell(self, amount, customer_id="acme", **fields):
        """Issues a credit invoice."""
        sold = run(self.ledger, create_credit_invoice, customer_id, NewCreditInvoice(amount=amount, **fields)).result
        with self.ledger.db.read() as connection:
            return get_invoice(connection, sold.number)

    def plan(self, plan_id="pro", **terms):
        return run(self.ledger, create_plan, msgspec.convert({"id": plan_id, **terms}, NewPlan)).result

    def subscribe(self, starts_on, plan_id="pro", customer_id="acme", **fields):
        new = NewSubscription(plan_id=plan_id, starts_on=starts_on, **fields)
        return run(self.ledger, create_subscription, customer_id, new)

    def balance(self, *names, customer_id="acme"):
        """These figures of the balance, as decimals."""
        view = get_balance(Call(self.ledger, OPERATOR), customer_id)
        return tuple(Decimal(getattr(view, name)) for name in names)

    def remaining(self, customer_id="acme"):
        """What is left of each lot, oldest first."""
        found = list_credits(Call(self.ledger, OPERATOR), customer_id, CreditQuery()).data
        return [Decimal(credit.remaining) for credit in found if credit.remaining]

    def invoice(self, month, **closing):
        """Closes the month, issues it, and gives its one invoice."""
        close_period(self.ledger, month, **closing)
        (invoice,) = issue_invoices(self.ledger, month)
        return invoice

    def note(self, invoice, amount, reason="Outage", note_id=None):
        note = run(self.ledger, create_credit_note, invoice.number, NewCreditNote(amount, reason, note_id)).result
        with self.ledger.db.read() as connection:
            return get_invoice(connection, note.number)

    def available(self, customer_id="acme"):
        with self.ledger.db.read() as connection:
            return Decimal(format_nanos(balance_of(connection, customer_id).available_nanos))

    def entries(self, *where):
        return all_entries(self.ledger, *where)

    def differences(self):
        checks = [*billing.checks, *plans.checks, limits.balances]
        with self.ledger.db.read() as connection:
            return [difference for check in checks for difference in check(self.ledger, connection)]

    def tamper(self, table, statement):
        """Changes an append-only table, as only someone with the database's own keys could."""
        with self.ledger.db.write() as connection:
            unprotect(connection, table)
            connection.exec_driver_sql(statement)

    def _time(self, text):
        return parse_time(text, "time", self.ledger.zone)


def figures(document):
    """Subtotal, credit applied, tax and total, as printed."""
    view = invoice_view(document)
    return view.subtotal, view.credit_applied, view.tax, view.total


def rows(document):
    """Each line's description, quantity, unit price and amount, as printed."""
    return [(line.description, line.quantity, line.unit_price, line.amount) for line in invoice_view(document).lines]
