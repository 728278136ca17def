"""Ollama's own API: chat, generation and embeddings."""

from typing import Any

import msgspec

from metering.meter.answer import Answer, UsageFields
from metering.meter.lenient_json import as_list, as_object, as_text
from metering.meter.prompt import Function, Message, Prompt, ToolCall
from metering.meter.protocol import COMMON_FIELDS, Protocol
from metering.meter.protocols import openai
from metering.meter.protocols.chat import TOOL_CALL_TOKENS
from metering.meter.reported_usage import Input, Output
from metering.meter.request.fields import Fields
from metering.meter.request.output_limits import OutputFields

_OUTPUT = OutputFields(maximums=("options.num_predict",))
# A request with no prompt only loads or unloads the model.
_NO_WORK = ("load", "unload")


class _Message(msgspec.Struct, gc=False):
    content: str | None = None
    thinking: str | None = None
    tool_calls: Any = None


class _Line(UsageFields, gc=False):
    model: str | None = None
    message: _Message | None = None
    response: str | None = None
    thinking: str | None = None
    image: str | None = None
    done: bool | None = None
    done_reason: str | None = None
    prompt_eval_count: Any = None
    prompt_eval_cached_count: Any = None
    eval_count: Any = None
    error: Any = None
    other_fields: Any = None


_NOT_USAGE = frozenset(
    (*_Line.__struct_encode_fields__, "created_at", "context", "logprobs", "embedding", "embeddings")
)
_split_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def _decode_line(payload: bytes) -> _Line:
    """There is no usage object, so any field of the last line may be a count."""
    line: _Line = OllamaAnswer.decoder.decode(payload)
    fields = {} if line.done is False else _split_fields(payload)
    line.other_fields = {name: msgspec.json.decode(raw) for name, raw in fields.items() if name not in _NOT_USAGE}
    return line


class OllamaAnswer(Answer):
    decoder = msgspec.json.Decoder(_Line)

    def __init__(self, choices: int) -> None:
        super().__init__(choices)
        self.decode = _decode_line

    def read(self, event: _Line) -> None:
        self.model = event.model or self.model
        message = event.message or _Message(event.response, event.thinking)
        if message.content:
            self.text.add(0, message.content)
        if message.thinking:
            self.reasoning.add(0, message.thinking)
        for call in map(_tool_call, as_list(message.tool_calls)):
            self.tool_calls += 1
            self.text.fixed_tokens += TOOL_CALL_TOKENS
            self.text.add(("call", self.tool_calls), call.name + call.arguments)
        if event.image:
            self.read_output_type("image_generation_call")
        self.failed |= bool(event.error)
        if event.done:
            self.finished = self.done = True
        if self.done:  # A plain answer is done, though that of an embedding does not say so.
            self._read_counts(event)

    def _read_counts(self, event: _Line) -> None:
        """Ollama leaves out a count of zero. In older versions, that is the input's when all of it was cached."""
        prompt, output = event.prompt_eval_count, event.eval_count
        if prompt is None and output is None:
            if event.done_reason in _NO_WORK and not self.produced:
                self.input, self.output = Input(0), Output()
            return
        counts = {"prompt_eval_count": prompt, "cached_tokens": event.prompt_eval_cached_count}
        counts = as_object(event.other_fields) | counts
        self.read_usage(counts | {"eval_count": 0 if output is None else output}, event, final=True)
        if prompt in (None, 0) and self.output and self.output.tokens:
            self.input, self.doubtful = Input(0), bool(event.prompt_eval_cached_count)


def _tool_call(value: Any) -> ToolCall:
    function = as_object(as_object(value).get("function"))
    return ToolCall(as_text(function.get("name")), as_text(function.get("arguments")))


def _read_limits(fields: Fields) -> tuple[int | None, int]:
    fields.check_objects("options")
    return _OUTPUT.read_limits(fields)


def _read_prompt(request: dict[str, Any]) -> Prompt:
    prompt = Prompt(fixed_tokens=len(as_list(request.get("context"))), may_hide_usage=bool(request.get("think")))
    messages = list(map(as_object, as_list(request.get("messages"))))
    texts = [as_text(request.get(name)) for name in ("prompt", "suffix") if request.get(name)]
    if request.get("raw"):
        prompt.bare_texts = texts
    elif texts:
        if system := as_text(request.get("system")):
            prompt.messages.append(Message("system", [system]))
        prompt.messages.append(Message("user", texts))
    for message in messages:
        calls = list(map(_tool_call, as_list(message.get("tool_calls"))))
        role, content, thinking = (as_text(message.get(name)) for name in ("role", "content", "thinking"))
        prompt.messages.append(Message(role, [content], tool_calls=calls, reasoning=thinking))
    for holder in (request, *messages):
        for _ in as_list(holder.get("images")):
            prompt.attach("image")
    openai.read_tools(request.get("tools"), None, prompt)
    if schema := as_object(request.get("format")):
        prompt.response_format = Function("", "", schema)
    return prompt


def envelope(status: int, code: str, message: str) -> dict[str, Any]:
    return {"error": message, "code": code}


PROTOCOL = Protocol(
    name="ollama",
    key_header="authorization",
    fields=(
        *("stream", *COMMON_FIELDS, *_OUTPUT.names),
        *("messages", "tools", "format", "prompt", "suffix", "system", "context", "images"),
    ),
    output=_OUTPUT,
    read_limits=_read_limits,
    read_prompt=_read_prompt,
    answer=OllamaAnswer,
    envelope=envelope,
    streams_lines=True,
    streams_by_default=True,
)

EMBEDDINGS = Protocol(
    name="ollama",
    key_header="authorization",
    fields=("input", "prompt", *COMMON_FIELDS),
    read_limits=lambda _: (0, 1),
    read_prompt=lambda request: openai.read_bare_prompt(request.get("input") or request.get("prompt")),
    answer=OllamaAnswer,
    envelope=envelope,
)
