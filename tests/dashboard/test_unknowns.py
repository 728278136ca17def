"""What a figure leaves out is said wherever the figure appears."""

import pytest

from metering.core.times import format_time, now_ms
from tests.support.business import use
from tests.support.databases import sqlite_only

pytestmark = sqlite_only


@pytest.fixture
def partly_priced(api, clock):
    """Two requests of a million cached tokens, of which one costs 1 and saves 9, and the other has no price."""
    clock("2026-11-18T12:00:00Z")
    api.made("/prices", model="a-model", input="10", cache_read="1", effective_from="2025-01-01")
    key_id = api.key().key_id
    for name in "ab":
        use(api, name, key_id, name, format_time(now_ms()), cache_read_tokens=1_000_000)


def test_a_balance_a_saving_and_a_file_say_that_a_request_is_unpriced(admin, partly_priced):
    assert "Not yet invoiced $1.00 Leaves out 1 unpriced request" in admin.words("/customers/default")
    assert "Saved by caching $9.00 Leaves out 1 request of unknown cost" in admin.words()
    (row,) = admin.table("/keys", "keys")
    assert (row["This month"], row["Notes"]) == ("1.000000000", "This month: leaves out 1 request")


def test_a_customer_cannot_ask_which_costs_are_unknown(api, site):
    customer = api.reader("default")
    assert customer.get("/usage?lacks=cost").status_code == 403
    assert site(customer.secret).page("/requests?has=cost").status_code == 403
    assert api.get("/usage?lacks=cost").status_code == 200
