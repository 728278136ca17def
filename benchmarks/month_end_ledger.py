"""Fills a ledger with the month that `benchmarks.month_end` bills. It is run with the pinned release's packages.

    python month_end_ledger.py CUSTOMERS ENTRIES_EACH

It is a reseller's month, with only what that release knew. Each customer has two keys and uses three of twelve models.
Sizes differ tenfold, and customers' requests are interleaved. A quarter are prepaid, a tenth pay a fee, and there are
three tax rates. Of the requests, 1% failed, 2% were counted here, and 5% wrote to the one-hour cache.
"""

import random
import sys
import time
from datetime import UTC

from metering.config import load_config
from metering.ledger.books import open_ledger
from metering.ledger.charging import priced
from metering.times import month_bounds

from metering.ledger.entries import Entry
from tests.support.billing import Office

MONTH, MODELS, BATCH = "2026-01", 12, 5_000


def entry(draw, number, customer, at_ms):
    model, luck = f"model-{(customer + 5 * draw.choice((0, 0, 0, 1, 1, 2))) % MODELS}", draw.random()
    used = {
        "uncached_input_tokens": draw.randrange(20_000),
        "cache_read_tokens": draw.randrange(30_000),
        "output_tokens": draw.randrange(2_000),
        **({"cache_write_tokens": 900, "details": {"cache_write_1h_tokens": 900}} if luck > 0.95 else {}),
    }
    ending = {"status": 200, "outcome": "completed", "usage_source": "provider", **used}
    if luck < 0.01:
        ending = {"status": 500, "outcome": "upstream_error"}
    elif luck < 0.03:
        ending |= {"outcome": "client_disconnected", "usage_source": "counted"}
    return Entry(
        request_id=f"req_{number:024x}",
        key_id=f"key_{customer}_{number % 2}",
        customer_id=f"customer-{customer}",
        upstream="provider",
        protocol="openai-chat",
        requested_model=model,
        model=model,
        upstream_response_id=f"chatcmpl-{draw.getrandbits(96):x}",
        stream=luck < 0.7,
        started_at_ms=at_ms,
        settled_at_ms=at_ms + 2_000,
        first_token_ms=300,
        **ending,
    )


def main(customers, each):
    # The prices are made before the month, as a real ledger's are. Backdated ones have requests priced again.
    real_ns = time.time_ns
    time.time_ns = lambda: (month_bounds(MONTH, UTC)[0] - 86_400_000) * 10**6
    office, draw = Office(open_ledger(load_config(None))), random.Random(1)
    for model in range(MODELS):
        rates = {"input": 1, "output": 4, "cache_read": 0.1, "cache_write": 1.25, "cache_write_1h": 2}
        office.price(f"model-{model}", **{unit: f"{rate * (model + 1):.2f}" for unit, rate in rates.items()})
    time.time_ns = real_ns
    for number in range(customers):
        id, is_prepaid = f"customer-{number}", number % 4 == 0
        details = {"address": f"{number} High Street", "tax_percent": ("0", "19", "20")[number % 3]}
        office.customer(id, name=f"Customer {number} Ltd", prepaid=is_prepaid, **details)
        if is_prepaid:
            office.credit(f"{MONTH}-02", str(each // 10 + 1), customer_id=id)
        if number % 10 == 1:
            office.adjust(f"{MONTH}-20", "49", "Support", id, category="fee")
    size, (start_ms, end_ms) = customers * each, month_bounds(MONTH, office.ledger.zone)
    owners = draw.choices(range(customers), [1 + number % 10 for number in range(customers)], k=size)
    for first in range(0, size, BATCH):
        numbers = range(first, min(first + BATCH, size))
        new = [entry(draw, n, owners[n], start_ms + n * (end_ms - start_ms) // size) for n in numbers]
        with office.ledger.transaction() as txn:
            txn.post(priced(txn, new))
    office.ledger.db.close()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
