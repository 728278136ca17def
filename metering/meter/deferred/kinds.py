"""The table of the kinds of deferred work: how each provider tells of its state, and writes a batch's results."""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from metering.meter.answer import Answer
from metering.meter.lenient_json import as_object, as_text, loads, salvage
from metering.meter.objects.ids import object_id
from metering.meter.route import Route

_NULL = msgspec.Raw(b"null")
# An id goes into a path, so it has no character that means something in a URL.
_ID = re.compile(r"(?:(?:batches|files|interactions)/)?([A-Za-z0-9_][A-Za-z0-9_=+-]{0,1023})")
_ENDED_BATCH = ("completed", "failed", "expired", "cancelled")
_ENDED_OPERATION = ("_SUCCEEDED", "_FAILED", "_CANCELLED", "_EXPIRED")
_RUNNING = ("queued", "in_progress", "cancelling")


class _Accepted(Answer):
    """An answer that only describes what the upstream has made, so its figures are not the request's usage."""

    decoder = msgspec.json.Decoder(msgspec.defstruct("Anything", []))

    def read(self, event: Any) -> None:
        pass


def accepting(route: Route) -> Route:
    """The route, with an answer in which the meter looks for no usage."""
    return replace(route, protocol=replace(route.protocol, answer=_Accepted))


class State(msgspec.Struct, frozen=True):
    id: str | None
    has_ended: bool
    has_failed: bool = False
    file_ids: tuple[str, ...] = ()
    """Those that a batch has made."""
    results: str | None = None
    """The path of a batch's file of results."""
    errors: str | None = None
    """The path of a further file, with only failed results."""
    succeeded: int = 0
    """How many results the upstream says that it has billed."""


class Result(msgspec.Struct, frozen=True):
    """One request of a batch, as it ended."""

    label: str
    """What the caller named it. It need not be unique."""
    answer: bytes | None = None
    """None if it failed, or never ran."""
    status: int | None = None


class Kind(msgspec.Struct, frozen=True):
    read_state: Callable[[dict[str, Any], str], State]
    """Takes the work's description, and the path that gave it."""
    read_result: Callable[["_Line"], Result | None] | None = None
    """For a batch. It gives None for a line that says neither what was answered nor that nothing was."""
    inline_results: bytes | None = None
    """The array in which the description itself may have the results."""
    results_suffix: str | None = None
    """Where the results are, after the work's own path, if that is known without its description."""

    def state(self, description: bytes, path: str) -> State | None:
        """None for anything but a JSON object."""
        try:
            fields = msgspec.structs.asdict(_decode_description(description))
        except (ValueError, RecursionError):
            return None
        return self.read_state(fields, path)

    def result(self, line: bytes) -> Result | None:
        """None if the line is malformed."""
        assert self.read_result
        try:
            try:
                return self.read_result(_decode_line(line))
            except (msgspec.DecodeError, UnicodeDecodeError):
                return self.read_result(_decode_line(_made_strict(line)))
        except (ValueError, RecursionError):
            return None


class _Description(msgspec.Struct):
    """Only these are decoded, since a response's description has its whole output."""

    id: Any = None
    name: Any = None
    status: Any = None
    processing_status: Any = None
    request_counts: Any = None
    output_file_id: Any = None
    error_file_id: Any = None
    done: Any = None
    metadata: Any = None
    response: Any = None


class _Line(msgspec.Struct):
    custom_id: Any = None
    key: Any = None
    metadata: Any = None
    response: msgspec.Raw = _NULL
    result: msgspec.Raw = _NULL
    error: Any = None
    status: Any = None


class _Outcome(msgspec.Struct):
    status_code: Any = None
    body: msgspec.Raw = _NULL
    type: Any = None
    message: msgspec.Raw = _NULL


_decode_line = msgspec.json.Decoder(_Line).decode
_decode_outcome = msgspec.json.Decoder(_Outcome | None).decode


