"""Makes attempts: builds a message, records that it is leaving, hands it over and records the result."""

from msgspec.structs import replace

from metering.billing.store import get_invoice
from metering.core.times import now_ms
from metering.integrations.mail.attempts import INTERRUPTED, Attempt, begin, finish
from metering.integrations.mail.message import message_of
from metering.integrations.mail.setup import Setup
from metering.integrations.mail.smtp import NotSent, Session
from metering.integrations.mail.standing import Standing, standing_of
from metering.ledger.posting import Ledger
from metering.receivables.store import account_of

# A server that is over its quota defers every message, and says so in no fixed words.
MOST_DEFERRED_IN_A_ROW = 10
# Each has the time limit: sending and the answer, connecting and signing in anew, and sending and the answer again.
_MOST_STEPS = 6
_TO_RECORD_MS = 30_000


class Mailer:
    def __init__(self, ledger: Ledger, setup: Setup) -> None:
        self.outage: str | None = None
        """Why the next message would fare no better, once that is so."""
        self._ledger, self._setup = ledger, setup
        self._session = Session(setup)
        self._deferred = 0

    def send(self, seen: Standing, id: str | None = None) -> Attempt | None:
        """None if another sender has tried the document since it was `seen`."""
        ledger = self._ledger
        with ledger.db.read() as connection:
            standing, document = standing_of(connection, seen.number), get_invoice(connection, seen.number)
            if len(standing.attempts) != len(seen.attempts):
                return None
            debt = account_of(connection, document.customer_id).invoice(document.number)
        if not (recipient := standing.recipient):
            return self._fail(self._next(standing, id), standing.address_problem)
        # The slow steps come before the attempt begins, so that few results are unknown after a kill.
        try:
            self._session.connect()
        except NotSent as failure:
            self.outage = failure.problem
            return self._fail(self._next(standing, id), failure.problem)
        # A write-off is the operator's own bookkeeping, and releases the customer from nothing.
        due_nanos = document.total_nanos - (debt.paid_nanos if debt else 0)
        message = message_of(ledger, document, due_nanos, self._setup.sender, recipient)
        attempt = replace(
            self._next(standing, id),
            message_id=message.message_id,
            attachments=message.attachments,
            remarks=message.remarks,
        )
        return self._hand_over(attempt, recipient, message.content) if begin(ledger.db, attempt) else None

    def close(self) -> None:
        self._session.close()

    def _next(self, standing: Standing, id: str | None) -> Attempt:
        now = now_ms()
        return Attempt(
            number=standing.number,
            attempt=len(standing.attempts) + 1,
            id=id,
            started_at_ms=now,
            expires_at_ms=now + round(_MOST_STEPS * self._setup.server.timeout_s * 1000) + _TO_RECORD_MS,
            recipient=standing.recipient,
        )

    def _fail(self, attempt: Attempt, problem: str | None) -> Attempt | None:
        if not begin(self._ledger.db, attempt):
            return None
        finish(self._ledger.db, failed := replace(attempt, status="failed", problem=problem))
        return failed

    def _hand_over(self, attempt: Attempt, recipient: str, content: bytes) -> Attempt:
        result = replace(attempt, status="unknown", problem=INTERRUPTED)
        try:
            self._session.send(recipient, content)
            result, self._deferred = replace(attempt, status="sent"), 0
        except NotSent as failure:
            status = "unknown" if failure.kind == "unknown" else "failed"
            result = replace(attempt, status=status, problem=failure.problem)
            self._deferred = self._deferred + 1 if failure.kind == "deferred" else 0
            if failure.kind in ("outage", "unknown") or self._deferred >= MOST_DEFERRED_IN_A_ROW:
                self.outage = failure.problem
        finally:
            finish(self._ledger.db, result)
        return result
