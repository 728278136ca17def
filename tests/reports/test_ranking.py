from msgspec.structs import replace

from metering.ledger.entries import correction
from metering.ledger.rollups.figures import Figures
from metering.reports.filters import Filters
from metering.reports.ranking import Ranking
from metering.reports.usage import usage_report
from tests.support.entries import book


def test_a_ranking_has_the_rows_of_the_report_with_the_largest_amount_first(ledger):
    *_, moved = book(
        ledger,
        *({"key_id": f"key_{n:03}", "amount": str(n % 7 + 1)} for n in range(210)),
        {"key_id": "key_large", "amount_nanos": 2**65},
        {"key_id": "key_unpriced", "amount": None},
        {"key_id": None, "amount": "3"},
        {"key_id": "key_negative", "amount_nanos": -100 * 10**9},
        {"key_id": "key_reversed"},
    )
    with ledger.transaction() as txn:
        txn.post(correction(moved, replace(moved, key_id="key_000"), "Another key's", 0))
    report = usage_report(ledger, Filters(), ["key_id"])
    rows = sorted((row for row in report.rows if row.figures != Figures()), key=lambda row: -row.figures.amount_nanos)

    ranking = Ranking(ledger, Filters(), "key_id", first=2)
    assert (len(report.rows), len(ranking), ranking.total) == (215, 214, report.total)
    assert [row.group for row in ranking.prominent[:3]] == [("key_large",), ("key_negative",), ("key_006",)]
    assert ranking[100:160] == rows[100:160]
    assert Ranking(ledger, Filters(), "key_id")[:] == rows
