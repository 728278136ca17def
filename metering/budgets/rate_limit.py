"""A key's rate limit, in requests a minute, over a sliding window."""

from collections.abc import Sequence

from metering.core.errors import TooMany

Window = list[list[int]]
"""For each second with requests, the time of the latest and how many there were."""

_MINUTE_MS = 60_000


def with_request(window: Sequence[list[int]], at_ms: int) -> Window:
    """The window with one more request."""
    seconds = _recent(window, at_ms)
    # Entries far in the future are kept, since the replica whose clock wrote them must still find them.
    ahead = [second for second in window if second[0] > at_ms + _MINUTE_MS]
    # Another replica's clock may be ahead of ours, and this request is then counted in its latest second.
    if seconds and seconds[-1][0] // 1000 >= at_ms // 1000:
        return [*seconds[:-1], [max(seconds[-1][0], at_ms), seconds[-1][1] + 1], *ahead]
    return [*seconds, [at_ms, 1], *ahead]


def refusal(window: Sequence[list[int]], per_minute: int, at_ms: int) -> TooMany | None:
    """None if there is room for one more request."""
    seen = 0
    for latest_ms, count in reversed(_recent(window, at_ms)):
        seen += count
        if seen >= per_minute:
            wait_s = min(-((at_ms - latest_ms - _MINUTE_MS) // 1000), 60)
            return TooMany(
                f"This key may make {per_minute:,} requests a minute (requests_per_minute), and has none left. "
                f"Try again in {wait_s} s.",
                retry_after_s=wait_s,
            )
    return None


def _recent(window: Sequence[list[int]], at_ms: int) -> Window:
    # After the clock is stepped back by hours, requests from before the step would otherwise count for those hours.
    return [second for second in window if at_ms - _MINUTE_MS < second[0] <= at_ms + _MINUTE_MS]
