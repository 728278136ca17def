"""Budgets by tag and by end user, without a server. A claim holds 0.003."""

import json
from urllib.parse import quote

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from metering.budgets import past_periods
from metering.budgets.allowance import allowance_of
from metering.budgets.tables import end_user_totals
from metering.core.errors import Invalid, NotFound
from metering.db import metadata
from metering.ledger.entries import correction
from metering.operations.budgets import BudgetChange, delete_budget, update_budget
from metering.operations.entries import NewAdjustment, create_adjustment, delete_end_user
from tests.support.changes import ACTOR, run
from tests.support.databases import sqlite_only
from tests.support.limits import Spender, differences, nanos

SEARCH = {"team": "search"}


class Team(Spender):
    def use(self, amount, end_user=None, tags=None, **fields):
        with self.ledger.transaction() as txn:
            ids = {"tag_set_id": txn.tag_set_ids([tags or {}])[0], "end_user_id": txn.end_user_ids([end_user])[0]}
        return self.spend(amount, **ids, **fields)

    def ask(self, end_user=None, tags=None, **fields):
        return self.claim(end_user=end_user, tags=tags, **fields)

    def statuses(self, *claims):
        return [each.refusal.status if each.refusal else 200 for each in self.decide(*claims)]

    def figures(self, budget_id):
        standing = self.standing(budget_id)
        return standing.spent_nanos / 1e9, standing.held_nanos / 1e9

    def shares(self):
        with self.ledger.db.read() as connection:
            return sorted(row.spent_nanos / 1e9 for row in connection.execute(end_user_totals.select()))


@pytest.fixture
def acme(ledger):
    return Team(ledger)


def test_a_budget_counts_what_it_covers_whether_it_was_made_before_or_after(acme, clock):
    clock("2026-11-18T12:00:00Z")
    scopes = [{"tag": "team:search"}, {"end_user": "ann"}, {"end_user": "*"}, {"end_user": "*", "tag": "team:search"}]
    before = [acme.budget("100", **scope) for scope in scopes]
    wrong = acme.use("50", "ann", SEARCH)
    acme.post(*correction(wrong, replace(wrong, amount_nanos=nanos("1")), "Rerated", wrong.settled_at_ms))
    acme.use("2", "ann", {"team": "ads"})
    acme.use("4", "bob", SEARCH | {"env": "prod"})
    acme.use("8", None, SEARCH)
    acme.use("16", "*")
    run(
        acme.ledger, create_adjustment, NewAdjustment(customer_id="acme", key_id=acme.key.id, amount="32", reason="Fee")
    )
    after = [acme.budget("100", **scope) for scope in scopes]
    assert [acme.figures(id)[0] for id in before + after] == [13, 3, 16, 4] * 2
    run(acme.ledger, update_budget, after[2], BudgetChange(period="month"))
    assert (acme.figures(after[2])[0], differences(acme.ledger)) == (16, [])
    for id in before + after:
        run(acme.ledger, delete_budget, id)
    assert acme.shares() == []


def test_each_end_user_has_the_limit_and_is_blocked_only_by_their_own_holds(acme):
    budget = acme.budget("0.006", end_user="*", customer_id="acme")
    acme.use("0.003", "bob")
    assert acme.statuses(*map(acme.ask, ["ann", "ann", "ann", "bob", "bob", None])) == [200, 200, 402, 200, 402, 400]
    assert acme.statuses(*map(acme.ask, ["ann", "bob", "Ann", "*", "*", "*"])) == [402, 402, 200, 200, 200, 402]
    assert acme.standing(budget).remaining_nanos == 0
    assert 'of the customer "acme" for the end user "ann" has' in acme.decide(acme.ask("ann"))[0].refusal.message


def test_a_new_budget_counts_the_holds_that_it_covers(acme):
    acme.budget("1")
    acme.decide(acme.ask("ann", SEARCH), acme.ask("bob", SEARCH), acme.ask("ann"), acme.ask("ann"), acme.ask())
    tagged, anns = acme.budget("0.008", tag="team:search"), acme.budget("0.012", end_user="ann")
    assert [acme.figures(id)[1] for id in (tagged, anns)] == [0.006, 0.009]
    claims = acme.ask("eve", SEARCH), acme.ask("eve", {"team": "ads"}), acme.ask("ann"), acme.ask("ann")
    assert acme.statuses(*claims) == [402, 200, 200, 402]


