import pytest
from msgspec.structs import replace

from metering.ledger.entry_pricing import priced
from metering.ledger.rerate import rerate
from metering.verify.rates import figures_follow_from_rates
from tests.support.pricing import RATES, add, request, settle


def differences(ledger):
    with ledger.db.read() as connection:
        return list(figures_follow_from_rates(ledger, connection))


def test_honest_entries_and_their_corrections_agree_with_their_rates(ledger):
    add(ledger, **RATES, request="0.0000000005")
    add(ledger, "*", side="sell", markup_percent="12.5")
    reported = request(model="other", reported_cost="0.0100000015")
    settle(ledger, request(details={"output_audio_tokens": 7}), reported, request(model="x"), request(status=500))
    add(ledger, "*", side="sell", markup_percent="33.3")
    assert rerate(ledger).entries == 2
    assert differences(ledger) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"amount_nanos": 3_000_001}, "Entry 1 has the amount 0.003000001, but its rates give 0.003000000."),
        ({"cost_nanos": None}, "Entry 1 has the cost none, but its rates give 0.003000000."),
        ({"sell_rates_id": None}, "Entry 1 has the amount 0.003000000, but its rates give none."),
        ({"cost_rates_id": 9}, "Entry 1 points to rates 9 for its cost, which do not exist."),
        ({"flags": "unpriced"}, "Entry 1 must be flagged unpriced if it has no amount, and only then."),
    ],
)
def test_a_figure_that_does_not_follow_from_its_rates_is_found(ledger, change, message):
    add(ledger, **RATES)
    with ledger.transaction() as txn:
        txn.post([replace(priced(txn, [request()])[0], **change)])
    assert differences(ledger) == [message]
