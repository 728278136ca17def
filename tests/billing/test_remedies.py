"""Each remedy of the review, followed as it is written, clears its blocker."""

import re
import shlex

import pytest

from metering.billing.closing import close_period
from metering.core.times import parse_time
from metering.ledger import segments
from metering.ledger.leases import renew_lease
from metering.ledger.tables import open_requests
from tests.support.databases import sqlite_only
from tests.support.month_end import LACKS, MONTH, open_record
from tests.support.sockets import wait_for


def blockers(api):
    return api.get(f"/periods/{MONTH}").json()["blockers"]


def run_the_command(cli, text):
    return cli(*shlex.split(re.search("`metering (rerate[^`]*)`", text)[1]))


@pytest.mark.parametrize(
    ("lack", "database"), [*((lack, "sqlite") for lack in LACKS), ("an exchange rate", "postgresql")]
)
def test_the_review_names_what_an_unpriced_request_lacks_and_its_remedy_works(office, api, cli, lack):
    case = LACKS[lack]
    case.arrange(office)
    (model,) = api.get(f"/periods/{MONTH}").json()["unpriced"]
    (cause,) = model["causes"]
    assert (cause["code"], cause["problem"]) == (case.code, case.problem)
    assert f"{cause['problem']} {cause['remedy']}" in blockers(api)[0]["remedy"]
    assert f"{cause['problem']} {cause['remedy']}" in cli("periods", "show", MONTH).out

    if cause["currency"]:
        api.made("/exchange-rates", currency=cause["currency"], effective_from=cause["started_at"], **case.supply)
    elif "with the same scope and start" in cause["remedy"]:
        old = next(each for each in api.get("/prices").json()["data"] if each["id"] == cause["price_id"])
        kept = {name: old[name] for name in ("model", "side", "effective_from", "input", "output") if old[name]}
        api.made("/prices", **kept | case.supply)
    else:
        api.made("/prices", model=model["model"], effective_from=cause["started_at"], **case.supply)
    assert api.get(f"/periods/{MONTH}").json()["unpriced"][0]["causes"][0]["code"] == "not_rerated"
    run_the_command(cli, blockers(api)[0]["remedy"])

    assert blockers(api) == []
    assert office.entries()[-1].amount_nanos == case.amount * 10**9


def test_the_remedy_leaves_the_priced_requests_of_a_closed_month_alone(office, api, cli):
    office.spend("2025-10-20", "2")
    close_period(office.ledger, "2025-10")
    office.use("2025-10-10", 1_000_000, model="new")
    office.price("*", input="3", output="3")
    office.price("m", input="4", output="4")
    run_the_command(cli, blockers(api)[0]["remedy"])
    assert [entry.model for entry in office.entries() if entry.kind == "replacement"] == ["new"]


def test_requests_that_a_forced_close_left_unpriced_can_still_be_charged(office, api, cli):
    office.use(f"{MONTH}-10", 1_000_000, model="new")
    close_period(office.ledger, MONTH, force=True)
    warning = api.post(f"/periods/{MONTH}/invoices?preview=true").json()["warnings"][-1]
    assert "charge nothing for 1 unpriced request" in warning
    office.price("new", input="3", output="3")
    run_the_command(cli, cli("periods", "show", MONTH).out)
    assert api.get(f"/periods/{MONTH}").json()["unpriced"] == []
    office.use("2025-12-02", 10, model="newer")
    totals = api.get("/periods/2025-12").json()["totals"]
    assert (totals["amount"], totals["unpriced_requests"]) == ("3.000000000", 1)


@sqlite_only
def test_a_running_server_settles_what_a_lost_replica_left_open(serve):
    service, at_ms = serve(settings={"lease_s": 1}), parse_time(f"{MONTH}-20", "")
    record = open_record(at_ms)
    with service.ledger.db.write() as connection:
        renew_lease(connection, "wrk_lost", 600, at_ms, 0)
        row = {"request_id": "req_open", "worker_id": "wrk_lost", "started_at_ms": at_ms}
        connection.execute(open_requests.insert(), {**row, "record": segments.encode(record).decode()})
    assert [each["code"] for each in blockers(service.api)] == ["open_requests", "silent_replicas"]
    with service.ledger.db.write() as connection:
        renew_lease(connection, "wrk_lost", 0, at_ms, 0)
    wait_for(lambda: not blockers(service.api))
    assert service.entry().outcome == "interrupted"
