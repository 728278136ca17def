"""A charge is taken back once, from the invoice that billed it, at its rate, and as money only if money was billed."""

import random
import re
from collections import Counter
from decimal import Decimal

import pytest

from metering.accounts.customers import CustomerChange, update_customer
from metering.billing.closing import close_period
from metering.billing.issuing import issue_invoices
from metering.billing.omissions import credited_twice
from metering.billing.remainders import remainder_of
from metering.billing.store import invoices_of
from metering.core.errors import Conflict
from metering.core.money import NANOS
from metering.ledger.rerate import rerate
from tests.support.billing import Office, figures
from tests.support.changes import write
from tests.support.databases import sqlite_only

MILLION = 1_000_000


@pytest.fixture
def office(ledger):
    """A million tokens of `m` or of `n` cost 100, at 19%."""
    office = Office(ledger, tax_percent="19")
    for model in "mn":
        office.price(model, input="100", output="0")
    yield office
    assert office.differences() == []


def bill(office, month, model=None):
    if model:
        office.use(f"{month}-10", MILLION, model=model)
    return office.invoice(month)


def reprice(office, price, model="m"):
    office.price(model, input=price, output="0")
    rerate(office.ledger)


def set_tax(office, percent):
    write(office.ledger.db, update_customer, "acme", CustomerChange(tax_percent=percent))


def left(office, *invoices):
    with office.ledger.db.read() as connection:
        return [Decimal(remainder_of(office.ledger, connection, each).nanos) / NANOS for each in invoices]


def lifetime(office):
    """Subtotal, credit applied, tax and total, over all documents."""
    return [sum(map(Decimal, column)) for column in zip(*map(figures, invoices_of(office.ledger.db)), strict=True)]


def excesses(office):
    """Each invoice and amount that the warning names."""
    problems = "".join(each.problem for each in credited_twice(office.ledger, {"acme": {}}))
    return re.findall(r"(INV-\d+) \(USD ([\d.]+)\)", problems)


@sqlite_only
def test_a_fall_stays_with_the_first_invoice_when_a_later_one_bills_a_rise(office):
    first = bill(office, "2025-01", "m")
    reprice(office, "40")
    second = bill(office, "2025-02")
    reprice(office, "100")
    third = bill(office, "2025-03")
    assert left(office, first, second, third) == [40, 0, 60]
    with pytest.raises(Conflict, match=r"Only 40\.00 USD"):
        office.note(first, "100")
    office.note(first, "40")
    office.note(third, "60")
    assert lifetime(office) == [0, 0, 0, 0]


@sqlite_only
def test_a_fall_undoes_a_rise_first_and_leaves_the_other_charges_beside_it(office):
    first = bill(office, "2025-01", "m")
    reprice(office, "110")
    office.use("2025-02-10", 2 * MILLION, model="n")
    second = bill(office, "2025-02")
    reprice(office, "10")
    assert left(office, first, second) == [10, 200]
    bill(office, "2025-03")
    assert left(office, first, second) == [10, 200]
    assert figures(office.note(second, "200")) == ("-200.00", "0.00", "-38.00", "-238.00")


def test_a_fall_of_late_usage_lowers_the_invoice_that_billed_it(office):
    first = bill(office, "2025-01", "m")
    office.use("2025-01-31", MILLION, model="n")
    reprice(office, "80", "n")
    second = bill(office, "2025-02")
    reprice(office, "30", "n")
    reprice(office, "90")
    assert left(office, first, second) == [90, 30]


@sqlite_only
@pytest.mark.parametrize(("kind", "granted"), [("purchase", 0), ("grant", -60)])
def test_money_that_a_correction_of_another_invoice_paid_back_is_not_paid_again(office, kind, granted):
    office.credit("2025-01-01", "100", kind)
    bill(office, "2025-01", "m")
    second = bill(office, "2025-02", "n")
    reprice(office, "40")
    assert figures(bill(office, "2025-03"))[3] == "-71.40"
    note = office.note(second, "100")
    assert figures(note) == ("-100.00", "-60.00", "-7.60", "-47.60")
    assert note.grants_applied_nanos == granted * NANOS
    assert (lifetime(office), office.available()) == ([40, 40, 0, 0], 60)


@sqlite_only
def test_a_correction_returns_no_money_that_was_billed_at_another_rate(office):
    office.credit("2025-01-01", "100")
    bill(office, "2025-01", "m")
    set_tax(office, "0")
    bill(office, "2025-02", "n")
    reprice(office, "40")
    assert figures(bill(office, "2025-03")) == ("-60.00", "-60.00", "0.00", "0.00")


@sqlite_only
def test_a_note_does_not_undo_a_correction_that_is_printed_on_its_invoice(office):
    bill(office, "2025-01", "m")
    set_tax(office, "0")
    reprice(office, "10")
    second = bill(office, "2025-02", "n")
    assert figures(office.note(second, "10")) == ("-10.00", "0.00", "0.00", "-10.00")


@sqlite_only
def test_a_note_leaves_out_what_goodwill_already_gave_back(office):
    first = bill(office, "2025-01", "m")
    office.adjust("2025-02-10", "-30")
    bill(office, "2025-02")
    with pytest.raises(Conflict, match=r"Only 70\.00 USD .* on other documents"):
        office.note(first, "100")


