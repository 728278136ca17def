"""What a person may do in Stripe between two pushes. It is done here through the SDK too."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import stripe

from metering.core.errors import Unavailable
from metering.core.times import format_time, now_ms
from metering.integrations.stripe.account import Account
from tests.integrations.stripe.test_push import assert_sent_once, run
from tests.support.databases import sqlite_only

pytestmark = sqlite_only


def leave_a_draft(ledger, fake):
    fake.faults = lambda _, __, path: "away" if path.endswith("finalize") else None
    with pytest.raises(Unavailable):
        run(ledger, fake)
    fake.faults = lambda *_: None
    (draft,) = fake.all("invoices")
    assert draft["status"] == "draft"
    return draft["id"]


@pytest.mark.parametrize("keeps_items", [False, True])
@pytest.mark.parametrize("hours_later", [0, 25])
def test_a_deleted_draft_is_pushed_again_as_a_new_one(ledger, office, fake, clock, keeps_items, hours_later):
    fake.keeps_items, deleted = keeps_items, []
    for _ in range(2):
        deleted.append(leave_a_draft(ledger, fake))
        Account().api.invoices.delete(deleted[-1])
    clock(format_time(now_ms() + hours_later * 3_600_000))
    assert run(ledger, fake) == ["sent", "sent"]
    assert run(ledger, fake) == ["already sent"] * 2
    assert_sent_once(fake)
    assert len({*deleted, fake.all("invoices")[0]["id"]}) == 3


def test_runs_that_race_after_a_deletion_make_one_new_draft(ledger, office, fake):
    fake.keeps_items = True
    Account().api.invoices.delete(leave_a_draft(ledger, fake))
    with ThreadPoolExecutor(4) as pool:
        assert "failed" not in {result for found in pool.map(lambda _: run(ledger, fake), range(4)) for result in found}
    assert_sent_once(fake)


def test_a_deleted_item_is_added_again_and_other_pending_items_are_left_alone(ledger, office, fake):
    leave_a_draft(ledger, fake)
    Account().api.invoice_items.delete(fake.all("invoiceitems")[1]["id"])
    theirs = fake.add("invoiceitems", customer=fake.all("customers")[0]["id"], invoice=None, amount=7)
    assert run(ledger, fake) == ["sent", "sent"]
    assert fake.objects["invoiceitems"].pop(theirs["id"])
    assert_sent_once(fake)


def test_the_fake_replays_a_key_for_a_day_even_after_its_object_is_deleted(ledger, fake, clock):
    invoices, key = Account().api.invoices, {"idempotency_key": "once"}
    params = {"customer": fake.add("customers", email="ap@example.com")["id"]}
    first = invoices.create(params, key)
    invoices.delete(first.id)
    replay = invoices.create(params, key)
    assert (replay.id, replay.last_response.headers["Idempotent-Replayed"]) == (first.id, "true")
    assert invoices.list().data == []
    with pytest.raises(stripe.IdempotencyError):
        invoices.create(params | {"footer": "Other"}, key)
    clock(format_time(now_ms() + 25 * 3_600_000))
    second = invoices.create(params, key)
    assert second.id != first.id
    invoices.finalize_invoice(second.id)
    with pytest.raises(stripe.InvalidRequestError, match="Only a draft"):
        invoices.delete(second.id)
