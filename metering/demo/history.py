"""Made-up requests, from the start of the month before last until now, and a provider's bill for last month."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, date
from decimal import Decimal
from typing import NamedTuple

from msgspec.structs import replace

from metering.accounts.keys import Key
from metering.core.money import format_nanos
from metering.core.times import DAY_MS, bounds, month_of, now_ms, to_datetime
from metering.demo import business
from metering.demo.business import UNPRICED_MODEL, Workload
from metering.ledger.entries import Entry
from metering.ledger.entry_pricing import priced
from metering.ledger.posting import Ledger
from metering.ledger.rollups.calendar import HOUR_MS
from metering.ledger.rollups.figures import Figures, figures_of
from metering.tabular.writer import Verbatim, csv_pieces
from metering.usage.quantities import format_units

_BY_WEEKDAY = (1.0, 1.1, 1.15, 1.05, 0.85, 0.35, 0.3)
_GROWTH_A_DAY = 0.005


class History(NamedTuple):
    secrets: dict[str, str]
    """By the key's name."""
    ended_month: str
    """Last month, which is still to be closed."""
    provider_bill: bytes
    """What OpenAI might have charged for it."""


class _Request(NamedTuple):
    entry: Entry
    tags: dict[str, str]
    end_user: str | None


def seed(ledger: Ledger) -> History:
    now = now_ms()
    this_ms = bounds("month", now, UTC)[0]
    second_ms = bounds("month", this_ms - 1, UTC)[0]
    first_ms = bounds("month", second_ms - 1, UTC)[0]
    accounts = business.open_accounts(ledger, first_ms)
    dice = random.Random(1)
    made = [
        request
        for workload, key, _ in accounts
        for request in _requests(dice, workload, key, first_ms, unpriced_from_ms=this_ms - 6 * DAY_MS, until_ms=now)
    ]
    made.sort(key=lambda request: request.entry.started_at_ms)
    with ledger.transaction() as txn:
        tag_sets = txn.tag_set_ids(request.tags for request in made)
        end_users = txn.end_user_ids([request.end_user for request in made])
        entries = [
            replace(request.entry, tag_set_id=tag_set, end_user_id=end_user)
            for request, tag_set, end_user in zip(made, tag_sets, end_users, strict=True)
        ]
        posted = txn.post(priced(txn, entries))
    business.end_first_month(ledger, first_ms, second_ms)
    business.set_budgets(ledger, {key.name: key for _, key, _ in accounts})
    billed = (entry for entry in posted if entry.upstream == "openai" and second_ms <= entry.started_at_ms < this_ms)
    return History({key.name: secret for _, key, secret in accounts}, month_of(second_ms, UTC), _bill(billed))


def _requests(
    dice: random.Random, workload: Workload, key: Key, first_ms: int, *, unpriced_from_ms: int, until_ms: int
) -> Iterator[_Request]:
    for day, day_ms in enumerate(range(first_ms, until_ms, DAY_MS)):
        busy = _BY_WEEKDAY[to_datetime(day_ms).weekday()] * (1 + day * _GROWTH_A_DAY) * dice.uniform(0.85, 1.15)
        models = workload.models
        if workload.customer_id == "placeholder-law" and day_ms >= unpriced_from_ms:
            models = {**models, UNPRICED_MODEL: 1}
        for _ in range(workload.requests if workload.is_batch else round(workload.requests * busy)):
            at_ms = day_ms + round(HOUR_MS * (2 if workload.is_batch else dice.triangular(0, 24, 14)))
            (model,) = dice.choices(list(models), list(models.values()))
            entry = _entry(dice, workload, key, model, at_ms)
            tags = {**key.tags, "env": "staging" if dice.random() < 0.12 else "production"}
            end_user = f"user-{dice.randrange(workload.end_users) + 1:03d}" if workload.end_users else None
            if entry.settled_at_ms < until_ms:
                yield _Request(entry, tags, end_user)


