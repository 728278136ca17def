"""A sell price for a plan applies to the requests that started while their customer held it."""

import csv
import io
import uuid

import pytest

from metering.billing.periods import get_period
from metering.billing.stale_prices import Limits, stale_prices
from metering.core.times import now_ms
from metering.ledger.entry_pricing import priced
from metering.ledger.rerate import rerate
from metering.plans.schedule import Subscription
from metering.plans.store import add_plan, add_subscription
from metering.plans.terms import Plan
from metering.pricing import book_of, ceiling
from metering.pricing.ceilings import may_be_free
from metering.pricing.plan_prices import has_prices
from metering.verify.rates import plan_prices_reach_only_subscribers
from metering.wiring.ledger import open_ledger
from tests.support.billing import Office
from tests.support.changes import write
from tests.support.databases import sqlite_only
from tests.support.limits import STANDARD_PROMPT
from tests.support.pricing import at, book, charge, price, request, schedule, subject

PRO_IN_NOVEMBER = {"acme": schedule({"2026-11-01": "pro", "2026-12-01": None})}


def sell(rate, model="m", **scope):
    return price(model, side="sell", input=rate, output="0", **scope)


def subscription(plan_id, day, customer_id="acme"):
    names = {"id": uuid.uuid4().hex, "customer_id": customer_id, "plan_id": plan_id}
    return Subscription(**names, starts_at_ms=at(day), created_at_ms=now_ms())


def subscribe(office, *terms):
    write(office.ledger.db, add_subscription, subscription(*terms))


@pytest.fixture
def office(ledger, clock):
    """A million tokens of `m` sell at their cost of 2, and for 5 on the plan `pro`. `free` has no prices."""
    clock("2025-11-20T09:00:00Z")
    office = Office(ledger)
    for plan_id in "pro", "free":
        write(ledger.db, add_plan, Plan(id=plan_id, name=plan_id))
    office.price("m", side="sell", plan_id="pro", input="5", output="10")
    return office


def stale(office, *limits):
    with office.ledger.db.read() as connection:
        month = get_period(connection, "2025-11", office.ledger.zone)
    return [each.problem("USD") for each in stale_prices(office.ledger, [month], *limits)]


