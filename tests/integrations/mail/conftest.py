import contextlib

import pytest

from metering.billing.closing import close_period
from metering.billing.issuing import issue_invoices
from tests.support.billing import SELLER, Office
from tests.support.mail_server import EMAIL, URL_ENV, authority, mail_server


@pytest.fixture
def serve(monkeypatch):
    """Starts a mail server, and points the settings' variable at it. `signed` is the URL's `user:password@`."""

    def start(signed="", *, trusted=True, **options):
        mailbox = stack.enter_context(mail_server(**options))
        monkeypatch.setenv(URL_ENV, mailbox.url.replace("//", f"//{signed}"))
        if options.get("tls") and trusted:
            monkeypatch.setenv("SSL_CERT_FILE", stack.enter_context(authority().cert_pem.tempfile()))
        return mailbox

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def invoiced(new_ledger):
    """An office with March 2025's invoices, of 10.00 and 19% tax, for acme and then c1, c2 and so on."""

    def make(invoices=1, seller=SELLER, **email):
        details = {"tax_percent": "19", "address": "1 Main Street\n1010 Vienna"}
        ledger = new_ledger(seller=seller, email=EMAIL | email)
        office = Office(ledger, name="Acme AG", email="acme@example.com", **details)
        office.spend("2025-03-10", "10")
        for name in (f"c{place}" for place in range(1, invoices)):
            office.customer(name, email=f"{name}@example.com", **details)
            office.spend("2025-03-10", "10", customer_id=name)
        close_period(ledger, "2025-03")
        office.invoices = issue_invoices(ledger, "2025-03")
        return office

    return make
