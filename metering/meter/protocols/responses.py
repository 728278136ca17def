"""OpenAI's Responses."""

from typing import Any

import msgspec

from metering.meter.answer import Answer, UsageFields
from metering.meter.lenient_json import as_list, as_object, as_text
from metering.meter.prompt import Message, Prompt, ToolCall
from metering.meter.protocol import COMMON_FIELDS, Protocol
from metering.meter.protocols import openai
from metering.meter.protocols.chat import TOOL_CALL_TOKENS
from metering.meter.request.output_limits import with_other_hosts

LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_CALLS = ("function_call", "custom_tool_call")
_OUTPUT = with_other_hosts("max_output_tokens")


class _Item(msgspec.Struct, gc=False):
    type: Any = None
    name: Any = None
    arguments: Any = None
    input: Any = None
    content: Any = None
    summary: Any = None
    status: Any = None
    action: Any = None
    environment: Any = None
    container_id: Any = None
    svg_usage: Any = None


class _Response(UsageFields, gc=False):
    id: Any = None
    model: Any = None
    status: Any = None
    output: list[_Item] | None = None
    error: Any = None


class _Event(_Response, gc=False):
    """A plain body is a response with no event around it."""

    type: str = ""
    delta: Any = None
    output_index: int | None = None
    item: _Item | None = None
    response: _Response | None = None


class ResponsesAnswer(Answer):
    decoder = msgspec.json.Decoder(_Event)

    def read(self, event: _Event) -> None:
        kind = event.type
        if delta := event.delta:
            if type(delta) is str and kind != "response.audio.delta":
                (self.reasoning if "reasoning" in kind else self.text).add(event.output_index, delta)
        elif event.item:
            if kind == "response.output_item.added":
                self._read_call(event.item)
            elif kind == "response.output_item.done":
                self._read_tool(event.item)
        elif event.response or kind in LAST_EVENTS:
            self.failed |= kind == "response.failed"
            self.finished = self.done = self.done or kind in LAST_EVENTS
            self._read_response(event.response or event)
        elif kind in ("error", "response.error"):
            self.failed = True
        elif kind in ("", "response"):
            self._read_response(event)

    def _read_response(self, response: _Response) -> None:
        self.model = response.model or self.model
        self.response_id = response.id or self.response_id
        self.note_tier(response.service_tier)
        self.failed |= bool(response.error) or response.status == "failed"
        if self.done and response.output:
            if self.tools:
                self.tools.recount()
            for item in response.output:
                self._read_tool(item)
            if not self.produced:
                self._read_output(response.output)
        usage = as_object(response.usage or response.usage_metadata)
        if usage or response.tool_usage or response.usage_breakdown:
            self.read_usage(usage, response)

    def _read_tool(self, item: _Item) -> None:
        if item.type == "message" or item.status == "failed":
            return
        environment = as_object(item.environment)
        detail = {"web_search_call": as_object(item.action), "shell_call": environment}.get(as_text(item.type), {})
        # A container is billed once, however many calls run in it.
        is_code = item.type in ("code_interpreter_call", "shell_call")
        key = as_text(item.container_id or environment.get("container_id")) if is_code else None
        self.read_output_type(item.type, detail.get("type"), key=key)
        if item.svg_usage:
            self.read_output_type(item.type, "svg_usage")

    def _read_call(self, item: _Item) -> None:
        self.may_hide_usage |= item.type not in ("message", *_CALLS)
        if item.type in _CALLS:
            self.tool_calls += 1
            self.text.fixed_tokens += TOOL_CALL_TOKENS
            self.text.add(("name", self.tool_calls), as_text(item.name))

    def _read_output(self, items: list[_Item]) -> None:
        for index, item in enumerate(items):
            self._read_call(item)
            texts = openai.read_content(item.content or item.summary, Prompt())
            for text in filter(None, (*texts, as_text(item.arguments or item.input))):
                (self.reasoning if item.type == "reasoning" else self.text).add(index, text)


def _read_prompt(request: dict[str, Any]) -> Prompt:
    prompt = Prompt()
    if instructions := request.get("instructions"):
        prompt.messages.append(Message("system", openai.read_content(instructions, prompt)))
    for item in as_list(request.get("input")):
        _read_item(item if isinstance(item, dict) else {"role": "user", "content": item}, prompt)
    openai.read_tools(request.get("tools"), request.get("tool_choice"), prompt)
    if "schema" in (text_format := as_object(as_object(request.get("text")).get("format"))):
        prompt.response_format = openai.read_function(text_format, "schema")
    prompt.may_hide_usage |= openai.asks_for_reasoning(as_object(request.get("reasoning")).get("effort"))
    if any(request.get(stored) for stored in ("previous_response_id", "conversation", "prompt")):
        prompt.note_unseen_input()
    return prompt


def _read_item(item: dict[str, Any], prompt: Prompt) -> None:
    kind, call_id = as_text(item.get("type")), as_text(item.get("call_id"))
    if "role" in item:
        prompt.messages.append(Message(as_text(item["role"]), openai.read_content(item.get("content"), prompt)))
    elif kind in _CALLS:
        call = ToolCall(as_text(item.get("name")), as_text(item.get("arguments") or item.get("input")), call_id)
        prompt.messages.append(Message("assistant", [], tool_calls=[call]))
    elif kind.endswith("_output"):
        prompt.messages.append(Message("tool", openai.read_content(item.get("output"), prompt), tool_call_id=call_id))
    else:
        # Encrypted reasoning, a reference to a stored item, or the call of a tool that the provider ran.
        prompt.note_unseen_input()


def _stream_envelope(status: int, code: str, message: str) -> dict[str, Any]:
    """The flat fields are the documented event. The SDK raises only on the nested `error`, which OpenAI sends too."""
    return {"type": "error", "code": code, "message": message, "param": None, **openai.envelope(status, code, message)}


PROTOCOL = Protocol(
    name="openai-responses",
    key_header="authorization",
    fields=(
        *("model", "stream", "background", *COMMON_FIELDS, *_OUTPUT.names),
        *("input", "instructions", "tools", "tool_choice", "text", "max_tool_calls"),
    ),
    output=_OUTPUT,
    read_limits=_OUTPUT.read_limits,
    read_prompt=_read_prompt,
    answer=ResponsesAnswer,
    envelope=openai.envelope,
    stream_envelope=_stream_envelope,
    may_defer=True,
    names_events=True,
)
