"""Which of two prices wins where both apply, held against the ranking that prices requests."""

from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from metering.pricing.overlaps import blocking, partial_overlaps
from metering.pricing.price_selection import Selection
from metering.pricing.status import status_of, superseded_prices
from tests.support.pricing import at, book, price, schedule, subject

NOW = "2026-11-15"
DATED = "m-2026-01-01"

scopes = st.fixed_dictionaries(
    {
        "model": st.sampled_from(["m", "m", DATED, "*", "other"]),
        "customer_id": st.sampled_from([None, None, "acme", "globex"]),
        "plan_id": st.sampled_from([None, None, "pro", "free"]),
        "upstream": st.sampled_from([None, None, "u"]),
        "service_tier": st.sampled_from([None, None, "batch", "Batch"]),
        "region": st.sampled_from([None, None, "eu"]),
        "above_input_tokens": st.sampled_from([None, None, 10, 20]),
    }
).map(lambda scope: scope | {"plan_id": None} if scope["customer_id"] else scope)
starts = st.sampled_from(["2026-01-01", "2026-02-01"])


def winners(both):
    """The ids of those that win a request to which both of the book's prices apply."""
    found = set()
    for model, customer, size in product([DATED, "other"], ["acme", "globex", "initech"], [15, 25]):
        prices = Selection(both, "USD", subject(model, customer=customer, tier="batch", region="eu", when=NOW))
        if sum(not prices.obstacle(each, size) for each in prices.candidates) == 2:
            found.add(prices.winner("sell", size).id)
    return found


@settings(max_examples=400)
@given(scopes, scopes, st.sets(st.sampled_from(["model", "customer_id", "upstream", "region"])), starts, starts)
def test_an_overlap_names_the_price_that_really_wins(old_scope, new_scope, shared, old_start, new_start):
    new_scope |= {name: old_scope[name] for name in shared | ({"plan_id"} if "customer_id" in shared else set())}
    old = price(side="sell", input="1", effective_from=old_start, **old_scope)
    new = replace(price(side="sell", input="2", effective_from=new_start, **new_scope), id=2)
    before = book(old, schedules={"acme": schedule({"2026-01-01": "pro"}), "initech": schedule({"2026-01-01": "free"})})
    found = [*blocking(before, (), new), *partial_overlaps(before, [new], at(NOW))]
    really = winners(before.changed_by([new]))
    assert all(really == {2 if each.new_wins else 1} for each in found)
    if really == {1} and (old.model, old.customer_id, old.plan_id) == (new.model, new.customer_id, new.plan_id):
        assert found


@given(st.lists(st.tuples(starts, st.sampled_from([None, "2026-03-01", "2027-01-01"])), min_size=1, max_size=5))
def test_of_prices_with_one_scope_only_the_winner_is_in_force(dates):
    prices = book(*(price(input="1", effective_from=start, withdrawn=end) for start, end in dates))
    superseded, winner = (
        superseded_prices(prices.prices, at(NOW)),
        Selection(prices, "USD", subject()).winner("cost", 1),
    )
    in_force = [each for each in prices.prices if status_of(each, superseded.get(each.id), at(NOW)) == "in_force"]
    assert in_force == ([winner] if winner else [])
    assert all(number == winner.id for number in superseded.values())


def test_a_price_with_only_units_is_superseded_once_each_of_them_is_taken():
    prices = [price(units={"pages": "1", "images": "1"}), price(input="1"), price(units={"pages": "2"})]
    assert superseded_prices(book(*prices).prices, at(NOW)) == {}
    assert superseded_prices(book(*prices, price(input="2", units={"images": "2"})).prices, at(NOW)) == {1: 3, 2: 4}


def test_a_scheduled_price_supersedes_only_another_of_the_same_start():
    later = {"effective_from": "2027-01-01"}
    assert superseded_prices(book(price(input="1"), *[price(input="2", **later)] * 2).prices, at(NOW)) == {2: 3}
