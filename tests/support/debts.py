"""Short verbs for tests of receivables, beside `Office`."""

import msgspec

from metering.billing.receivables import list_receivables
from metering.operations.payments import NewPayment, Reversal, add_payment, reverse_payment
from metering.receivables.views import receivable_view
from metering.verify.receivables import checks
from metering.webhooks.tables import webhook_events
from tests.support.billing import Office
from tests.support.changes import run


class Collector(Office):
    def bill(self, month, amount):
        """The month's one invoice, for this much before tax."""
        self.adjust(f"{month}-10", amount)
        return self.invoice(month)

    def pay(self, amount, invoice=None, customer_id="acme", **fields):
        body = NewPayment(customer_id=customer_id, amount=amount, invoice=invoice and invoice.number, **fields)
        return run(self.ledger, add_payment, body)

    def reverse(self, payment_id):
        return run(self.ledger, reverse_payment, payment_id, Reversal("Chargeback"))

    def due(self):
        """Each invoice's status and amount due."""
        with self.ledger.db.read() as connection:
            views = [receivable_view(each, self.ledger) for each in list_receivables(connection, self.ledger)]
        return [(view.status, view.amount_due) for view in views]

    def announced(self, type):
        with self.ledger.db.read() as connection:
            rows = connection.execute(webhook_events.select().filter_by(type=type))
            return [msgspec.json.decode(row.body)["data"] for row in rows]

    def differences(self):
        with self.ledger.db.read() as connection:
            return [difference for check in checks for difference in check(self.ledger, connection)]

    def forget_receivables(self):
        """Leaves the ledger as an upgrade finds it: with invoices, and no event."""
        for table in ("receivable_events", "receivables", "debtors"):
            self.tamper(table, f"DELETE FROM {table}")
