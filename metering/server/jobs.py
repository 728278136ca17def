"""Work that falls due with time. Every worker runs it, so a job is idempotent, and nearly free when nothing is due."""

import asyncio
import logging
import time
from collections.abc import Callable

from metering.accounts.sessions import remove_ended
from metering.budgets.past_periods import drop_past_totals
from metering.credits import expiry
from metering.db import DatabaseUnavailable
from metering.ledger.posting import Ledger
from metering.receivables.overdue import announce_overdue

log = logging.getLogger(__name__)

Job = Callable[[Ledger], object]


def remove_ended_sessions(ledger: Ledger) -> None:
    remove_ended(ledger.db)


JOBS: list[tuple[Job, float]] = [
    (expiry.refresh_balances, 1),
    (expiry.announce_expiring, 5),
    (announce_overdue, 60),
    (remove_ended_sessions, 60),
    (drop_past_totals, 600),
]
"""Each job, and the seconds between its runs."""


async def run_jobs(ledger: Ledger) -> None:
    """One at a time, so that they take one database connection between them."""
    due = dict.fromkeys(JOBS, 0.0)
    while True:
        job, every_s = row = min(due, key=due.__getitem__)
        await asyncio.sleep(max(due[row] - time.monotonic(), 0))
        try:
            if not ledger.db.unavailable:
                await asyncio.to_thread(job, ledger)
        except DatabaseUnavailable:
            pass  # The writer reports outages.
        except Exception:
            log.exception("The job %s failed, and will run again.", job.__name__)
        due[row] = time.monotonic() + every_s
