import pytest
import sqlalchemy as sa

from metering.core.errors import Conflict, Invalid
from metering.credits.balances import roll_forward
from metering.credits.billed import Billed, book_billed
from metering.credits.tables import credits
from metering.credits.views import roll_view
from tests.support.limits import Spender, at_once, differences, nanos


@pytest.fixture
def acme(ledger, clock):
    clock("2026-12-10T12:00:00Z")
    return Spender(ledger, prepaid=True)


def test_a_credit_is_added_once_however_often_it_is_sent(acme):
    results = at_once(6, lambda _: acme.credit("10", id="pay-1", booked_at="2026-11-05"))
    assert sum(not outcome.is_replay for outcome in results) == 1
    acme.close_until("2026-12-01")
    again = acme.credit("10.00", id="pay-1", booked_at="2026-11-05")
    assert (again.result, again.is_replay) == (results[0].result, True)
    with pytest.raises(Conflict, match="other content"):
        acme.credit("11", id="pay-1")
    assert acme.balance().available_nanos == nanos("10")


def test_credit_cannot_be_changed_or_booked_where_it_does_not_belong(acme):
    acme.credit("10")
    acme.close_until("2026-12-01")
    with pytest.raises(Conflict, match="2026-11 is closed"):
        acme.credit("1", booked_at="2026-11-30")
    with pytest.raises(Invalid, match="future"):
        acme.credit("1", booked_at="2026-12-11")
    with pytest.raises(Invalid, match="above zero"):
        acme.credit("0")
    with pytest.raises(sa.exc.IntegrityError, match="append-only"), acme.ledger.db.write() as connection:
        connection.execute(credits.delete())


def test_the_roll_forward_carries_each_month_into_the_next(acme):
    acme.credit("100", booked_at="2026-09-03")
    acme.credit("5", "grant", booked_at="2026-09-04")
    acme.spend("30", "2026-09-30T23:59:59Z")
    acme.credit("20", "refund", booked_at="2026-11-01")
    acme.spend("60", "2026-11-20")
    with acme.ledger.transaction() as txn:
        book_billed(txn, [Billed(id="invoice:1", customer_id="acme", amount_nanos=nanos("5"), reason="The overdraft")])
    views = [roll_view(roll) for roll in roll_forward(acme.ledger, "acme")]
    figures = ("opening", "bought", "granted", "used", "refunded", "billed", "closing")
    assert {view.period: [float(getattr(view, name)) for name in figures] for view in views} == {
        "2026-09": [0, 100, 5, 30, 0, 0, 75],
        "2026-10": [75, 0, 0, 0, 0, 0, 75],
        "2026-11": [75, 0, 0, 60, 20, 0, -5],
        "2026-12": [-5, 0, 0, 0, 0, 5, 0],
    }
    assert acme.balance().available_nanos == 0
    assert differences(acme.ledger) == []


def test_only_bought_credit_that_is_neither_spent_nor_held_is_refunded(acme):
    acme.credit("10")
    acme.credit("5", "grant")
    acme.spend("3")
    assert acme.balance().refundable_nanos == nanos("10")
    acme.spend("4")
    acme.decide(acme.claim())
    with pytest.raises(Conflict, match=r"At most 7\.997000000 USD"):
        acme.credit("8", "refund")

    def refund(_):
        try:
            return not acme.credit("3", "refund").is_replay
        except Conflict:
            return False

    assert sum(at_once(5, refund)) == 2


def test_a_later_grant_does_not_make_spent_money_refundable(acme):
    acme.credit("10", booked_at="2026-11-02")
    acme.spend("9", "2026-11-03")
    acme.credit("50", "grant")
    assert acme.balance().refundable_nanos == nanos("1")


def test_a_refund_cannot_be_booked_in_a_month_before_its_purchase(acme):
    acme.credit("10")
    with pytest.raises(Conflict, match=r"At most 0\.0"):
        acme.credit("1", "refund", booked_at="2026-11-02")
