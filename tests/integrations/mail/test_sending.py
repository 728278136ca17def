"""Sending a document and a month, through the API and the command line."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from metering.core.times import format_time, now_ms
from metering.integrations.mail.attempts import Attempt, begin
from metering.integrations.mail.tables import mail_results
from metering.operations.mail import PeriodSend, send_period
from metering.verify.mail import mailed_documents
from metering.wiring.ledger import open_ledger
from tests.support.changes import run
from tests.support.databases import sqlite_only
from tests.support.mail_server import URL_ENV, hang_up
from tests.support.sockets import wait_for

MONTH, FIRST = "/periods/2025-03", "/invoices/INV-000001"


def statuses(api):
    return [each["status"] for each in api.get(f"{MONTH}/mail").json()["data"]]


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def counts(report):
    return report["sent"], report["failed"], report["skipped"]


def held_until(released):
    async def hold(smtp):
        await asyncio.to_thread(released.wait, 60)

    return hold


def test_a_month_goes_on_past_a_refusal_and_a_retry_uses_the_corrected_addresses(invoiced, serve, api_for):
    mailbox, api = serve(), api_for(invoiced(4).ledger)
    assert (mailbox.connections, statuses(api)) == (0, ["unsent"] * 4)
    mailbox.replies["RCPT c1@example.com"] = "550 5.1.1 No such user"
    api.patch("/customers/c2", json={"email": None})
    preview = api.post(f"{MONTH}/send?preview=true").json()
    assert "Mails 3 documents, for 35.70 USD" in preview["effects"][0] and '"c2"' in preview["warnings"][0]

    report = api.made(f"{MONTH}/send")
    assert (counts(report), mailbox.connections) == ((2, 2, 0), 1)
    refused, lacking = api.get(f"{MONTH}/mail?status=failed").json()["data"]
    assert "550 5.1.1 No such user" in refused["problem"] and "has no email address" in lacking["problem"]

    for name in ("c1", "c2"):
        api.patch(f"/customers/{name}", json={"email": f"{name}@new.example"})
    assert [counts(api.made(f"{MONTH}/send")) for _ in range(2)] == [(2, 0, 2), (0, 0, 4)]
    assert mailbox.recipients == ["acme@example.com", "c3@example.com", "c1@new.example", "c2@new.example"]

    def attempts(client):
        return [each["status"] for each in client.get("/invoices/INV-000002/mail").json()["data"]]

    assert (attempts(api), attempts(api.reader("c1"))) == (["failed", "sent"], ["sent"])
    with pytest.raises(sa.exc.IntegrityError, match="append-only"), api.ledger.db.write() as connection:
        connection.execute(mail_results.delete())


@sqlite_only
def test_an_outage_stops_a_month_at_once_and_the_next_run_resumes(invoiced, serve, api_for, monkeypatch):
    api = api_for(invoiced(3).ledger)
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        monkeypatch.setenv(URL_ENV, f"smtp://me:hunter2@127.0.0.1:{down.getsockname()[1]}")
        stopped = api.post(f"{MONTH}/send")
    assert refusal(stopped) == (503, "mail_unavailable") and "cannot be reached" in stopped.text
    assert statuses(api) == ["failed", "unsent", "unsent"]
    assert "hunter2" not in stopped.text + api.get(f"{MONTH}/mail").text
    mailbox = serve()
    assert counts(api.made(f"{MONTH}/send")) == (3, 0, 0)
    assert mailbox.recipients == ["c1@example.com", "c2@example.com", "acme@example.com"]


@sqlite_only
def test_a_server_that_defers_everything_stops_a_month(invoiced, serve, api_for):
    serve().replies["RCPT"] = "451 Over quota"
    api = api_for(invoiced(11).ledger)
    assert refusal(api.post(f"{MONTH}/send")) == (503, "mail_unavailable")
    assert statuses(api) == ["failed"] * 10 + ["unsent"]


@sqlite_only
def test_an_unknown_result_is_recorded_and_sent_again_only_on_request(invoiced, serve, api_for):
    mailbox, api = serve(), api_for(invoiced(2).ledger)
    mailbox.replies["QUEUED"] = hang_up
    for _ in range(2):
        lost = api.post(f"{FIRST}/send", json={"id": "once"})
        assert refusal(lost) == (409, "mail_result_unknown") and mailbox.received[0].message["Message-ID"] in lost.text
    mailbox.replies.clear()
    report = api.made(f"{MONTH}/send")
    assert (counts(report), statuses(api)) == ((1, 0, 1), ["unknown", "sent"])
    assert 'skipped: "INV-000001"' in report["warnings"][-1]
    assert counts(api.made(f"{MONTH}/send", resend_unknown=True)) == (1, 0, 1)
    assert mailbox.recipients == ["acme@example.com", "c1@example.com", "acme@example.com"]


@sqlite_only
def test_the_attempt_of_a_sender_that_was_killed_becomes_unknown(invoiced, serve, api_for, clock):
    mailbox, api, now = serve(), api_for(invoiced().ledger), now_ms()
    begin(api.ledger.db, Attempt(number="INV-000001", attempt=1, started_at_ms=now, expires_at_ms=now + 600_000))
    assert (statuses(api), refusal(api.post(f"{FIRST}/send"))) == (["sending"], (409, "mail_in_progress"))
    clock(format_time(now + 600_001))
    assert (statuses(api), counts(api.made(f"{MONTH}/send")), mailbox.received) == (["unknown"], (0, 0, 1), [])


@sqlite_only
def test_an_id_sends_again_only_after_a_failure(invoiced, serve, api_for):
    mailbox, api = serve(), api_for(invoiced(2).ledger)
    mailbox.replies["DATA"] = "554 Not today"
    assert refusal(api.post(f"{FIRST}/send", json={"id": "a"})) == (409, "mail_not_sent")
    mailbox.replies.clear()
    assert [api.made(f"{FIRST}/send", id="a")["attempt"] for _ in range(2)] == [2, 2]
    assert refusal(api.post("/invoices/INV-000002/send", json={"id": "a"})) == (409, "conflict")
    assert "was sent before, to acme@example.com" in api.made(f"{FIRST}/send")["warnings"][0]
    assert len(mailbox.received) == 2


@sqlite_only
def test_a_mail_does_not_ask_for_what_has_been_paid(invoiced, serve, api_for):
    mailbox, api = serve(), api_for(invoiced().ledger)
    for amount in ("10", "1.90"):
        api.made("/payments", id=amount, customer_id="acme", amount=amount, received_on="2025-04-02", reference="Bank")
        api.made(f"{FIRST}/send")
    partly, fully = (each.text for each in mailbox.received)
    assert "Please pay USD 1.90 by" in partly and "nothing to pay" in fully and "Please pay" not in fully


def test_two_replicas_send_nothing_twice(invoiced, serve):
    mailbox, ledger, both = serve(), invoiced(6).ledger, threading.Event()
    mailbox.replies["MAIL"] = held_until(both)
    replica = open_ledger(ledger.config)
    with closing(replica.db), ThreadPoolExecutor() as threads:
        runs = [threads.submit(run, each, send_period, "2025-03", PeriodSend()) for each in (ledger, replica)]
        wait_for(lambda: mailbox.connections == 2)
        both.set()
        assert sum(each.result().result.sent for each in runs) == 6
    assert len(mailbox.recipients) == len(set(mailbox.recipients)) == 6


def test_a_stalled_server_holds_up_no_month_end(invoiced, serve, api_for):
    mailbox, office, released = serve(), invoiced(5), threading.Event()
    mailbox.replies["DATA"], api = held_until(released), api_for(office.ledger)
    office.spend("2025-04-10", "1")
    with ThreadPoolExecutor(5) as threads:
        sends = [threads.submit(api.made, f"/invoices/{each.number}/send") for each in office.invoices]
        try:
            wait_for(lambda: statuses(api).count("sending") == 2)
            api.made("/periods/2025-04/close")
            assert len(api.made("/periods/2025-04/invoices")["data"]) == 1
            assert not any(each.done() for each in sends)
        finally:
            released.set()
        assert [each.result()["status"] for each in sends] == ["sent"] * 5


@sqlite_only
def test_the_commands_send_and_list_and_fail_if_a_mail_did(invoiced, serve, cli_for):
    cli = cli_for(invoiced(2).ledger)
    assert f"{URL_ENV}, which email.smtp_url_env names, is not set" in cli("periods", "send", "2025-03", code=1).err
    mailbox = serve()
    mailbox.replies["RCPT c1@example.com"] = "550 No such user"
    assert "at acme@example.com" in cli("invoices", "send", "INV-000001", "--preview").out
    assert "No invoice has been issued" in cli("periods", "send", "2025-04", code=1).err
    assert "550 No such user" in cli("periods", "send", "2025-03", code=1).out
    mailbox.replies.clear()
    assert "Sent INV-000002 to c1@example.com." in cli("invoices", "send", "INV-000002").out
    assert [each["status"] for each in cli.json("periods", "mail", "2025-03")] == ["sent", "sent"]
    assert [each["status"] for each in cli.json("invoices", "mail", "INV-000002")] == ["failed", "sent"]


@sqlite_only
def test_verify_finds_an_attempt_that_is_missing_or_of_no_document(ledger):
    begin(ledger.db, Attempt(number="INV-000009", attempt=2, started_at_ms=0, expires_at_ms=0))
    with ledger.db.read() as connection:
        assert list(mailed_documents(ledger, connection)) == [
            "Attempt 2 to mail INV-000009 is of no issued document.",
            "Attempt 1 to mail INV-000009 is missing.",
        ]
