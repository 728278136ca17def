"""Rate limits, in requests and in tokens a minute, over a sliding window. Nothing here does I/O."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal

from metering.accounts.limits import RateLimits
from metering.core.errors import TooMany
from metering.ledger.owners import Owner
from metering.ledger.rollups.calendar import MINUTE_MS

Window = list[list[int]]
"""For each second in which something was counted, the latest time and the count."""

WindowId = tuple[Literal["requests", "tokens"], Owner]


def with_count(window: Sequence[list[int]], at_ms: int, count: int = 1) -> Window:
    seconds = _recent(window, at_ms)
    # Entries far in the future are kept, since the replica whose clock wrote them must still find them.
    ahead = [second for second in window if second[0] > at_ms + MINUTE_MS]
    # Another replica's clock may be ahead of ours, and this is then counted in its latest second.
    if seconds and seconds[-1][0] // 1000 >= at_ms // 1000:
        return [*seconds[:-1], [max(seconds[-1][0], at_ms), seconds[-1][1] + count], *ahead]
    return [*seconds, [at_ms, count], *ahead]


def total(window: Sequence[list[int]], at_ms: int) -> int:
    return sum(count for _, count in _recent(window, at_ms))


def refusal(
    limits: Iterable[RateLimits],
    windows: Mapping[WindowId, Window],
    at_ms: int,
    tokens: int,
    reserved: Mapping[Owner, int],
) -> TooMany | None:
    """None if every window has room for one more request of that many tokens. Otherwise the longest wait.

    Tokens that are `reserved` refuse nothing here, but they are about to join the window, and so lengthen a wait.
    """
    waits = []
    for each in limits:
        if (most := each.requests_per_minute) and (
            wait_s := _wait_s(windows.get(("requests", each.owner), ()), most - 1, at_ms)
        ):
            waits.append(
                (wait_s, f"{each.whose} may make {most:,} requests a minute (requests_per_minute), and has none left.")
            )
        if tokens and (most := each.tokens_per_minute):
            window = windows.get(("tokens", each.owner), ())
            if tokens > most:
                return _never_fits(each, tokens)
            if _wait_s(window, most - tokens, at_ms):
                window = with_count(window, at_ms, reserved[each.owner])
                cause = f"{_has_left(each, most - total(window, at_ms))}. {_needs(tokens)}"
                waits.append((_wait_s(window, most - tokens, at_ms), cause))
    if not waits:
        return None
    wait_s, cause = max(waits)
    return TooMany(f"{cause} Try again in {wait_s} s.", retry_after_s=wait_s)


def concurrency_refusal(limits: Iterable[RateLimits], open_requests: Callable[[Owner], int]) -> TooMany | None:
    for each in limits:
        if each.max_concurrent and open_requests(each.owner) >= each.max_concurrent:
            return _too_many_at_once(each)
    return None


def reservation_refusal(
    limits: Iterable[RateLimits],
    windows: Mapping[WindowId, Window],
    at_ms: int,
    tokens: int,
    reserved: Mapping[Owner, int],
) -> TooMany | None:
    """None if that many tokens fit beside those that open requests have reserved."""
    for each, left in tokens_left(limits, windows, at_ms, reserved) if tokens else ():
        if left < tokens:
            return _tokens_are_reserved(each, left, reserved[each.owner], tokens)
    return None


def tokens_left(
    limits: Iterable[RateLimits], windows: Mapping[WindowId, Window], at_ms: int, reserved: Mapping[Owner, int]
) -> Iterator[tuple[RateLimits, int]]:
    for each in limits:
        if each.tokens_per_minute:
            yield each, each.tokens_per_minute - total(windows["tokens", each.owner], at_ms) - reserved[each.owner]


def _tokens_are_reserved(limits: RateLimits, left: int, reserved: int, tokens: int) -> TooMany:
    return TooMany(
        f"{_has_left(limits, left)}, after {reserved:,} reserved for open requests. {_needs(tokens)} "
        "Try again when one has ended, or set a lower maximum for the output.",
        retry_after_s=1,
    )


def _too_many_at_once(limits: RateLimits) -> TooMany:
    return TooMany(
        f"{limits.whose} may have {limits.max_concurrent:,} requests open at once (max_concurrent), and has none left. "
        "Try again when one has ended.",
        "too_many_concurrent_requests",
        retry_after_s=1,
    )


def _never_fits(limits: RateLimits, tokens: int) -> TooMany:
    return TooMany(
        f"{_may_use(limits)}, and this request needs {tokens:,} for its prompt and its maximum output. It can never "
        "fit, so waiting will not help. Shorten the prompt, or lower the maximum.",
        "request_exceeds_rate_limit",
    )


def _may_use(limits: RateLimits) -> str:
    return f"{limits.whose} may use {limits.tokens_per_minute:,} tokens a minute (tokens_per_minute)"


def _has_left(limits: RateLimits, left: int) -> str:
    return f"{_may_use(limits)}, and has {max(left, 0):,} left"


def _needs(tokens: int) -> str:
    return f"This request needs at least {tokens:,}."


def _wait_s(window: Sequence[list[int]], most: int, at_ms: int) -> int:
    """How long it takes until the window holds no more than `most`."""
    seen = 0
    for latest_ms, count in reversed(_recent(window, at_ms)):
        seen += count
        if seen > most:
            return min(-((at_ms - latest_ms - MINUTE_MS) // 1000), 60)
    return 0


def _recent(window: Sequence[list[int]], at_ms: int) -> Window:
    # After the clock is stepped back by hours, requests from before the step would otherwise count for those hours.
    return [second for second in window if at_ms - MINUTE_MS < second[0] <= at_ms + MINUTE_MS]
