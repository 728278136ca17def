"""A ledger with two invoices, and a bank's file that pays them."""

from metering.billing.closing import close_period
from metering.billing.issuing import issue_invoices
from metering.receivables.store import list_payments
from tests.support.billing import Office

STATEMENT = """\
Umsätze Geschäftskonto;;;;
IBAN;DE00 0000 0000 0000 0000 00;;;

Buchungstag;Auftraggeber;Verwendungszweck;Soll;Haben
01.12.2025;Acme GmbH;Rechnung INV-000001;;1.250,50
01.12.2025;Hausverwaltung;Miete;800,00;
02.12.2025;Globex;inv 000002 Teilzahlung;;30,00
02.12.2025;Initech;<b>Danke</b>;;12,34
Kontostand;;;;492,84
"""


def invoiced(ledger, clock):
    """On 3 December 2025, `acme` owes 1,250.50 on INV-000001 and `globex` 70.00 on INV-000002."""
    clock("2025-12-03T09:00:00Z")
    office = Office(ledger, name="Acme GmbH")
    office.customer("globex")
    office.spend("2025-11-10", "1250.50")
    office.spend("2025-11-10", "70", customer_id="globex")
    close_period(ledger, "2025-11")
    issue_invoices(ledger, "2025-11")
    return office


def paid(ledger):
    """Each payment's customer, invoice, amount and day."""
    with ledger.db.read() as connection:
        payments = list_payments(connection)
    return [(each.customer_id, each.invoice, each.amount_nanos / 1e9, each.received_on) for each in payments]