@sqlite_only
def test_an_end_users_stream_grows_only_within_their_own_budget(acme):
    acme.budget("0.01", end_user="*")
    stream = acme.ask("ann")
    acme.decide(stream, acme.ask("bob"))
    acme.use("0.002", "ann")
    assert acme.decide(replace(stream, extends=True, wanted_tokens=9000))[0].tokens == 600


@sqlite_only
def test_only_a_hard_budget_that_would_cover_a_request_needs_its_end_user(acme):
    acme.budget("1", end_user="*", hard=False)
    acme.budget("1", end_user="*", tag="team:search")
    claims = acme.ask(), acme.ask(None, SEARCH), acme.ask(None, SEARCH, is_precheck=True, quote=None)
    assert acme.statuses(*claims) == [200, 400, 200]


@sqlite_only
def test_each_end_user_is_announced_once(acme):
    acme.listen()
    acme.use("6", "early")
    acme.budget("10", end_user="*", alert_percents=(50,))
    for name, amount in ("ann", "5"), ("ann", "1"), ("bob", "4"), ("bob", "6"):
        acme.use(amount, name)
    reached = [("budget.threshold_reached", name) for name in ("early", "ann", "bob")]
    assert acme.announced("end_user") == [*reached, ("budget.exhausted", "bob")]


def test_no_table_has_a_forgotten_name_and_the_name_starts_again(acme):
    name = 'Zoë "zed" 100%'
    acme.listen()
    each, own = (
        acme.budget("1", end_user="*", alert_percents=(50,)),
        acme.budget("1", end_user=name, alert_percents=(9,)),
    )
    acme.use("0.9", name), acme.use("0.6", "*"), acme.decide(acme.ask(name))

    def tables_with_it():
        with acme.ledger.db.read() as connection:
            return {
                each.name
                for each in metadata.sorted_tables
                if "zed" in str([*map(tuple, connection.execute(each.select()))])
            }

    assert tables_with_it() == {"budgets", "end_users", "holds", "webhook_events"}
    warnings = delete_end_user.preview(acme.ledger, ACTOR, name).warnings
    assert run(acme.ledger, delete_end_user, name).warnings == warnings and "is deleted" in warnings[0]
    assert (tables_with_it(), acme.figures(each), differences(acme.ledger)) == (set(), (0.6, 0), [])
    with pytest.raises(NotFound):
        acme.standing(own)
    acme.use("0.5", name)
    assert [end_user for _, end_user in acme.announced("end_user")] == [None, None, "*", name]
    run(acme.ledger, delete_end_user, "*")
    assert (acme.figures(each), differences(acme.ledger)) == ((0.5, 0), [])


@sqlite_only
def test_verify_finds_an_end_users_wrong_total(acme):
    acme.budget("5", end_user="*")
    acme.use("1", "ann")
    with acme.ledger.db.write() as connection:
        connection.execute(end_user_totals.update().values(spent_nanos=7))
    (difference,) = differences(acme.ledger)
    assert "for the end user with the id 1, but its entries add up to 1.000000000" in difference


def test_end_users_totals_go_a_week_after_their_period(acme, clock, monkeypatch):
    monkeypatch.setattr(past_periods, "_ROWS_AT_ONCE", 2)
    clock("2026-11-01T12:00:00Z")
    acme.budget("5", "day", end_user="*")
    for name in "ann", "bob", "eve":
        acme.use("1", name)
    acme.use("2", "ann", at="2026-11-02")
    clock("2026-11-09T12:00:00Z")
    acme.use("3", "ann")
    past_periods.drop_past_totals(acme.ledger)
    acme.use("4", "ann", at="2026-11-01")
    assert (acme.shares(), differences(acme.ledger)) == ([2, 3], [])


