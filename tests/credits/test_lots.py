"""Which lot pays, and what expires."""

from decimal import Decimal

import pytest

from metering.billing.closing import close_period
from metering.billing.issuing import draft_invoice
from metering.core.errors import Conflict, Invalid, NotFound
from metering.core.times import month_bounds
from metering.credits.balances import roll_forward
from metering.credits.views import roll_view
from metering.ledger.rerate import rerate
from metering.operations.credits import NewCredit, add_credit, void_credit
from metering.operations.invoices import NewCreditNote, create_credit_note
from tests.support.billing import Office, figures
from tests.support.changes import ACTOR, run
from tests.support.databases import sqlite_only


@pytest.fixture
def office(ledger, clock):
    clock("2025-12-03T09:00:00Z")
    office = Office(ledger)
    yield office
    assert office.differences() == []


def trial(office, amount="10", expires_at="2025-11-16"):
    office.credit("2025-11-01", amount, "grant", expires_at=expires_at)


@pytest.mark.parametrize("granted_first", [True, False])
def test_a_lot_pays_only_for_what_started_before_it_expired(office, granted_first):
    steps = [lambda: trial(office), lambda: (office.spend("2025-11-10", "4"), office.spend("2025-11-20", "9"))]
    for step in steps if granted_first else steps[::-1]:
        step()
    assert office.balance("available", "expired") == (-9, 6)
    assert figures(office.invoice("2025-11")) == ("13.00", "4.00", "0.00", "9.00")
    assert (office.balance("available", "expired"), office.remaining()) == ((0, 6), [0])
    november = roll_view(roll_forward(office.ledger, "acme")[0])
    assert [Decimal(each) for each in (november.granted, november.used, november.expired, november.closing)] == [
        10,
        13,
        6,
        -9,
    ]


@sqlite_only
def test_an_expiry_is_exact_to_the_millisecond_and_leaves_no_fraction_behind(office):
    trial(office, expires_at="2025-11-16T10:07:30Z")
    office.spend("2025-11-16T10:07:29.999Z", "4.004")
    assert office.balance("available", "expired") == (0, Decimal("5.996"))
    office.spend("2025-11-16T10:07:30Z", "9")
    assert figures(office.invoice("2025-11"))[:2] == ("13.00", "4.00")
    assert office.balance("available", "expired") == (0, 6)


@sqlite_only
def test_grants_pay_before_purchases_and_first_the_lot_that_expires_first(office):
    for kind, expires_at in [("purchase", None), ("purchase", "2026-03-01"), ("grant", None), ("grant", "2026-06-01")]:
        office.credit("2025-12-01", "10", kind, expires_at=expires_at)
    left = []
    for _ in range(3):
        office.spend("2025-12-02", "12")
        left.append(office.remaining())
    assert left == [[10, 10, 8, 0], [10, 6, 0, 0], [4, 0, 0, 0]]


@sqlite_only
def test_a_later_grant_does_not_take_over_from_a_purchase_that_has_expired(office):
    office.credit("2025-11-01", "10", expires_at="2025-11-16")
    office.spend("2025-11-10", "4")
    office.credit("2025-11-20", "10", "grant")
    assert office.invoice("2025-11").grants_applied_nanos == 0
    assert office.balance("available", "expired") == (10, 6)


@sqlite_only
def test_the_allowance_covers_the_earliest_usage_and_a_minimum_falls_at_the_months_end(office):
    office.plan(included="5", minimum="20")
    office.subscribe("2025-11-01")
    trial(office)
    office.spend("2025-11-10", "7")
    office.spend("2025-11-20", "9")
    assert figures(office.invoice("2025-11")) == ("20.00", "2.00", "0.00", "18.00")

    office.credit("2025-12-01", "50", "grant", expires_at="2026-01-01")
    assert figures(draft_invoice(office.ledger, "acme")) == ("20.00", "20.00", "0.00", "0.00")


@sqlite_only
def test_late_usage_draws_on_an_expired_lot_only_until_its_month_is_closed(office, clock):
    trial(office)
    office.spend("2025-11-10", "1")
    assert office.balance("expired") == (9,)
    close_period(office.ledger, "2025-11")
    office.spend("2025-11-11", "2")
    assert office.balance("available", "expired") == (-2, 9)
    office.invoice("2025-11")
    clock("2026-01-02")
    assert figures(office.invoice("2025-12")) == ("2.00", "0.00", "0.00", "2.00")


@sqlite_only
def test_what_is_given_back_returns_to_the_lots_last_drawn_on_and_expires_with_them(office, clock):
    trial(office)
    office.credit("2025-11-01", "20")
    office.spend("2025-11-10", "8")
    office.spend("2025-11-20", "3")
    office.note(office.invoice("2025-11"), "4")
    assert (office.balance("available", "expired"), office.remaining()) == ((20, 3), [0, 20])

    office.price("m", effective_from="2025-11-01", input="1", output="10")
    rerate(office.ledger, *month_bounds("2025-11", office.ledger.zone))
    assert office.balance("available", "expired", "refundable") == (20, Decimal("8.5"), 20)
    clock("2026-01-02")
    assert figures(office.invoice("2025-12")) == ("-5.50", "-5.50", "0.00", "0.00")
    assert office.balance("available", "expired") == (20, Decimal("8.5"))