@sqlite_only
def test_a_note_returns_no_more_tax_than_rounded_corrections_have_left(office):
    first = bill(office, "2025-01", "m")
    for month, price in (("2025-02", "99.97"), ("2025-03", "99.94")):
        reprice(office, price)
        assert figures(bill(office, month))[2] == "-0.01"
    assert figures(office.note(first, "99.94"))[2] == "-18.98"


def test_a_rerate_warns_of_a_second_refund_and_its_remedy_undoes_it(office, cli):
    office.note(bill(office, "2025-01", "m"), "100")
    set_tax(office, "7")
    office.price("m", input="40", output="0")
    for flags in (["--preview"], ["--dry-run"], []):
        said = cli("rerate", "--period", "2025-01", *flags)
        assert "already given back, on INV-000001 (USD 60.00)." in said.out + said.err
    remedy = ("adjustments", "create", "--customer", "acme", "--amount", "60", "--booked-at", "2025-02-20")
    remedy += ("--reason", "Credited twice on INV-000001")
    assert "takes that invoice's tax rate of 19%" in cli(*remedy, "--preview").out
    cli(*remedy)
    assert excesses(office) == []
    second = bill(office, "2025-02")
    assert (second.lines[-1].corrects, figures(second)) == ("INV-000001", ("0.00", "0.00", "0.00", "0.00"))
    assert excesses(office) == []


@sqlite_only
def test_a_remedy_in_a_later_month_changes_no_other_rate(office):
    office.note(bill(office, "2025-01", "m"), "100")
    set_tax(office, "7")
    reprice(office, "40")
    bill(office, "2025-02")
    office.adjust("2025-03-10", "60", "Credited twice on INV-000001")
    office.adjust("2025-03-11", "5", "Reminder for INV-000001")
    assert [line.tax_percent for line in bill(office, "2025-03").lines] == [19, 7]
    office.use("2025-03-31", MILLION, model="n")
    assert bill(office, "2025-04").tax_percent == 7


@sqlite_only
def test_a_rise_that_charges_a_second_refund_again_needs_no_remedy_and_cannot_be_credited(office):
    office.note(bill(office, "2025-01", "m"), "100")
    reprice(office, "40")
    bill(office, "2025-02", "n")
    reprice(office, "90")
    assert excesses(office) == [("INV-000001", "10.00")]
    assert left(office, bill(office, "2025-03", "n")) == [100]


@sqlite_only
@pytest.mark.parametrize("seed", range(4))
def test_random_notes_never_charge_and_never_take_a_lifetime_figure_below_zero(office, clock, seed):
    dice, invoices = random.Random(seed), []
    has_credit, follows_remedies = seed % 2, seed % 4 < 2

    def cents(most):
        return f"{Decimal(dice.randint(1, int(most * 100))) / 100:f}"

    def write_note():
        invoice = dice.choice(invoices)
        (most,) = left(office, invoice)
        with pytest.raises(Conflict):
            office.note(invoice, f"{most + Decimal('0.01'):f}")
        if most:
            office.note(invoice, dice.choice([f"{most:f}", cents(most)]))

    for number in range(1, 7):
        month = f"2025-{number:02}"
        clock(f"{month}-28")
        set_tax(office, dice.choice(["0", "7", "19", "19"]))
        for at in (number, dice.randint(1, number)):
            office.use(f"2025-{at:02}-10", dice.randint(1, MILLION), model=dice.choice("mn"))
        if has_credit and dice.random() < 0.6:
            office.credit(f"{month}-01", cents(120), dice.choice(["purchase", "grant"]))
        for step in dice.choices(["note", "note", "reprice"], k=5) if invoices else ():
            write_note() if step == "note" else reprice(office, cents(150), dice.choice("mn"))
        while follows_remedies and (named := excesses(office)):
            office.adjust(f"{month}-20", named[0][1], f"Credited twice on {named[0][0]}")
            assert len(excesses(office)) < len(named) or len(named) == 5
        clock(f"2025-{number + 1:02}-02")
        close_period(office.ledger, month)
        invoices += issue_invoices(office.ledger, month)

    sums = Counter()
    for document in invoices_of(office.ledger.db):
        changes = Counter({"subtotal": document.subtotal_nanos, "money": document.net_nanos})
        for tax in document.tax_breakdown:
            figures_at_rate = {"subtotal": tax.subtotal_nanos, "money": tax.net_nanos, "tax": tax.tax_nanos}
            changes.update({(name, tax.percent): nanos for name, nanos in figures_at_rate.items()})
        sums.update(changes)
        assert has_credit or not document.credit_applied_nanos
        if document.kind == "credit_note":
            assert document.total_nanos <= 0
            assert all(nanos == 0 or (nanos < 0 <= sums[name]) for name, nanos in changes.items()), document.number
        elif follows_remedies:
            # Invoices round each line and each rate, which may leave a few cents.
            assert min(sums.values()) > -NANOS // 10, (document.number, sums)
    assert any(document.corrects for document in invoices_of(office.ledger.db))
