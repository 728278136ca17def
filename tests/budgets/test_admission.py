from fractions import Fraction

from msgspec.structs import replace

from metering.accounts.customers import CustomerChange, update_customer
from metering.budgets.hold_requests import Quote
from metering.ledger.holds import release_worker
from tests.support.changes import write
from tests.support.limits import Spender, at_once, differences, nanos, open_holds


def statuses(decisions):
    return [decision.refusal.status if decision.refusal else 200 for decision in decisions]


def extension(claim, tokens):
    return replace(claim, extends=True, wanted_tokens=tokens)


def test_racing_batches_hold_no_more_than_the_limit(ledger):
    acme = Spender(ledger)
    budget, keys = acme.budget("0.03", customer_id="acme"), [acme.new_key() for _ in range(4)]
    batches = at_once(12, lambda number: acme.decide(*[acme.claim(key=keys[number % 4]) for _ in range(3)]))
    assert sum(statuses(batch).count(200) for batch in batches) == 10
    assert acme.standing(budget).held_nanos == nanos("0.03")


def test_a_refusal_names_the_tightest_limit_what_is_left_and_what_would_fit(ledger, clock):
    clock("2026-11-18T12:00:00Z")
    acme = Spender(ledger)
    acme.budget("1")
    acme.budget("0", hard=False)
    acme.budget("0.01", "week", customer_id="acme", id="team", name="Search")
    acme.spend("0.004")
    admitted, refused = acme.decide(acme.claim(), acme.claim(400, answers=2))
    assert refused.refusal.message == (
        'The weekly budget team ("Search") of the customer "acme" has 0.003000000 USD left of 0.010000000, '
        "after 0.003000000 held for open requests. It resets at 2026-11-23T00:00:00.000Z. "
        "This request needs 0.006000000. It would fit with max_tokens 50 or less."
    )
    assert (admitted.tokens, refused.blocked_by_holds) == (100, True)
    assert statuses(acme.decide(acme.claim(102, answers=2), acme.claim(100, answers=2))) == [402, 200]


def test_the_entry_takes_the_place_of_its_hold(ledger):
    acme = Spender(ledger, prepaid=True)
    acme.credit("1")
    budget, claim = acme.budget("1"), acme.claim()
    acme.decide(claim)
    assert acme.balance().available_nanos == acme.standing(budget).remaining_nanos == nanos("0.997")
    acme.spend("0.001", request_id=claim.request.id)
    assert acme.balance().available_nanos == acme.standing(budget).remaining_nanos == nanos("0.999")
    assert open_holds(ledger) == []


def test_a_stream_holds_what_is_left_and_gets_more_when_there_is_more(ledger):
    acme = Spender(ledger)
    acme.budget("0.01")
    other, stream = acme.claim(), acme.claim(4096, min_tokens=1)
    assert [decision.tokens for decision in acme.decide(other, stream)] == [100, 500]
    (short,) = acme.decide(extension(stream, 600))
    assert (short.tokens, short.blocked_by_holds) == (500, True)
    acme.spend("0.001", request_id=other.request.id)
    whole, last = acme.decide(extension(stream, 600)) + acme.decide(extension(stream, 9000))
    assert (whole.tokens, whole.refusal, last.tokens, last.blocked_by_holds) == (600, None, 700, False)


def test_an_extension_that_races_with_the_entry_brings_no_hold_back(ledger):
    acme = Spender(ledger)
    acme.budget("100")
    claims = [acme.claim() for _ in range(8)]
    acme.decide(*claims)

    def race(number):
        if number % 2:
            return acme.spend("0.003", request_id=claims[number // 2].request.id)
        return acme.decide(*[extension(claim, 200 + number) for claim in reversed(claims)])

    at_once(16, race)
    assert statuses(acme.decide(extension(claims[0], 900))) == [402]
    assert open_holds(ledger) == differences(ledger) == []


def test_a_hold_counts_in_the_period_in_which_its_request_started(ledger, clock):
    clock("2026-11-18T12:00:00Z")
    acme = Spender(ledger)
    acme.budget("0.003", "day")
    late, early = "2026-11-18T23:59:59.999Z", "2026-11-19T00:00:00Z"
    assert [statuses(acme.decide(acme.claim(at=at))) for at in (late, late, early, early)] == [[200], [402]] * 2


def test_a_free_model_passes_an_overspent_budget_and_an_unpriced_one_does_not(ledger):
    acme = Spender(ledger)
    acme.budget("1")
    acme.spend("2")
    free, unpriced = acme.claim(quote=Quote(0, Fraction(0))), acme.claim(quote=None)
    assert statuses(acme.decide(free, unpriced, acme.claim())) == [200, 403, 402]


def test_a_balance_limits_a_customer_only_while_it_is_prepaid(ledger):
    acme = Spender(ledger)
    acme.credit("0.004")
    acme.spend("0.002")
    for prepaid, status in (True, 402), (False, 200):
        write(ledger.db, update_customer, "acme", CustomerChange(prepaid=prepaid))
        assert statuses(acme.decide(acme.claim())) == [status]


def test_a_retired_worker_gives_back_its_slots_and_no_others(ledger):
    acme = Spender(ledger, max_concurrent=2)
    asked = [statuses(acme.decide(acme.claim(spends=False), worker_id=name)) for name in ("dead", "live", "live")]
    assert asked == [[200], [200], [429]]
    with ledger.transaction() as txn:
        release_worker(txn, "dead")
    assert [hold.worker_id for hold in open_holds(ledger)] == ["live"]


def test_no_sixty_seconds_have_more_requests_than_the_rate_allows(ledger, clock):
    acme = Spender(ledger, requests_per_minute=3)

    def ask(time, count):
        clock(f"2026-11-18T12:{time}Z")
        return acme.decide(*[acme.claim(spends=False) for _ in range(count)])

    assert statuses(ask("00:30", 2) + ask("00:50", 2)) == [200, 200, 200, 429]
    assert 15 <= ask("01:10", 1)[0].refusal.retry_after_s <= 25
    assert statuses(ask("01:40", 3)) == [200, 200, 429]
    assert open_holds(ledger) == []
