"""Work that falls due with time. Every worker runs it, so a job is idempotent, and nearly free when nothing is due."""

import asyncio
import logging
from collections.abc import Callable

from metering.credits import expiry
from metering.db import DatabaseUnavailable
from metering.ledger.posting import Ledger
from metering.receivables.overdue import announce_overdue

log = logging.getLogger(__name__)

Job = Callable[[Ledger], object]

JOBS: list[tuple[Job, float]] = [
    (expiry.refresh_balances, 1),
    (expiry.announce_expiring, 5),
    (announce_overdue, 60),
]
"""Each job, and the seconds between its runs."""


async def repeat(ledger: Ledger, job: Job, every_s: float) -> None:
    while True:
        try:
            if not ledger.db.unavailable:
                await asyncio.to_thread(job, ledger)
        except DatabaseUnavailable:
            pass  # The writer reports outages.
        except Exception:
            log.exception("The job %s failed, and will run again.", job.__name__)
        await asyncio.sleep(every_s)
