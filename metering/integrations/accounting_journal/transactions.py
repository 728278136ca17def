"""Transactions and their postings, as values."""

import re
from collections.abc import Mapping
from typing import Literal
from urllib.parse import quote

import msgspec

Account = Literal[
    "receivable",
    "bank",
    "usage_revenue",
    "fee_revenue",
    "tax_payable",
    "customer_credit",
    "promotions",
    "expired_credit",
    "bad_debt",
    "provider_cost",
    "provider_payable",
]

# Accounting programs give a meaning to brackets, semicolons and white space.
_NOT_IN_A_NAME = re.compile(r"[%:;()\s]")


class Posting(msgspec.Struct, frozen=True, gc=False):
    account: Account
    nanos: int
    """A debit is positive, and a credit negative."""


class Transaction(msgspec.Struct, frozen=True, gc=False):
    at_ms: int
    reference: str
    customer_id: str | None
    memo: str
    postings: tuple[Posting, ...]
    """They add up to zero. There are none if every amount is zero."""


def postings_of(amounts: Mapping[Account, int]) -> tuple[Posting, ...]:
    """The debits and then the credits, without the amounts that are zero."""
    found = (Posting(account, nanos) for account, nanos in amounts.items() if nanos)
    return tuple(sorted(found, key=lambda posting: posting.nanos < 0))


def transfer(nanos: int, *, debit: Account, credit: Account) -> tuple[Posting, ...]:
    return postings_of({debit: nanos, credit: -nanos})


def reference_of(kind: str, *names: str) -> str:
    """Such as `credit-purchase:acme:topup-1`. No document's number has a colon, and one in a name is escaped."""
    return ":".join([kind, *(_NOT_IN_A_NAME.sub(lambda found: quote(found[0]), name) for name in names)])
