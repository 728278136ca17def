import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from metering.accounts.customers import CustomerChange, update_customer
from metering.core.errors import Invalid, Unavailable
from metering.core.money import parse_amount
from metering.integrations.stripe import account as accounts
from metering.integrations.stripe.amounts import stripe_amount
from metering.integrations.stripe.push import push
from metering.integrations.tables import stripe_objects
from tests.support.billing import Office
from tests.support.changes import write
from tests.support.databases import sqlite_only
from tests.support.fake_stripe import KEY
from tests.support.months import issue

ONCE = {"customers": 1, "invoices": 1, "invoiceitems": 4, "credit_notes": 1}


def run(ledger, fake, **options):
    return [pushed.result for pushed in push(ledger, accounts.Account(fake.url), **options)]


def counts(fake):
    return {kind: len(found) for kind, found in fake.objects.items()}


def start_again(ledger, fake):
    fake.__init__()
    with ledger.db.write() as connection:
        connection.execute(stripe_objects.delete())


def assert_sent_once(fake):
    assert counts(fake) == ONCE
    (invoice,) = fake.all("invoices")
    assert (invoice["status"], invoice["total"], invoice["amount_remaining"]) == ("open", 3000, 2760)


def test_an_invoice_and_its_credit_note_reach_stripe_to_the_cent(office, fake, cli):
    assert [row["result"] for row in cli.json("stripe", "push", "--dry-run")] == ["would send"] * 2
    assert fake.calls == 0
    sent = cli.json("stripe", "push")
    assert_sent_once(fake)
    assert [item["amount"] for item in fake.all("invoiceitems")] == [2000, 1000, -500, 500]
    assert fake.all("invoiceitems")[0]["period"] == {"start": "1761955200", "end": "1764547199"}
    assert fake.all("invoices")[0]["number"] == sent[0]["number"]
    calls = fake.calls
    assert cli.json("stripe", "push") == [row | {"result": "already sent"} for row in sent]
    assert fake.calls == calls


@sqlite_only
@pytest.mark.parametrize("keys_expire", [True, False])
def test_a_run_that_dies_after_any_call_is_finished_with_no_duplicate(ledger, office, fake, keys_expire, monkeypatch):
    run(ledger, fake)
    for last in range(1, fake.calls + 1):
        start_again(ledger, fake)
        fake.faults = lambda number, *_, last=last: "lost" if number == last else None
        with monkeypatch.context() as patch, pytest.raises(Unavailable):
            patch.setattr(accounts, "TRIES", 1)
            run(ledger, fake)
        if keys_expire:
            fake.answers_by_key.clear()
        assert "failed" not in run(ledger, fake)
        assert_sent_once(fake)


@sqlite_only
@pytest.mark.parametrize("seed", range(5))
def test_rate_limits_and_doubtful_answers_make_no_duplicate(ledger, office, fake, seed):
    dice = random.Random(seed)
    fake.faults = lambda number, *_: (
        dice.choice(["busy", "away", "failed", "lost", "doubtful", "in use"]) if number % 3 else None
    )
    assert run(ledger, fake) == ["sent", "sent"]
    assert_sent_once(fake)


@sqlite_only
def test_a_database_restored_from_before_the_push_finds_its_objects_on_later_pages(ledger, office, fake):
    run(ledger, fake)
    (customer,) = fake.all("customers")
    for _ in range(5):
        fake.add("customers", email=None)
        fake.add("invoices", customer=customer["id"])
    before, fake.page_size = counts(fake), 2
    fake.answers_by_key.clear()
    with ledger.db.write() as connection:
        connection.execute(stripe_objects.delete())
    assert run(ledger, fake) == ["sent", "sent"]
    assert counts(fake) == before


def test_runs_that_race_make_one_of_each(ledger, office, fake):
    with ThreadPoolExecutor(4) as pool:
        results = Counter(result for found in pool.map(lambda _: run(ledger, fake), range(4)) for result in found)
    assert "failed" not in results
    assert_sent_once(fake)


@sqlite_only
def test_a_draft_that_was_changed_in_stripe_is_not_made_final(ledger, office, fake, cli):
    fake.faults = lambda _, __, path: "away" if path.endswith("finalize") else None
    assert "goes on where it stopped" in cli("stripe", "push", code=1).err
    fake.faults = lambda *_: None
    fake.all("invoices")[0]["total"] += 1
    first, second = cli.json("stripe", "push", code=1)
    assert "comes to 3001 in its smallest unit, not 3000" in first["problem"]
    assert "which is not in Stripe" in second["problem"]
    assert fake.all("invoices")[0]["status"] == "draft"
    assert "half sent" in cli("stripe", "link", "acme", fake.add("customers")["id"], code=1).err