def test_the_end_users_are_listed_in_pages_to_those_who_may_see_the_budget(acme, api, cli):
    budget = acme.budget("5", end_user="*", customer_id="acme")
    acme.use("1", "ann"), acme.use("2", "Zoë"), acme.use("3", "eve"), acme.decide(acme.ask("bob"), acme.ask("ann"))
    path = f"/budgets/{budget}/end-users"
    first = api.reader("acme").get(path, params={"limit": 2}).json()
    rows = first["data"] + api.get(path, params={"cursor": first["next_cursor"]}).json()["data"]
    assert [(row["end_user"], float(row["spent"]), float(row["held"]), float(row["remaining"])) for row in rows] == [
        ("Zoë", 2, 0, 3),
        ("ann", 1, 0.003, 3.997),
        ("bob", 0, 0.003, 4.997),
        ("eve", 3, 0, 2),
    ]
    assert json.loads(cli("budgets", "end-users", budget, "--json").out) == rows
    assert api.get(path, params={"end_user": "new"}).json()["data"][0]["remaining"] == "5.000000000"
    assert [client.get(path).status_code for client in (api.key("acme"), api.reader("default"))] == [404, 404]
    assert api.get(f"/budgets/{acme.budget('5')}/end-users?end_user=ann").json()["data"] == []


@sqlite_only
def test_an_allowance_counts_what_binds_every_request_and_hides_what_is_others(acme):
    key = acme.new_key(tags=SEARCH)
    for limit, scope in ("1", {"tag": "team:ads"}), ("2", {"end_user": "ann"}), ("3", {"end_user": "*"}):
        acme.budget(limit, customer_id="acme", **scope)
    acme.budget("4", customer_id="acme", tag="team:search")
    acme.use("1", "ann")
    allowance = allowance_of(acme.ledger, key.id)
    shown = {(each.tag, each.end_user, each.remaining) for each in allowance.budgets}
    assert (allowance.remaining, shown) == ("4.000000000", {(None, "*", None), ("team:search", None, "4.000000000")})


@sqlite_only
@pytest.mark.parametrize("scope", [{"tag": "team=search"}, {"tag": ":x"}, {"tag": "team: a"}, {"end_user": "x" * 257}])
def test_a_scope_that_no_request_could_have_is_refused(acme, scope):
    with pytest.raises(Invalid, match=next(iter(scope))):
        acme.budget("1", **scope)


@sqlite_only
def test_retry_after_is_given_only_if_waiting_can_make_room(acme, clock):
    def wait_s(tokens=100):
        return acme.decide(acme.claim(tokens))[0].refusal.retry_after_s

    clock("2026-11-18T23:00:00Z")
    acme.budget("0.005", "day")
    acme.decide(first := acme.claim())
    assert wait_s() == 1
    acme.spend("0.003", request_id=first.request.id)
    assert (3500 < wait_s() <= 3600, wait_s(301)) == (True, None)
    acme.budget("0.005", "week")
    assert wait_s() > 4 * 86_400
    acme.budget("0.005")
    assert wait_s() is None


def test_admission_asks_for_end_users_in_sets_and_only_when_a_budget_needs_them(acme):
    def statements(names):
        ran = []
        sa.event.listen(acme.ledger.db.engine, "before_cursor_execute", note := lambda *call: ran.append(call[2]))
        acme.decide(*map(acme.ask, names))
        sa.event.remove(acme.ledger.db.engine, "before_cursor_execute", note)
        return ran

    acme.budget("1")
    acme.decide(acme.ask())  # It loads the caches.
    plain = statements(["ann"])
    acme.budget("1", end_user="*")
    assert not any("end_user_totals" in each or "rate_windows" in each for each in plain)
    assert len(statements([f"user {number}" for number in range(50)])) == len(plain) + 2


@sqlite_only
@pytest.mark.parametrize("name", ["x" * 300, "two\nlines", "ends\n"], ids=["long", "break", "final break"])
def test_any_name_that_the_proxy_takes_is_forgotten_and_its_budget_is_in_the_audit_log(acme, api, name):
    acme.use("0.1", name[:256]), acme.use("0.2", "ends")
    budget = api.made("/budgets", customer_id="default", end_user=name[:256], limit="1", period="day")["id"]
    assert api.delete(f"/end-users/{quote(name)}").json()["forgotten"]
    assert [entry["end_user"] for entry in api.get("/entries").json()["data"]] == [None, "ends"]
    for history_of in (f"budget:{budget}", "customer:default"):
        last = api.get("/audit", params={"history_of": history_of}).json()["data"][-1]
        assert [each["id"] for each in last["after"]["deleted_budgets"]] == [budget]