def test_a_plans_price_ranks_below_the_customers_own_and_above_a_narrower_one_for_everyone():
    general, of_plan, own = sell("1", upstream="u"), sell("2", "*", plan_id="pro"), sell("3", "*", customer_id="acme")
    books = [general, sell("9", plan_id="other")], [of_plan, general], [own, sell("2", plan_id="pro"), general]
    assert [charge(book(*each, schedules=PRO_IN_NOVEMBER)).amount_nanos // 10**6 for each in books] == [1, 2, 3]


def test_remembered_rates_and_ceilings_end_with_the_plan_in_either_direction():
    prices = book(sell("1"), sell("2", plan_id="pro"), schedules=PRO_IN_NOVEMBER)
    times = ["2026-10-31T23:59:59.999Z", "2026-11-01", "2026-11-30T23:59:59.999Z", "2026-12-01", "2026-11-15"]
    for when, rate in zip([*times, times[0]], [1, 2, 2, 1, 2, 1], strict=True):
        assert charge(prices, when=when).amount_nanos == rate * 10**6
        assert ceiling(prices, "USD", subject(when=when)).input_nanos == rate * 1000
    assert charge(prices, customer="globex").amount_nanos == 10**6


def test_a_free_price_of_a_plan_is_free_only_for_its_subscribers():
    prices = book(sell("0", plan_id="pro"), schedules=PRO_IN_NOVEMBER)
    assert [may_be_free(prices, customer_id, []) for customer_id in ("acme", "globex")] == [True, False]


def test_a_subscription_counts_in_its_own_transaction_and_reaches_another_worker(office):
    other = open_ledger(office.ledger.config)
    cached, call = book_of(other.db), request("2025-11-10", customer_id="acme", output_tokens=0)
    with office.ledger.transaction() as txn:
        add_subscription(txn.connection, subscription("pro", "2025-11-01"))
        assert priced(txn, [call])[0].amount_nanos == 5_000_000
    assert cached.value.plans_held("acme") == set()
    other.db.refresh()
    assert cached.value.plans_held("acme") == {"pro"}
    subscribe(office, None, "2025-11-05")
    with other.transaction() as txn:
        assert priced(txn, [call])[0].amount_nanos == 2_000_000
    other.db.close()


def test_a_budget_holds_at_the_plans_rates(proxy):
    write(proxy.ledger.db, add_plan, Plan(id="pro", name="Pro"))
    proxy.api.made("/prices", model="m", side="sell", plan_id="pro", markup_percent="900", effective_from="2020-01-01")
    proxy.api.made("/budgets", key_id=proxy.key_id, limit="0.02", period="total")
    assert proxy.call(prompt=STANDARD_PROMPT, max_tokens=100).status_code == 200
    write(proxy.ledger.db, add_subscription, subscription("pro", "2020-01-01", "default"))
    assert proxy.call(prompt=STANDARD_PROMPT, max_tokens=100).status_code == 402


def test_a_backdated_subscription_is_in_the_review_until_a_rerate_applies_it(office):
    for day in "05", "15":
        office.use(f"2025-11-{day}", 1_000_000)
    subscribe(office, "free", "2025-11-01")
    assert stale(office) == []
    subscribe(office, "pro", "2025-11-10")
    assert stale(office) == [
        "2025-11: 1 request differs from the price book by 3.00 USD in revenue and 0.00 USD in cost. "
        "A backdated subscription changes prices only through a rerate."
    ]
    assert (rerate(office.ledger).amount_change_nanos, stale(office)) == (3 * 10**9, [])
    subscribe(office, None, "2025-11-12")
    assert "by -3.00 USD" in stale(office)[0]
    with office.ledger.db.read() as connection:
        assert list(plan_prices_reach_only_subscribers(office.ledger, connection)) == []
        assert [has_prices(connection, ids) for ids in (["free", None], ["free", "pro"])] == [False, True]


@pytest.mark.parametrize("last", ["subscription", "price"])
def test_past_the_limits_a_quiet_subscriber_is_still_found(office, clock, last):
    office.customer("quiet")
    subscribe(office, "pro", "2025-11-01")
    subscribe(office, "free", "2025-11-01")
    if last == "price":
        subscribe(office, "free", "2025-11-01", "quiet")
    office.use("2025-11-02", 1_000_000, customer_id="quiet")
    office.use("2025-11-15", 1_000_000, times=10)
    if last == "price":
        write(office.ledger.db, add_plan, Plan(id="new", name="New"))
        subscribe(office, "new", "2025-11-01", "quiet")
        office.price("m", side="sell", plan_id="new", input="5")
    else:
        subscribe(office, "pro", "2025-11-01", "quiet")
    assert "At least 1 request differs" in stale(office, Limits(read=5, priced=5, samples=3))[0]


def test_verify_finds_a_plans_price_on_a_request_from_before_the_subscription(office):
    subscribe(office, "pro", "2025-11-01")
    office.use("2025-11-10", 1_000_000)
    office.tamper("subscriptions", f"UPDATE subscriptions SET starts_at_ms = {at('2025-11-11')}")
    with office.ledger.db.read() as connection:
        (difference,) = plan_prices_reach_only_subscribers(office.ledger, connection)
    assert difference.startswith('Price 2 is for the plan "pro", but priced a request of "acme"')


def test_a_new_price_counts_only_the_unpriced_requests_of_the_plans_time(office, api):
    subscribe(office, "pro", "2025-11-10")
    for day in "05", "12", "13":
        office.use(f"2025-11-{day}", 1_000_000, model="new")
    body = {"model": "new", "side": "sell", "plan_id": "pro", "input": "1", "output": "1"}
    assert api.post("/prices?preview=true", json=body).json()["warnings"][0].startswith("2 unpriced requests started")
    assert api.made("/prices", **body, from_first_unpriced=True)["effective_from"] == "2025-11-12T00:00:00.000Z"


@sqlite_only
def test_a_price_is_refused_with_a_customer_too_as_a_cost_or_for_an_unknown_plan(office, api, cli):
    for fields, message in [
        ({"side": "sell", "plan_id": "pro", "customer_id": "acme"}, "for a customer or for a plan, not both"),
        ({"side": "cost", "plan_id": "pro"}, "only a sell price may have one"),
        ({"side": "sell", "plan_id": "Pro"}, 'there is no plan "Pro"'),
    ]:
        answer = api.post("/prices", json={"model": "m", "input": "1"} | fields)
        assert (answer.status_code, message in answer.json()["error"]["message"]) == (400, True)
        file = f"model,input,{','.join(fields)}\nm,1,{','.join(fields.values())}\n"
        said = cli("prices", "import", "-", stdin=file, code=1).err
        assert 'row 2, column "plan_id"' in said and message in said


@sqlite_only
def test_a_download_gains_the_column_with_the_first_plan_price_and_imports_again(ledger, cli):
    Office(ledger)
    write(ledger.db, add_plan, Plan(id="007", name="Pro"))
    assert "Plan" not in cli("prices", "export").out
    cli("prices", "import", "-", stdin="Model,Side,Plan,Markup\nm,sell,007,10\nm,sell,,20\n")
    download = cli("prices", "export").out
    assert list(next(csv.DictReader(io.StringIO(download))))[-2:] == ["Status", "Plan id"]
    assert cli.json("prices", "import", "-", stdin=download)["unchanged"] == 3
    assert [each["markup_percent"] for each in cli.json("prices", "list", "--plan-id", "007")] == ["10"]


@sqlite_only
def test_an_explanation_and_a_withdrawal_name_the_plan(office, api, cli):
    subscribe(office, "pro", "2025-11-10")
    office.price("m", side="sell", input="3")

    def verdicts(*options):
        found = cli.json("prices", "explain", "m", *options)
        return found["plan_id"], [each["why"] for each in found["sell"]["candidates"]]

    on_pro = "pro", ["wins", "price 2 is for the customer's plan"]
    assert verdicts("--customer", "acme") == verdicts("--plan", "pro") == on_pro
    assert verdicts("--customer", "acme", "--at", "2025-11-09") == (None, ["for a plan that is not held then", "wins"])
    office.price("m", side="sell", customer_id="acme", input="4")
    effects = api.post("/prices/4/withdraw?preview=true").json()["effects"]
    assert effects[1].startswith('What applies in its place: price 2 (sale of "m" on plan pro: input 5')
