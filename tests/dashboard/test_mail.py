"""Sending from the dashboard, and what its pages show of mail."""

import pytest

from metering.core.times import DAY_MS, format_time, now_ms
from tests.support.business import MONTH, seed
from tests.support.databases import sqlite_only
from tests.support.mail_server import EMAIL, URL_ENV, hang_up, mail_server

pytestmark = sqlite_only


@pytest.fixture
def ledger(new_ledger):
    return new_ledger(email=EMAIL)


def test_a_failure_is_shown_to_the_operator_alone_and_can_be_tried_again(api, admin, site, monkeypatch, clock):
    invoice, page = f"/invoices/{seed(api)['acme'].invoice}", f"/periods/{MONTH}/mail"
    customer = site(api.reader("acme").secret)
    assert f"{URL_ENV}, which email.smtp_url_env names, is not set" in admin.words(page)
    api.patch("/customers/acme", json={"email": "typo@example.com"})
    with mail_server() as mailbox:
        monkeypatch.setenv(URL_ENV, mailbox.url)
        mailbox.replies["RCPT typo@example.com"] = "550 No <b>such</b> user"
        assert "No address: 1. Not sent yet: 1." in admin.words(f"/periods/{MONTH}")
        asked = admin.submit(page, "send", **admin.form(page, "send"))
        assert "Mails 1 document" in admin.words_of(asked) and mailbox.connections == 0

        assert "Sent 0 of 2." in admin.submit(page, "send").text
        assert [row["Status"] for row in admin.table(page, "documents")] == ["Failed", "No address"]
        assert "550 No <b>such</b> user" in admin.words(invoice)
        assert "2 documents of January 2025 not mailed" in admin.words()
        assert not any(word in customer.words(invoice) + customer.words() for word in ("550 No", "mailed", "Send"))

        api.patch("/customers/acme", json={"email": "ap@example.com"})
        mailbox.replies["QUEUED"] = hang_up
        lost = admin.submit(invoice, "send", id="first")
        assert "It is unknown whether INV-000001 was sent." in lost.text and 'value="first"' not in lost.text
        mailbox.replies.clear()
        assert "Sent INV-000001 to ap@example.com." in admin.done(invoice, "send")
    assert [(row["To"], row["Result"]) for row in customer.table(invoice, "mail")] == [("ap@example.com", "Sent")]
    assert "1 document of January 2025 not mailed" in admin.words()
    clock(format_time(now_ms() + 31 * DAY_MS))
    assert "not mailed" not in site(api.secret).words()
