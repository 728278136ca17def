"""What an operator sees of pending work, and what becomes of it when servers stop."""

import contextlib
import re
import threading

import sqlalchemy as sa
from msgspec.structs import replace

from metering.billing.digest import digest_of
from metering.ledger import deferred_leases, settled_records
from metering.ledger.deferred_records import Deferred
from metering.ledger.deferred_tables import deferred_work
from metering.ledger.leases import renew_lease
from metering.ledger.records import Record
from metering.ledger.recovery import retire
from metering.verify.run import verify
from tests.dashboard.conftest import Visitor
from tests.proxy.deferred.conftest import BATCH_PRICE, User
from tests.support.changes import write
from tests.support.databases import both_databases, postgresql_only
from tests.support.deferred_callers import ANTHROPIC, RESPONSE, id_of
from tests.support.deferred_provider import DeferredProvider
from tests.support.limits import Spender, at_once, open_holds
from tests.support.service import Service, running
from tests.support.sockets import SHORT_TIMEOUT_S, wait_for


def submit(spender, at, id="batch_1"):
    """A batch that holds 0.003, as its submission's record leaves it."""
    claim = spender.claim(at=at)
    spender.decide(claim)
    request, work = (
        replace(claim.request, batch_id=id),
        Deferred("openai-batch", id, f"/v1/batches/{id}", "/v1/responses"),
    )
    record = Record(request, request.started_at_ms, outcome="completed", deferred=work)
    settled_records.enter(spender.ledger, [record], [])
    return record


@both_databases
def test_pending_work_blocks_its_months_close_until_it_is_abandoned(ledger, cli):
    record = submit(Spender(ledger, max_concurrent=1), "2025-03-31T23:59:00Z")
    cli("periods", "close", "2025-02")
    refused = cli("periods", "close", "2025-03", code=1).err
    assert "batch_1" in refused
    assert "metering deferred abandon" in " ".join(refused.split())
    (work,) = cli.json("deferred", "list")
    assert (work["id"], work["problem"]) == ("batch_1", "Its upstream is no longer in the settings.")

    cli("deferred", "abandon", "batch_1")
    # A journal that is replayed brings the submission again.
    settled_records.enter(ledger, [record], [])

    (entry,) = cli.json("entries", "list", "--batch", "batch_1")
    assert (entry["flags"], entry["booked_at"][:7], open_holds(ledger)) == (["usage_unknown"], "2025-03", [])
    assert "deferred list" in cli("deferred", "abandon", "batch_1", code=1).err
    cli("periods", "close", "2025-03")
    assert not verify(ledger).examples


def test_a_months_digest_covers_the_batch(new_ledger):
    def digest(batch_id):
        spender = Spender(new_ledger())
        spender.spend("1", "2025-03-01", request_id="req", key_id="key", batch_id=batch_id)
        return digest_of(spender.ledger.db.read, 0, 2**60)

    assert digest("batch_1") == digest("batch_1") != digest("batch_2")


@both_databases
def test_a_hold_outlasts_its_worker_and_one_worker_at_a_time_has_the_lease(ledger):
    spender = Spender(ledger)
    spender.budget("1")
    submit(spender, None)
    retire(ledger, "worker")
    assert [hold.amount_nanos for hold in open_holds(ledger)] == [3_000_000]
    assert deferred_leases.claim(ledger, "a", "mock", [], 8) == []

    record = submit(spender, "2025-01-01", "batch_2")
    for number in range(4):
        write(ledger.db, renew_lease, str(number), 30, 0, 0)
    claims = at_once(4, lambda number: deferred_leases.claim(ledger, str(number), "mock", [], 8))
    assert sorted(map(len, claims)) == [0, 0, 0, 1]
    renewed = [deferred_leases.renew(ledger, str(number), record.request.id) for number in range(4)]
    assert renewed == list(map(bool, claims))


def test_pending_work_shows_in_the_api_the_metrics_and_the_dashboard(new_user, provider, service):
    user, other = new_user(upstream="hourly", budget="1"), new_user()
    id = id_of(ANTHROPIC.submit(user.http, ["m"]))
    (work,) = service.api.using(user.key).get("/deferred").json()["data"]
    assert (work["id"], work["kind"], work["models"], work["problem"]) == (id, "anthropic-batch", ["m"], None)
    assert float(work["held"]) > 0.001
    assert service.api.reader(other.customer_id).get("/deferred").json()["data"] == []
    assert service.api.using(user.key).post(f"/deferred/{id}/abandon").status_code == 403
    admin = {"authorization": f"Bearer {service.api.secret}"}
    wait_for(lambda: re.search(r"\nmetering_deferred_work [1-9]", service.http.get("/metrics", headers=admin).text))
    visitor = Visitor(service.url)
    visitor.sign_in(service.api.secret)
    assert "not charged yet" in visitor.words()

    provider.end(id)
    service.api.made(f"/deferred/{id}/poll")
    (entry,) = user.entries(1)
    assert f"Batch {id}" in visitor.words(f"/requests/{entry.id}")
    assert "Requests 1 " in visitor.words(f"/requests?batch_id={id}")
    visitor.close()


def test_work_under_a_forwarded_key_waits_for_its_caller_after_a_restart(new_ledger, upstream):
    provider, secret = DeferredProvider(upstream), "sk-callers-own-0123456789abcdef"
    upstreams = [{"name": "mock", "base_url": upstream.url, "forward_key": True}]
    ledger = new_ledger(upstreams=upstreams, poll_s=0.05, shutdown_grace_s=0)
    with contextlib.ExitStack() as stack:
        with running(ledger) as url:
            first = Service(ledger, url, stack).prepare()
            user = User(first, stack, secret=secret)
            id = id_of(RESPONSE.submit(user.http))
        provider.end(id)
        second = Service(ledger, stack.enter_context(running(ledger)), stack, first)
        wait_for(lambda: "caller's own key" in (second.api.get("/deferred").json()["data"][0]["problem"] or ""))
        second.http.get(RESPONSE.path(id), headers=user.http.headers).raise_for_status()
        assert second.entry().amount == "0.003000000"
    assert {call.headers["authorization"] for call in upstream.calls} == {f"Bearer {secret}"}


@postgresql_only
def test_a_batch_is_charged_exactly_once_across_kill_9_with_two_replicas(launch, upstream):
    provider = DeferredProvider(upstream)
    first = launch(settings={"poll_s": 0.1, "lease_s": SHORT_TIMEOUT_S, "log_format": "off"})
    second = launch(like=first)
    first.api.made("/prices", model="m", **BATCH_PRICE)
    with contextlib.ExitStack() as stack:
        user = User(first, stack, budget="10")
        id = id_of(ANTHROPIC.submit(user.http, ["m"] * 300))
    provider.stall = (200, goes_on := threading.Event())
    provider.end(id)
    second.entries(200)

    with first.ledger.db.read() as connection:
        reader = connection.scalar(sa.select(deferred_work.c.leased_by))
    killed, other = (first, second) if (first.data_dir / "journal" / reader).exists() else (second, first)
    assert (provider.work[id].downloads, len(open_holds(first.ledger))) == (1, 1)
    killed.kill()
    goes_on.set()

    wait_for(lambda: not other.api.get("/deferred").json()["data"])
    killed.start()  # It replays its journal, with the first 200 results.
    wait_for(lambda: not (killed.data_dir / "journal" / reader).exists())
    assert [entry.amount for entry in other.entries(300)] == ["0.001500000"] * 300
    assert (provider.work[id].downloads, open_holds(first.ledger), verify(first.ledger).examples) == (2, [], [])
