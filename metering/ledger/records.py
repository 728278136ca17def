"""What the journal holds about requests and objects. The names and the order of these fields are a file format."""

from typing import Any

import msgspec

from metering.ledger.deferred_records import CacheLifetime, Deferred
from metering.ledger.entries import Outcome
from metering.usage.readings import Reading


class Request(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What is known of a request before it is forwarded."""

    id: str
    started_at_ms: int
    key_id: str
    customer_id: str
    upstream: str
    provider: str | None
    protocol: str
    model: str
    stream: bool
    tags: dict[str, str]
    end_user: str | None
    region: str | None = None
    """As the upstream's settings or the model's name show it. The answer may name another."""
    batch_id: str | None = None


class Record(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A request as it stood at one moment: opened, in progress (it has a reading) or settled (it has an outcome).

    Each record is self-contained, so a request's latest record is enough to post its entry.
    """

    request: Request
    at_ms: int
    reading: Reading | None = None
    status: int | None = None
    first_token_ms: int | None = None
    outcome: Outcome | None = None
    deferred: Deferred | None = None
    """The upstream has accepted work whose usage comes later."""
    cache: CacheLifetime | None = None


class StoredObject(msgspec.Struct, frozen=True, omit_defaults=True):
    """Something that a provider stores, and the key that made it. Unlike a record, it is written as a JSON object."""

    kind: str
    id: str
    upstream: str
    customer_id: str
    key_id: str
    at_ms: int
    summary: dict[str, Any] | None = None
    """A few facts about it, and none of its content."""
