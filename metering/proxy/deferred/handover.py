"""Hands accepted work from its request to the poller: the journal gets the work's id in place of a settlement."""

from msgspec.structs import replace
from starlette.types import Message

from metering.core.times import now_ms
from metering.ledger.deferred_records import Deferred
from metering.ledger.deferred_work import UNKNOWN
from metering.ledger.entries import Outcome
from metering.ledger.records import Record
from metering.meter.deferred.kinds import KINDS, State, path_id
from metering.proxy.context import Context
from metering.proxy.deferred.fetching import version_headers, version_query
from metering.proxy.deferred.poller import Poller
from metering.proxy.relay import Relay


def hand_over_background(poller: Poller, context: Context, relay: Relay) -> None:
    path, request = context.incoming.path, relay.settlement.request
    Handover(poller, context, relay, Deferred("background", "", path, path, models=(request.model,), requests=1))
    # Cutting its stream would not stop the work, so the hold covers all of it from the start.
    relay.hold = None
    relay.settlement.count_prompt()


def unknown_unless_refused(record: Record) -> Record:
    """For a request with no id from the upstream, which may have made something that can now never be asked about."""
    was_refused = record.reading and record.reading.source == "none" and (record.status or 300) >= 300
    return record if was_refused else replace(record, reading=UNKNOWN)


class Handover:
    """Joins a relay that has not begun. `work` has no id yet, and its path is that of the collection."""

    def __init__(self, poller: Poller, context: Context, relay: Relay, work: Deferred) -> None:
        forwards_key = relay.outgoing.secret is not None
        query, headers = version_query(context.incoming), version_headers(context.incoming)
        self._work = replace(work, query=query, headers=headers, forwards_key=forwards_key)
        if forwards_key:
            poller.remember_key(context)
        self._poller, self._kind = poller, KINDS[work.kind]
        self._settlement, self._meter = relay.settlement, relay.settlement.meter
        self._state: State | None = None
        self._is_handed_over = self._is_announced = False
        self._meter.watch(self._read)
        self._send = relay.client.send
        relay.client.divert(self._send_after_handover)
        self._settlement.amend = self._amend

    def _read(self, payload: bytes) -> None:
        if self._meter.done:  # Before its last event a stream is not done, so this is a plain answer.
            self._state = self._state or self._kind.state(payload, self._work.path)

    @property
    def _id(self) -> str | None:
        return (self._state and self._state.id) or path_id(self._meter.response_id)

    async def _send_after_handover(self, message: Message) -> None:
        """Every replica knows of the work before the caller does, and so refuses to delete it."""
        if not self._is_announced and (work_id := self._id):
            self._is_announced = True
            if self._settlement.settled is None:
                self._poller.journal.settle(self._handed_over(work_id, "completed"))
            await self._poller.flush()
        await self._send(message)

    def _amend(self, record: Record) -> Record:
        """The record that the journal gets for the request's progress, or for its settlement."""
        reading, work_id = record.reading, self._id
        assert reading
        if work_id is None:
            # A host may ignore `background`, and simply answer.
            is_answer = reading.source == "provider" or reading.usage.output_tokens
            return record if is_answer else unknown_unless_refused(record)
        has_ended = self._state.has_ended if self._state and self._state.id else self._meter.done
        if record.outcome and has_ended and reading.source == "provider" and not self._meter.failed:
            return replace(record, deferred=self._deferred(work_id)) if self._is_handed_over else record
        if record.outcome and (has_ended or self._meter.failed):
            self._poller.hurry(work_id)
        self._work = replace(self._work, streamed_tokens=reading.usage.output_tokens)
        return self._handed_over(work_id, record.outcome)

    def _handed_over(self, work_id: str, outcome: Outcome | None) -> Record:
        self._is_handed_over = True
        request = replace(self._settlement.request, batch_id=work_id if self._kind.read_result else None)
        return Record(request, now_ms(), outcome=outcome, deferred=self._deferred(work_id))

    def _deferred(self, work_id: str) -> Deferred:
        prompt_tokens = self._meter.prompt.tokens if self._meter.prompt else 0
        return replace(self._work, id=work_id, path=f"{self._work.path}/{work_id}", prompt_tokens=prompt_tokens)
