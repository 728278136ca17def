import asyncio
import base64
import contextlib
import json
from collections import Counter

import pytest
import standardwebhooks

from metering.core.times import format_time, now_ms
from metering.webhooks import announce, deliveries, endpoints
from metering.webhooks.dispatcher import GAPS_S, claim_due, deliver_forever, record
from metering.webhooks.signed_request import signature
from tests.support.changes import write
from tests.support.sockets import until
from tests.support.upstream import HANG, RESET


@pytest.fixture
def webhook(ledger, upstream):
    """The mock upstream plays the receiver."""
    upstream.answers(b"")
    return write(ledger.db, endpoints.create_webhook, endpoints.NewWebhook(url=f"{upstream.url}/hook"))


def issue(ledger, count=1):
    with ledger.db.write() as connection:
        for number in range(count):
            announce(connection, "invoice.issued", str(number), {"number": number, "buyer": "Müller 株式会社"})


def logged(ledger, webhook, state=None):
    with ledger.db.read() as connection:
        return deliveries.list_deliveries(connection, webhook.id, state=state)


@contextlib.asynccontextmanager
async def delivering(ledger, workers=1):
    tasks = [asyncio.create_task(deliver_forever(ledger)) for _ in range(workers)]
    yield
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def attempted(ledger, webhook, count=1):
    async with delivering(ledger):
        await until(lambda: len(logged(ledger, webhook)[0].attempts) == count)
    return logged(ledger, webhook)[0]


def test_the_signature_is_the_specifications():
    secret = "whsec_" + base64.b64encode(bytes(range(32))).decode()
    assert signature(secret, "msg_1", 1700000000, b'{"a":1}') == "v1,AMaOha7DUT/0J0JMycRuYOBSvbx3WtwLd2khXXbaVj4="


async def test_three_workers_send_each_event_once_and_standardwebhooks_verifies_it(ledger, upstream, webhook):
    issue(ledger, 20)
    async with delivering(ledger, workers=3):
        await until(lambda: len(logged(ledger, webhook, "delivered")) == 20)
    events = [standardwebhooks.Webhook(webhook.secret).verify(call.body, call.headers) for call in upstream.calls]
    assert sorted(event["data"]["number"] for event in events) == list(range(20))
    assert (events[0]["type"], events[0]["data"]["buyer"]) == ("invoice.issued", "Müller 株式会社")


async def test_after_a_rotation_both_secrets_verify_for_a_day(ledger, upstream, webhook):
    rotated = write(ledger.db, endpoints.rotate_webhook, webhook.id)
    write(ledger.db, deliveries.send_test, webhook.id)
    await attempted(ledger, webhook)
    (call,) = upstream.calls
    for secret in webhook.secret, rotated.secret:
        assert standardwebhooks.Webhook(secret).verify(call.body, call.headers)["type"] == "webhook.test"
    assert rotated.signing_secrets(now_ms() + 24 * 3_600_000) == [rotated.secret]


async def test_a_failure_is_retried_after_a_restart_under_the_same_id(ledger, upstream, webhook, clock):
    issue(ledger)
    upstream.answers(b"a private page", 307, headers={"location": f"{upstream.url}/elsewhere"})
    failed = await attempted(ledger, webhook)
    assert (failed.state, failed.attempts[0].status) == ("pending", 307)
    assert failed.next_attempt_at_ms - failed.attempts[0].at_ms >= 5_000
    upstream.script = lambda call: call.end(RESET)
    clock(format_time(failed.next_attempt_at_ms))
    failed = await attempted(ledger, webhook, 2)
    assert "connection broke" in failed.attempts[1].error
    upstream.sends([b"an answer that never ends", HANG])
    clock(format_time(failed.next_attempt_at_ms))
    delivered = await attempted(ledger, webhook, 3)
    assert (delivered.state, delivered.next_attempt_at_ms) == ("delivered", None)
    assert {(call.path, call.headers["webhook-id"]) for call in upstream.calls} == {("/hook", delivered.event_id)}
    assert len({call.headers["webhook-timestamp"] for call in upstream.calls}) == 3
    assert "private" not in repr(delivered)


def test_a_dead_workers_claim_runs_out_and_so_do_the_retries(ledger, webhook, clock):
    issue(ledger)
    assert [len(claim_due(ledger.db, Counter())) for _ in range(2)] == [1, 0]
    for _ in range(len(GAPS_S) + 1):
        clock(format_time(logged(ledger, webhook)[0].next_attempt_at_ms))
        ((_, delivery),) = claim_due(ledger.db, Counter())
        record(ledger.db, delivery, deliveries.Attempt(now_ms(), 1, 500))
    assert logged(ledger, webhook)[0].state == "failed"
    write(ledger.db, deliveries.retry, webhook.id, delivery.id)
    assert len(claim_due(ledger.db, Counter())) == 1


async def test_gone_disables_the_webhook(ledger, upstream, webhook):
    upstream.answers(b"", 410)
    issue(ledger)
    assert (await attempted(ledger, webhook)).state == "failed"
    issue(ledger, 2)
    assert len(logged(ledger, webhook)) == 1


async def test_an_endpoint_that_hangs_delays_no_other(ledger, upstream, webhook):
    write(ledger.db, endpoints.create_webhook, endpoints.NewWebhook(url=f"{upstream.url}/hangs"))
    upstream.script = lambda call: call.end(HANG) if call.path == "/hangs" else call.answer(b"")
    issue(ledger, 12)
    async with delivering(ledger):
        await until(lambda: len(logged(ledger, webhook, "delivered")) == 12)
        await until(lambda: len(upstream.calls) == 16)
    assert sorted(json.loads(call.body)["data"]["number"] for call in upstream.calls if call.path == "/hangs") == [
        0,
        1,
        2,
        3,
    ]