@sqlite_only
def test_one_refused_invoice_stops_no_other_and_goes_once_it_is_mended(ledger, fake, clock):
    office = Office(ledger)
    office.customer("beta", email="ap@example.org")
    office.spend("2025-11-03", "1")
    office.spend("2025-11-03", "2", customer_id="beta")
    clock("2025-12-01T09:00Z")
    issue(ledger, "2025-11")
    clock("2026-03-01T09:00Z")
    assert run(ledger, fake) == ["failed", "sent"]
    write(ledger.db, update_customer, "acme", CustomerChange(email="ap@example.com"))
    assert run(ledger, fake) == ["sent", "already sent"]
    assert [(each["total"], each["days_until_due"]) for each in fake.all("invoices")] == [(200, "1"), (100, "1")]


@sqlite_only
def test_a_credit_note_for_a_paid_invoice_goes_to_the_balance(ledger, office, fake):
    run(ledger, fake, period="2025-11")
    fake.all("invoices")[0] |= {"status": "paid", "amount_remaining": 0}
    assert run(ledger, fake) == ["already sent", "sent"]
    assert fake.all("credit_notes")[0]["credit_amount"] == "240"


@sqlite_only
def test_a_linked_customer_is_billed_and_a_trial_in_test_mode_does_not_count_as_sent(office, fake, cli, monkeypatch):
    theirs = fake.add("customers", email="old@example.com")
    assert "No such" in cli("stripe", "link", "acme", "cus_missing", code=1).err
    cli("stripe", "link", "acme", theirs["id"])
    cli("stripe", "push")
    assert_sent_once(fake)
    monkeypatch.setenv("STRIPE_API_KEY", KEY.replace("test", "live"))
    assert [row["result"] for row in cli.json("stripe", "push", "--dry-run")] == ["would send"] * 2


@sqlite_only
def test_an_invoice_with_more_lines_than_stripe_takes_keeps_its_total(ledger, fake):
    office = Office(ledger, email="ap@example.com", tax_percent="10")
    for number in range(1, 261):
        office.adjust("2025-11-03", str(number), f"Fee {number}")
    office.invoice("2025-11")
    assert run(ledger, fake) == ["sent"]
    items = fake.all("invoiceitems")
    assert (len(items), items[-2]["amount"], fake.all("invoices")[0]["total"]) == (250, 7_800, 3_732_300)


@sqlite_only
def test_a_wrong_key_is_never_shown(office, fake, cli, monkeypatch):
    monkeypatch.setenv("STRIPE_API_KEY", "sk_test_wrong")
    failure = cli("stripe", "push", code=1)
    assert "Stripe answered 401" in failure.err
    assert "wrong" not in failure.err + failure.out
    monkeypatch.delenv("STRIPE_API_KEY")
    assert "Set STRIPE_API_KEY" in cli("stripe", "push", code=1).err


@pytest.mark.parametrize(
    ("amount", "currency", "units"),
    [("-12.34", "USD", -1234), ("500", "JPY", 500), ("1.234", "KWD", 1234), ("5", "ISK", 500), ("5", "UGX", 500)],
)
def test_amounts_are_in_stripes_own_smallest_unit(amount, currency, units):
    assert stripe_amount(parse_amount(amount, "amount"), currency) == units


def test_an_amount_that_stripe_cannot_hold_is_refused_and_not_rounded():
    with pytest.raises(Invalid, match=r"cannot hold 5\.5 MGA"):
        stripe_amount(5_500_000_000, "MGA")


@sqlite_only
def test_a_dry_run_needs_no_key_and_then_answers_for_live_mode(office, fake, cli, monkeypatch):
    cli("stripe", "push")
    assert [row["result"] for row in cli.json("stripe", "push", "--dry-run")] == ["already sent"] * 2
    monkeypatch.delenv("STRIPE_API_KEY")
    assert [row["result"] for row in cli.json("stripe", "push", "--dry-run")] == ["would send"] * 2
    assert "Set STRIPE_API_KEY" in cli("stripe", "push", code=1).err
