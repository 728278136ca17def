"""Follows one answer from its first byte to its reading."""

from collections.abc import Callable, Iterable
from functools import partial

import msgspec

from metering.meter.counting.counter import Counter
from metering.meter.counting.prompt_count import (
    QUICK_CHARS,
    PromptCount,
    count_output,
    hides_usage,
    is_quick_to_count,
    measure_prompt,
)
from metering.meter.decisions import AtLeastOne
from metering.meter.framing import framer_for
from metering.meter.framing.framer import BadEvent, Framer
from metering.meter.framing.json_lines import LinesFramer
from metering.meter.framing.sse import SseFramer, payloads_of
from metering.meter.lenient_json import clean_name, salvage
from metering.meter.protocols.tools import SEARCH_MODELS
from metering.meter.reported_usage import Input, Output, usage_of
from metering.meter.request.call import Call
from metering.meter.steps import Attempts, with_steps
from metering.usage.readings import Reading, Usage, UsageSource, total_usage

_NO_USAGE = Usage()


class Meter:
    """Call `begin`, `feed` for each chunk, and `end` if the upstream closes cleanly; then `reported` or `tally`."""

    def __init__(self, call: Call, counter: Counter, *, withhold_usage: bool, max_event_bytes: int) -> None:
        self.call = call
        self.counter = counter
        self._withhold_usage = withhold_usage
        self._max_event_bytes = max_event_bytes
        self._answer = call.route.protocol.answer(call.answers)
        self._answer.requested_model = call.model
        self._decode = self._answer.decode
        self._framer: Framer | None = None
        self._has_error_status = False
        self._unreadable = False
        self.upstream_broke = False
        """Set before the last tally if the answer stopped through the upstream's fault, and not the caller's."""
        self.prompt: PromptCount | None = None
        """None until it has been counted."""
        self.on_payload: Callable[[bytes], None] | None = None
        """It gets each event, or the plain body, before the client does."""

    @property
    def produced(self) -> bool:
        """Some output has been seen."""
        return self._answer.produced

    @property
    def finished(self) -> bool:
        """Every choice has its finish reason, so only usage and the terminator may follow."""
        return self._answer.finished

    @property
    def done(self) -> bool:
        """The protocol's last event has been seen. A few hosts send more bytes after it."""
        return self._answer.done

    @property
    def failed(self) -> bool:
        """The upstream sent an error event, or a plain 200 that is an error or no JSON."""
        return self._answer.failed

    @property
    def is_ending(self) -> bool:
        """It is `finished`, `done` or `failed`."""
        answer = self._answer
        return answer.finished or answer.done or answer.failed

    @property
    def response_id(self) -> str | None:
        return self._answer.response_id

    @property
    def pending_chars(self) -> int:
        return self._answer.text.pending_chars + self._answer.reasoning.pending_chars

    @property
    def is_small(self) -> bool:
        """A tally is cheap enough to run on the event loop."""
        return self.pending_chars <= QUICK_CHARS and is_quick_to_count(self.call, self.counter)

    @property
    def may_hide_usage(self) -> bool:
        """Whether the provider may bill what the stream does not show. Reading the prompt can make this true."""
        answer = self._answer
        return (
            answer.may_hide_usage
            or bool(answer.reasoning or (self.prompt and self.prompt.may_hide_usage))
            or hides_usage(self.call.model)
            or hides_usage(clean_name(answer.model) or "")
        )

    def set_prompt_count(self, count: PromptCount) -> None:
        """Keeps the prompt's count, and frees the body."""
        self.prompt = count
        self.call = msgspec.structs.replace(self.call, body=b"")

    def watch(self, watcher: Callable[[bytes], None]) -> None:
        """Adds to `on_payload`."""
        earlier = self.on_payload

        def both(payload: bytes) -> None:
            if earlier:
                earlier(payload)
            watcher(payload)

        self.on_payload = both

    def begin(self, status: int, content_type: str, headers: Iterable[tuple[bytes, bytes]] = ()) -> bool:
        """Whether the answer is to be relayed as a stream."""
        if self._answer.reads_head:
            self._answer.read_head(headers, self.call.layout.spans, self.call.units)
        if not 200 <= status < 300:
            self._has_error_status = True
        elif self.call.stream and self.call.route.protocol.streams_lines:
            self._framer = LinesFramer(self._max_event_bytes)
        elif framer := framer_for(content_type, self.call.stream, self.call.route.protocol.streams_arrays):
            self._framer = framer(self._max_event_bytes)
        return self._framer is not None

    def feed(self, chunk: bytes) -> bytes:
        """The whole events that can go to the client now. A plain answer is fed once, whole.

        Raises `BadEvent`, and nothing else.
        """
        framer = self._framer
        if framer is None:
            if not self._has_error_status:
                self._read_plain(chunk)
            return chunk
        try:
            whole, payloads = framer.feed(chunk)
        except BadEvent as bad:
            for payload in bad.payloads:
                self._read(payload)
            raise
        usage_only = None
        for payload in payloads:
            if self._read(payload) and self._withhold_usage:
                usage_only = usage_only or set()
                usage_only.add(payload)
        return framer.without(whole, usage_only) if usage_only else whole

    def end(self) -> bytes:
        """The bytes still to send once the upstream has closed cleanly. A broken stream loses its unfinished event."""
        if self._framer is None:
            return b""
        answer = self._answer
        rest, payloads = self._framer.end()
        was_doubtful, self._unreadable = answer.doubtful, False
        usage_only = [payload for payload in payloads if self._read(payload) and self._withhold_usage]
        answer.close()
        if self._unreadable:
            answer.doubtful = was_doubtful
            return rest if answer.done else b""
        return rest if answer.is_over and not usage_only else b""

    def error_event(self, code: str, message: str, status: int = 502) -> bytes:
        """The last event of a broken stream."""
        protocol = self.call.route.protocol
        error = (protocol.stream_envelope or protocol.envelope)(status, code, message)
        framer = self._framer or SseFramer(self._max_event_bytes)
        return framer.last_event(msgspec.json.encode(error), named=protocol.names_events)

    def output_ceiling(self) -> int:
        """The output tokens so far, without tokenizing: the known count plus an estimate that is rarely too low."""
        answer = self._answer
        return (answer.output.tokens if answer.output else 0) + answer.text.ceiling() + answer.reasoning.ceiling()

    def reported(self) -> Reading | None:
        """The final reading, or None if something has to be counted."""
        answer = self._answer
        if self._has_error_status:
            return Reading()
        if answer.input and answer.output and answer.has_final_output:
            tools = self._tool_usage()
            reading = self._reading("provider", usage_of(answer.input, answer.output))
            return _completed(reading, tools, answer.attempts, self.call.model)
        if self.call.is_free:
            return msgspec.structs.replace(self._reading("provider", _NO_USAGE), flags=("waived",))
        if answer.failed and not (answer.produced or answer.input or answer.output or self._tool_usage() != _NO_USAGE):
            return Reading(flags=("usage_unknown",)) if self._unreadable else self._reading("none", Usage())
        return None

    def tally(self) -> Callable[[], Reading]:
        """Hands the pending text to a job that gives the reading as of now.

        The job may run in a thread while `feed` goes on. Run every job, in order, and one at a time.
        """
        if (reading := self.reported()) is not None:
            return lambda: reading
        answer = self._answer
        count = partial(count_output, model=self.call.model, counter=self.counter)
        count_text, count_reasoning = answer.text.count_job(count), answer.reasoning.count_job(count)
        reported_input, reported = answer.input, answer.output or Output()
        min_tokens, tools, attempts = answer.min_output_tokens, self._tool_usage(), answer.attempts
        tool_calls, is_framed = answer.tool_calls, bool(answer.text) and answer.finished and not reported.tokens
        is_mixed = reported_input or reported.tokens
        so_far = self._reading("mixed" if is_mixed else "counted", Usage())

        def job() -> Reading:
            if self.prompt is None:
                self.set_prompt_count(measure_prompt(self.call, self.counter))
            assert self.prompt is not None
            reasoning = count_reasoning()
            text = max(count_text() + is_framed * self.prompt.output_framing.tokens(tool_calls), 0)
            tokens = max(reported.tokens + text + reasoning, min_tokens)
            output = Output(tokens, min(reported.reasoning + reasoning, tokens), reported.audio, reported.image)
            usage = usage_of(reported_input or Input(self.prompt.tokens), output)
            flags = so_far.flags + ("hidden_usage",) * self.prompt.may_hide_usage
            reading = msgspec.structs.replace(so_far, usage=usage, flags=flags)
            return _completed(reading, tools, attempts, self.call.model)

        return job

    def _tool_usage(self) -> Usage:
        answer = self._answer
        models = f"{answer.model} {self.call.model}"
        if "search" in models and SEARCH_MODELS.search(models) and (answer.produced or answer.input):
            answer.tool_use().ran(AtLeastOne("web_searches"))
        return answer.tools.usage() if answer.tools else _NO_USAGE

    def _reading(self, source: UsageSource, usage: Usage) -> Reading:
        answer = self._answer
        unread = answer.unread
        return Reading(
            usage=usage,
            source=source,
            flags=("doubtful_usage",) * answer.doubtful + ("unread_usage",) * bool(unread),
            model=clean_name(answer.model),
            service_tier=answer.tier,
            response_id=clean_name(answer.response_id),
            reported_cost=answer.cost if answer.has_final_output else None,
            region=answer.region,
            unread=unread,
        )

    def _read(self, payload: bytes) -> bool | None:
        try:
            if self.on_payload:
                self.on_payload(payload)
            try:
                event = self._decode(payload)
            except (msgspec.DecodeError, UnicodeDecodeError):
                marker = payload.strip()
                if marker in (b"[DONE]", b""):
                    self._answer.done |= bool(marker)
                    return False
                event = salvage(payload, self._answer.decoder.type)
            return self._answer.read(event)
        except Exception:
            # A fault in metering never breaks the answer. The entry is flagged unless valid usage comes later.
            self._answer.doubtful = self._unreadable = True
            return False

    def _read_plain(self, body: bytes) -> None:
        answer = self._answer
        if body[:64].lstrip().startswith((b"data:", b"event:", b"error:", b":")):
            # A stream with the wrong content type was not relayed as one, but it is still metered.
            for payload in payloads_of(body):
                self._read(payload)
        else:
            answer.done = True
            self._read(body)
            self._unreadable |= not body.strip()
            answer.failed |= self._unreadable
        answer.finished = answer.done = True


def _completed(reading: Reading, tools: Usage, attempts: Attempts | None, requested_model: str) -> Reading:
    """A reading of the top-level tokens, with the tools and the steps added."""
    if attempts:
        return with_steps(reading, tools, attempts, requested_model)
    if tools is _NO_USAGE:
        return reading
    return msgspec.structs.replace(reading, usage=total_usage((reading.usage, tools)))
