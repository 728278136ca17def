"""The posting rules, with no database."""

from itertools import product
from typing import get_args

from metering.core.config import AccountCodes
from metering.credits.standing import Loss
from metering.integrations.accounting_journal import rules
from metering.integrations.accounting_journal.transactions import Account, reference_of

CENT = 10**7


def document(**cents):
    figures = {f"{name}_nanos": value * CENT for name, value in cents.items() if isinstance(value, int)}
    others = {name: value for name, value in cents.items() if not isinstance(value, int)}
    return rules.Document(number="N", customer_id="acme", period="2025-11", issued_at_ms=150, **figures, **others)


def cents(transaction):
    return {posting.account: posting.nanos // CENT for posting in transaction.postings}


def test_every_account_can_have_a_code():
    assert get_args(Account) == AccountCodes.__struct_fields__


def test_an_invoice_is_dated_at_its_months_end_and_a_note_is_its_reverse():
    figures = {"subtotal": 130, "fee": 100, "credit_applied": 30, "grants_applied": 10, "tax": 19, "total": 119}
    invoice = rules.of_document(document(**figures), 0, 100)
    note = rules.of_document(document(kind="credit_note", **{name: -each for name, each in figures.items()}), 100, 200)
    assert cents(invoice) == {
        "receivable": 119,
        "customer_credit": 20,
        "promotions": 10,
        "usage_revenue": -30,
        "fee_revenue": -100,
        "tax_payable": -19,
    }
    assert cents(note) == {account: -amount for account, amount in cents(invoice).items()}
    assert (invoice.at_ms, note.at_ms) == (99, 150)


def test_a_credit_invoice_and_its_note_are_no_revenue():
    sold = document(kind="credit_purchase", credit_id="year", subtotal=500, tax=95, total=595)
    lowered = document(kind="credit_note", credit_id="year", subtotal=-100, tax=-19, total=-119)
    assert cents(rules.of_document(sold, 100, 200)) == {"receivable": 595, "customer_credit": -500, "tax_payable": -95}
    note = rules.of_document(lowered, 200, 300)
    assert (cents(note), note.at_ms) == ({"customer_credit": 100, "tax_payable": 19, "receivable": -119}, 200)


def test_a_lots_write_off_that_is_undone_changes_sides_under_a_reference_of_its_own():
    lost = rules.of_loss(Loss("acme", "year", "written_off", 1, 380 * CENT), "2025-11", "USD")
    undone = rules.of_loss(Loss("acme", "year", "written_off", 2, -380 * CENT), "2025-12", "USD")
    assert cents(lost) == {"customer_credit": 380, "bad_debt": -380}
    assert cents(undone) == {"bad_debt": 380, "customer_credit": -380}
    assert lost.reference != undone.reference


def test_a_cost_is_rounded_to_the_currencys_unit_and_says_what_became_known():
    cost = rules.of_provider_cost(rules.ProviderCost("2025-11", None, -150 * CENT, -1), 100, "JPY")
    assert cents(cost) == {"provider_payable": 200, "provider_cost": -200}
    assert cost.memo == "Cost of usage with no upstream in 2025-11, with 1 earlier request whose cost was unknown"


def test_different_names_give_different_references():
    pairs = list(product(["a", "a:", ":a", "a%3A", "a)", "a a"], repeat=2))
    assert len({reference_of("credit-purchase", *pair) for pair in pairs}) == len(pairs)