@sqlite_only
def test_a_reduction_undoes_what_money_paid_last_before_it_returns_to_a_lot(office):
    trial(office)
    office.spend("2025-11-10", "4")
    office.spend("2025-11-18", "2")
    office.adjust("2025-11-20", "-3")
    assert figures(office.invoice("2025-11")) == ("3.00", "3.00", "0.00", "0.00")
    assert office.balance("available", "expired") == (0, 7)


@sqlite_only
def test_a_purchase_that_has_expired_is_not_refunded(office):
    office.credit("2025-11-01", "10", expires_at="2025-11-16")
    office.credit("2025-12-01", "3")
    with pytest.raises(Conflict, match=r"At most 3\.0"):
        office.credit(None, "4", "refund")
    office.credit(None, "2", "refund")
    assert (office.balance("available", "expired"), office.remaining()) == ((1, 10), [0, 1])


@sqlite_only
def test_voiding_expires_what_is_left_of_a_grant_and_moves_no_earlier_usage(office):
    office.credit("2025-12-01", "10", "grant", id="soon", expires_at="2026-01-01")
    office.credit("2025-12-01", "10", "grant", id="open")
    office.credit("2025-12-01", "10", id="bought")
    office.spend("2025-12-02", "12")
    for _ in range(2):
        voided = run(office.ledger, void_credit, "acme", "open").result
        assert (voided.status, office.balance("available", "expired")) == ("voided", (10, 8))
    for credit_id, error in ("bought", Conflict), ("unknown", NotFound):
        with pytest.raises(error, match=credit_id):
            run(office.ledger, void_credit, "acme", credit_id)


@sqlite_only
def test_an_expiry_must_follow_the_booking_and_lie_in_an_open_month(office):
    office.credit("2025-11-01", "1", id="one", expires_at="2026-01-01")
    close_period(office.ledger, "2025-11")
    for kind, fields, error, words in [
        ("grant", {"expires_at": "2025-11-30"}, Conflict, "2025-11 is closed"),
        ("grant", {"expires_at": "2025-12-03"}, Invalid, "start of that day"),
        ("refund", {"expires_at": "2026-01-01"}, Invalid, "purchase or a grant"),
        ("purchase", {"id": "one", "expires_at": "2026-02-01"}, Conflict, "other content"),
    ]:
        with pytest.raises(error, match=words):
            office.credit(None, "1", kind, **fields)


@sqlite_only
def test_a_later_grant_still_pays_before_the_purchases_that_have_not_expired(office):
    office.credit("2025-11-01", "10", expires_at="2025-11-10")
    office.credit("2025-11-01", "10")
    office.credit("2025-11-15", "10", "grant", expires_at="2025-11-25")
    office.spend("2025-11-20", "10")
    assert (office.balance("available", "expired"), office.remaining()) == ((10, 10), [0, 10, 0])


@sqlite_only
def test_a_later_grant_does_not_take_over_from_one_that_was_voided(office, clock):
    office.credit("2025-12-01", "10", "grant", id="open")
    office.spend("2025-12-02", "10")
    run(office.ledger, void_credit, "acme", "open")
    clock("2025-12-04")
    office.credit(None, "10", "grant", expires_at="2026-06-01")
    assert office.balance("available", "expired") == (10, 0)


@sqlite_only
def test_a_refund_does_not_take_from_a_purchase_that_came_after_it(office):
    office.credit("2025-11-01", "100")
    office.credit("2025-11-05", "100", "refund")
    office.credit("2025-11-08", "100", expires_at="2025-11-12")
    assert office.balance("available", "expired", "refundable") == (0, 100, 0)


@sqlite_only
def test_a_refund_moves_no_usage_to_the_lot_of_a_credit_invoice(office):
    office.credit("2025-12-01", "10", expires_at="2026-01-01")
    office.credit("2025-12-01", "10")
    office.sell("10", expires_at="2026-06-01", credit_on="issue")
    office.spend("2025-12-02", "10")
    office.credit(None, "10", "refund")
    assert (office.balance("refundable"), office.remaining()) == ((0,), [0, 0, 10])


@sqlite_only
def test_a_correction_of_what_money_paid_is_not_lost_in_a_grant_that_has_expired(office, clock):
    office.spend("2025-10-10", "10")
    office.invoice("2025-10")
    trial(office)
    office.spend("2025-11-10", "10")
    office.invoice("2025-11")
    office.price("m", effective_from="2025-10-01", input="1", output="10")
    rerate(office.ledger, *month_bounds("2025-10", office.ledger.zone))
    assert office.balance("available", "expired") == (5, 0)
    clock("2026-01-02")
    assert figures(office.invoice("2025-12")) == ("-5.00", "0.00", "0.00", "-5.00")


