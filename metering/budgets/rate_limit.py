"""A key's requests in the last minute: for each second, when its latest request came and how many there were."""

from collections.abc import Sequence

from metering.core.errors import TooMany

Window = list[list[int]]

_MINUTE_MS = 60_000


def counting(window: Sequence[list[int]], at_ms: int) -> Window:
    """The window with one more request."""
    seconds = _recent(window, at_ms)
    # What is far ahead is kept for the replica whose clock says so, which must still find its own requests.
    ahead = [second for second in window if second[0] > at_ms + _MINUTE_MS]
    # Another replica's clock may be ahead of ours, and its second then takes this request too.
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