def _entry(dice: random.Random, workload: Workload, key: Key, model: str, at_ms: int) -> Entry:
    provider = "anthropic" if model.startswith("claude") else "openai" if model.startswith("gpt") else None
    spread = 0.1 if workload.is_batch else 0.35
    prompt, output = (
        round(n * dice.lognormvariate(0, spread)) for n in (workload.prompt_tokens, workload.output_tokens)
    )
    prompt = prompt if workload.is_batch else min(prompt, 190_000)
    shared, is_hit = round(prompt * workload.cached_share), dice.random() < 0.85
    read, written = (shared, 0) if is_hit else (0, shared if provider == "anthropic" else 0)
    entry = Entry(
        request_id=f"req_{dice.getrandbits(96):024x}",
        key_id=key.id,
        customer_id=key.customer_id,
        upstream=provider or "in-house",
        provider=provider,
        requested_model=model,
        model=model,
        started_at_ms=at_ms,
        settled_at_ms=at_ms,
        outcome="completed",
        usage_source="imported",
        uncached_input_tokens=prompt - read - written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=output,
        reasoning_tokens=output * 2 // 5 if model.startswith("gpt-5") else 0,
    )
    if workload.gpu_seconds:
        tenths = round(10 * workload.gpu_seconds * dice.lognormvariate(0, spread))
        entry = replace(entry, units=format_units({"gpu_seconds": Decimal(tenths) / 10}))
    if workload.is_batch:
        return entry
    first_token_ms = round(450 * dice.lognormvariate(0, 0.4))
    entry = replace(
        entry,
        protocol="anthropic-messages" if provider == "anthropic" else "openai-chat",
        status=200,
        stream=True,
        usage_source="provider",
        first_token_ms=first_token_ms,
        settled_at_ms=at_ms + first_token_ms + output * 12,
    )
    return _random_outcome(entry, dice.random())


def _random_outcome(entry: Entry, luck: float) -> Entry:
    """Most requests complete. A few fail at the upstream, and a few are left by their client."""
    if luck >= 0.03:
        return entry
    cut = replace(entry, cache_read_tokens=0, cache_write_tokens=0, reasoning_tokens=0)
    if luck < 0.008:
        failed = replace(cut, uncached_input_tokens=0, output_tokens=0, first_token_ms=None)
        return replace(
            failed, status=503, outcome="upstream_error", usage_source="none", settled_at_ms=entry.started_at_ms + 180
        )
    return replace(
        cut,
        outcome="client_disconnected",
        usage_source="counted",
        uncached_input_tokens=entry.uncached_input_tokens + entry.cache_read_tokens + entry.cache_write_tokens,
        output_tokens=math.ceil(entry.output_tokens / 4),
    )


def _bill(entries: Iterable[Entry]) -> bytes:
    """A provider's bill that differs from the ledger: one model costs 3% more, and another bypassed the proxy."""
    days: defaultdict[tuple[date, str], Figures] = defaultdict(Figures)
    for entry in entries:
        if entry.usage_source != "none":
            days[to_datetime(entry.started_at_ms).date(), entry.model or ""] += figures_of(entry)
    # 20 million tokens at 0.15 and 2 million at 0.60.
    bypass = Figures(requests=900, uncached_input_tokens=20_000_000, output_tokens=2_000_000, cost_nanos=4_200_000_000)
    days[min(days)[0].replace(day=12), "gpt-4o-mini"] = bypass
    rows = (
        (
            *(day.isoformat(), model, used.requests, used.input_tokens, used.cache_read_tokens, used.output_tokens),
            Verbatim(format_nanos(used.cost_nanos * (103 if model == "gpt-4.1" else 100) // 100)),
        )
        for (day, model), used in sorted(days.items())
    )
    header = ("date", "model", "requests", "input_tokens", "cache_read_tokens", "output_tokens", "cost")
    return b"".join(csv_pieces(header, rows))