def _decode_description(document: bytes) -> Any:
    try:
        return msgspec.json.decode(document, type=_Description)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return salvage(document, _Description)


def _made_strict(line: bytes) -> bytes:
    """A model's text can have half of a surrogate pair, which must not cost the usage beside it."""
    plain = json.loads(json.dumps(loads(line)), parse_constant=lambda _: None)
    return json.dumps(plain, ensure_ascii=False).encode(errors="replace")


def path_id(name: Any) -> str | None:
    """The id without the collection that Google puts before it, if it is safe in a path."""
    found = _ID.fullmatch(name) if isinstance(name, str) else None
    return found[1] if found else None


def _ids(*names: Any) -> tuple[str, ...]:
    return tuple(object_id(name) for name in names if path_id(name))


def _count(value: Any) -> int:
    """Protobuf's JSON has a large integer in quotes."""
    text = as_text(value)
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else 0


def _file(template: str, batch_path: str, name: Any) -> str | None:
    file_id = path_id(name)
    return file_id and batch_path.rpartition("/batches/")[0] + template.format(file_id)


def _response_state(fields: dict[str, Any], path: str) -> State:
    status = fields["status"]
    has_ended = isinstance(status, str) and status not in _RUNNING
    return State(path_id(fields["id"]), has_ended, status == "failed")


def _openai_state(fields: dict[str, Any], path: str) -> State:
    file = partial(_file, "/files/{}/content", path)
    return State(
        id=path_id(fields["id"]),
        has_ended=fields["status"] in _ENDED_BATCH,
        file_ids=_ids(fields["output_file_id"], fields["error_file_id"]),
        results=file(fields["output_file_id"]),
        errors=file(fields["error_file_id"]),
        succeeded=_count(as_object(fields["request_counts"]).get("completed")),
    )


def _anthropic_state(fields: dict[str, Any], path: str) -> State:
    # `results_url` is not followed, since the upstream's key would go wherever it points.
    succeeded = _count(as_object(fields["request_counts"]).get("succeeded"))
    has_ended = fields["processing_status"] == "ended"
    return State(path_id(fields["id"]), has_ended, results=f"{path}/results", succeeded=succeeded)


def _gemini_state(fields: dict[str, Any], path: str) -> State:
    batch = as_object(fields["metadata"])
    name = as_object(fields["response"]).get("responsesFile") or as_object(batch.get("output")).get("responsesFile")
    return State(
        id=path_id(fields["name"]),
        has_ended=fields["done"] is True or as_text(batch.get("state")).endswith(_ENDED_OPERATION),
        file_ids=_ids(name),
        results=_file("/files/{}:download?alt=media", path, name),
        succeeded=_count(as_object(batch.get("batchStats")).get("successfulRequestCount")),
    )


def _openai_result(line: _Line) -> Result | None:
    label, response = as_text(line.custom_id), _decode_outcome(line.response)
    if response and type(status := response.status_code) is int and 300 <= status < 600:
        return Result(label, status=status)
    if response and response.body != _NULL:
        return Result(label, bytes(response.body), 200)
    return Result(label) if line.error else None


def _anthropic_result(line: _Line) -> Result | None:
    label, result = as_text(line.custom_id), _decode_outcome(line.result)
    if result and result.message != _NULL:
        return Result(label, bytes(result.message), 200)
    return Result(label) if result and result.type in ("errored", "canceled", "expired") else None


def _gemini_result(line: _Line) -> Result | None:
    # Google writes the members of `metadata` in any order.
    label = json.dumps([line.key, line.metadata], sort_keys=True)
    if line.response != _NULL:
        return Result(label, bytes(line.response), 200)
    return Result(label) if line.error or line.status else None


KINDS = {
    "background": Kind(_response_state),
    "openai-batch": Kind(_openai_state, _openai_result),
    "anthropic-batch": Kind(_anthropic_state, _anthropic_result, results_suffix="/results"),
    "gemini-batch": Kind(_gemini_state, _gemini_result, inline_results=b"inlinedResponses"),
}
