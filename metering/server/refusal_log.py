"""The log's lines about refused requests. They are rate-limited, so that a flood cannot push out other lines."""

import logging
from collections import Counter
from itertools import islice

from metering.ledger.refusals import Refused

log = logging.getLogger(__name__)

REPEAT_AFTER_S = 60
LINES_AT_ONCE = 10


class RefusalLog:
    def __init__(self) -> None:
        self._counts: Counter[Refused] = Counter()
        self._logged_at: dict[Refused, float] = {}

    def count(self, refused: Refused) -> None:
        self._counts[refused] += 1

    def write_due(self, now_s: float) -> None:
        """A key's first refusal with some code is due at once, and the rest are summed into a line a minute."""
        self._logged_at = {refused: at for refused, at in self._logged_at.items() if now_s - at < REPEAT_AFTER_S}
        for refused in list(islice((each for each in self._counts if each not in self._logged_at), LINES_AT_ONCE)):
            self._logged_at[refused] = now_s
            self._write(refused)

    def write_rest(self) -> None:
        for refused, _ in self._counts.most_common(LINES_AT_ONCE):
            self._write(refused)
        if self._counts:
            log.info("Refused: others, count=%d", self._counts.total())

    def _write(self, refused: Refused) -> None:
        key_id, count = refused.key_id or "unknown", self._counts.pop(refused)
        log.info("Refused: key=%s status=%d code=%s count=%d", key_id, refused.status, refused.code, count)