@sqlite_only
def test_a_refund_of_credit_that_usage_then_took_is_billed_once(office, clock):
    office.credit("2025-11-01", "10")
    office.credit("2025-12-01", "10", "refund")
    office.spend("2025-11-10", "5")
    office.credit("2025-12-01", "10", "grant", expires_at="2025-12-16")
    office.spend("2025-12-02", "10")
    clock("2026-01-02")
    office.invoice("2025-11")
    assert figures(office.invoice("2025-12")) == ("10.00", "5.00", "0.00", "5.00")
    assert office.balance("available", "expired") == (0, 0)


@sqlite_only
def test_a_refund_of_what_a_reduction_returned_leaves_the_lot_of_a_credit_invoice_alone(office):
    office.credit("2025-11-01", "10")
    office.spend("2025-11-10", "10")
    office.sell("10", credit_on="issue")
    office.adjust("2025-12-02", "-4")
    office.credit(None, "4", "refund")
    assert (office.balance("refundable"), office.remaining()) == ((0,), [0, 10])


@sqlite_only
def test_what_a_note_and_a_reduction_both_give_back_revives_no_expired_grant(office):
    office.credit("2025-10-01", "10", "grant", expires_at="2025-10-16")
    office.spend("2025-10-10", "10")
    october = office.invoice("2025-10")
    office.adjust("2025-11-10", "-4")
    office.credit(None, "20", "grant")
    office.note(october, "10")
    assert office.remaining() == [0, 20]


@sqlite_only
def test_a_refund_of_what_a_reduction_returned_leaves_an_expired_purchase_alone(office):
    office.credit("2025-11-01", "10")
    office.spend("2025-11-10", "10")
    office.credit("2025-12-01", "10", expires_at="2025-12-02")
    office.adjust("2025-12-03", "-4")
    office.credit(None, "4", "refund")
    assert office.balance("available", "expired") == (0, 10)


@sqlite_only
def test_a_notes_credit_that_no_lot_paid_is_spent_once_and_does_not_expire(office, clock):
    office.spend("2025-09-10", "10")
    september = office.invoice("2025-09")
    office.adjust("2025-10-10", "-10")
    office.plan(fee="10")
    office.subscribe("2025-10-01")
    office.subscribe("2025-11-01", None)
    office.invoice("2025-10")
    office.credit("2025-12-01", "5", expires_at="2025-12-02")
    assert figures(office.note(september, "10"))[:2] == ("-10.00", "-10.00")
    office.spend("2025-12-03", "12")
    clock("2026-01-02")
    assert figures(office.invoice("2025-12")) == ("12.00", "10.00", "0.00", "2.00")
    assert office.balance("available", "expired") == (0, 5)


@sqlite_only
def test_the_lots_follow_an_invoice_that_netted_a_correction_with_what_a_grant_paid(office, clock):
    office.plan()
    office.subscribe("2025-11-01")
    office.credit("2025-11-01", "10")
    office.spend("2025-11-10", "10")
    office.invoice("2025-11")
    office.price("m", effective_from="2025-11-01", input="1", output="10")
    rerate(office.ledger, *month_bounds("2025-11", office.ledger.zone))
    office.credit("2025-12-01", "10", "grant")
    office.adjust("2025-12-02", "8")
    clock("2026-01-02")
    assert office.invoice("2025-12").grants_applied_nanos == 3 * 10**9
    assert (office.balance("refundable"), office.remaining()) == ((0,), [0, 7])


@sqlite_only
def test_what_an_invoice_gives_back_as_bought_credit_does_not_swell_a_grant(office):
    office.credit("2025-10-01", "10", "grant")
    office.spend("2025-10-10", "10")
    october = office.invoice("2025-10")
    office.adjust("2025-11-10", "-4")
    office.note(october, "10")
    assert office.invoice("2025-11").grants_applied_nanos == 0
    assert (office.balance("available"), office.remaining()) == ((14,), [10])


@sqlite_only
def test_a_preview_says_how_much_of_a_grant_earlier_usage_takes_at_once(office):
    office.spend("2025-11-20", "500")
    office.spend("2025-12-02", "30")
    effects = add_credit.preview(office.ledger, ACTOR, "acme", NewCredit(kind="grant", amount="100")).effects
    assert "30.00 USD of it goes at once to earlier usage that is not invoiced, and cannot be voided." in effects


@sqlite_only
def test_a_credit_note_warns_of_what_returns_to_a_lot_that_has_expired(office):
    trial(office)
    office.spend("2025-11-10", "4")
    (warning,) = run(
        office.ledger, create_credit_note, office.invoice("2025-11").number, NewCreditNote("3", "x")
    ).warnings
    assert warning.startswith("USD 3.00 returns to credit that has expired")
