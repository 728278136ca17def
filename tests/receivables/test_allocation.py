"""The rules of allocation, with no database. Amounts are plain numbers, and so are times."""

import random

from metering.receivables.allocation import Account, lot_status
from metering.receivables.events import Event


def event(kind, nanos=0, **fields):
    return Event(customer_id="acme", kind=kind, amount_nanos=nanos, **fields)


def invoice(number, total, due=30, kind="issue"):
    return event(kind, total, number=number, due_at_ms=due)


def note(number, amount, corrects, kind="issue"):
    return event(kind, -amount, number=number, due_at_ms=0, corrects=corrects)


def pay(id, amount, number=None):
    return event("payment", amount, payment_id=id, number=number)


def refund(id, amount):
    return event("refund", amount, payment_id=id)


def reverse(id, at=0):
    return event("reversal", reverses=id, created_at_ms=at)


def write_off(number):
    return event("write_off", number=number)


def owed(*events):
    """What is due on each invoice, and what is unapplied."""
    account = Account(events)
    due = {ref.id: debt.due_nanos for ref, debt in account.debts.items() if ref.kind == "document"}
    return due, account.unapplied_nanos


def test_a_payment_goes_to_the_invoice_it_names_then_to_the_oldest_due_then_to_the_next_invoice():
    invoices = invoice("A", 100, due=30), invoice("B", 100, due=20), invoice("C", 100, due=40)
    assert owed(*invoices, pay("p", 130, "C")) == ({"A": 100, "B": 70, "C": 0}, 0)
    assert owed(*invoices, pay("p", 320)) == ({"A": 0, "B": 0, "C": 0}, 20)
    assert owed(pay("p", 20), invoice("D", 50)) == ({"D": 30}, 0)


def test_a_negative_document_counts_as_a_payment_and_a_credit_note_names_its_invoice():
    invoices = invoice("A", 100, due=10), invoice("B", 100, due=20)
    assert owed(*invoices, note("N", 30, "B")) == ({"A": 100, "B": 70}, 0)
    assert owed(*invoices, pay("p", 90, "B"), note("N", 30, "B")) == ({"A": 80, "B": 0}, 0)
    assert owed(*invoices, invoice("C", -230)) == ({"A": 0, "B": 0, "C": 0}, 30)


def test_an_invoice_of_nothing_is_paid_and_passes_a_payment_on():
    assert Account([invoice("A", 0)]).invoice("A").standing == "paid"
    assert owed(invoice("A", 0), invoice("B", 10), pay("p", 4, "A")) == ({"A": 0, "B": 6}, 0)


def test_a_reversal_reopens_all_that_the_payment_paid_and_other_money_takes_its_place():
    assert owed(invoice("A", 100), pay("p", 150), invoice("B", 80), reverse("p")) == ({"A": 100, "B": 80}, 0)
    assert owed(invoice("A", 100), pay("p", 100), pay("twice", 100), reverse("p")) == ({"A": 0}, 0)
    chargeback = invoice("B", 100), pay("p", 100), note("N", 30, "B"), invoice("A", 0, due=1), reverse("p")
    assert owed(*chargeback) == ({"A": 0, "B": 70}, 0)


def test_a_refund_from_a_reversed_payment_is_due_at_once_and_takes_its_turn_for_the_next_payment():
    events = [invoice("A", 100, due=30), pay("p", 150), refund("r", 50), reverse("p", at=12)]
    assert owed(*events) == ({"A": 100}, -50)
    assert Account(events).unapplied_due_at_ms == 12
    assert owed(*events, pay("q", 60)) == ({"A": 90}, 0)
    assert owed(*events, pay("q", 60, "A")) == ({"A": 40}, -50)
    assert owed(*events, reverse("r")) == ({"A": 100}, 0)


def test_a_reversed_refund_is_unapplied_again_and_pays_what_is_due():
    assert owed(pay("p", 50), refund("r", 50), invoice("A", 30), reverse("r")) == ({"A": 0}, 20)


def test_money_that_names_a_written_off_invoice_undoes_the_write_off_as_far_as_it_reaches():
    account = Account([invoice("A", 100), pay("p", 10)])
    steps = [write_off("A"), pay("q", 30, "A"), note("N", 20, "A"), reverse("q"), pay("r", 5), pay("s", 80, "A")]
    assert [sum(change.written_off_nanos for change in account.apply(step)) for step in steps] == [
        90,
        -30,
        -20,
        30,
        0,
        -70,
    ]
    assert (account.invoice("A").standing, account.unapplied_nanos) == ("paid", 15)


def test_a_lot_is_written_off_while_any_of_its_invoice_is_and_paid_only_when_nothing_is_due():
    account = Account()
    steps = [
        invoice("A", 100),
        pay("p", 99),
        pay("q", 1),
        reverse("q"),
        write_off("A"),
        reverse("p"),
        pay("r", 100, "A"),
    ]
    statuses = [lot_status(account.apply(step)[0].after) for step in steps]
    assert statuses == ["unpaid", "unpaid", "paid", "unpaid", "written_off", "written_off", "paid"]


def test_the_payment_that_makes_an_invoice_tracked_comes_before_unapplied_money():
    tracked = pay("early", 500), invoice("A", 100, kind="tracking"), note("N", 10, "A", "tracking"), pay("p", 90, "A")
    assert owed(*tracked) == ({"A": 0}, 500)
    assert [each.source.id for each in Account(tracked).allocations] == ["N", "p"]


def test_a_handover_takes_the_credit_notes_along_and_frees_what_other_documents_paid():
    events = [invoice("A", -20), invoice("B", 100), note("N", 10, "B")]
    assert not Account(events).involves_money("B")
    assert owed(*events, event("handover", number="B")) == ({"A": 0}, 20)
    assert owed(*events, event("handover", number="A")) == ({"B": 90}, 0)
    for money in pay("p", 1), write_off("B"):
        assert all(map(Account([*events, money]).involves_money, "AB"))
    assert not Account([*events, pay("p", 1), reverse("p")]).involves_money("B")


def test_no_sequence_of_events_makes_or_loses_money():
    for seed in range(60):
        dice, account, owes, standing = random.Random(seed), Account(), 0, {}
        for id in map(str, range(40)):
            numbers, amount = [ref.id for ref in account.debts if ref.kind == "document"], dice.randint(1, 100)
            choices = [(invoice(id, amount - 20, dice.randrange(50)), amount - 20), (pay(id, amount), -amount)]
            if numbers and (number := dice.choice(numbers)) and account.invoice(number).total_nanos >= 0:
                choices += [(pay(id, amount, number), -amount), (note(id, amount, number), -amount)]
                choices += [(write_off(number), 0)]
            if numbers and not account.involves_money(number):
                choices.append((event("handover", number=number), -account.total_with_credit_notes(number)))
            if (most := account.unapplied_nanos) > 0:
                choices.append((refund(id, min(amount, most)), min(amount, most)))
            if standing:
                choices.append((reverse(undone := dice.choice(sorted(standing))), -standing[undone]))
            step, change = dice.choice(choices)
            standing.pop(step.reverses, None)
            standing |= {id: change} if step.payment_id else {}
            owes += change - sum(each.written_off_nanos for each in account.apply(step))
            due = sum(debt.due_nanos for ref, debt in account.debts.items() if ref.kind == "document")
            assert due - account.unapplied_nanos == owes, seed
            assert not (account.unspent and account.oldest_due()), seed
