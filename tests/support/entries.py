"""Puts entries straight into a ledger, for tests of what reads them."""

import uuid

import msgspec

from metering.core.money import parse_amount
from metering.core.times import parse_time
from metering.ledger.entries import Entry


def book(ledger, *drafts):
    """Each draft is a dict of an entry's fields, with `at`, `amount`, `cost`, `tags` and `end_user` as text."""
    with ledger.transaction() as txn:
        return txn.post([entry_from(txn, **draft) for draft in drafts])


def entry_from(txn, at="2026-03-10T12:00:00Z", amount="1", cost="0.75", tags=None, end_user=None, **fields):
    at_ms = at if isinstance(at, int) else parse_time(at, "at")
    entry = Entry(
        request_id=f"req_{uuid.uuid4().hex}",
        key_id="key_a",
        customer_id="default",
        model="m",
        upstream="mock",
        protocol="openai-chat",
        outcome="completed",
        usage_source="provider",
        started_at_ms=at_ms,
        settled_at_ms=at_ms + 500,
        amount_nanos=amount and parse_amount(amount, "amount"),
        cost_nanos=cost and parse_amount(cost, "cost"),
        tag_set_id=txn.tag_set_ids([tags])[0] if tags else None,
        end_user_id=txn.end_user_ids([end_user])[0] if end_user else None,
    )
    return msgspec.structs.replace(entry, **fields)
