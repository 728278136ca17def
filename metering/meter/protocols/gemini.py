"""Google's Gemini. Its JSON is protobuf's: names come in two spellings, enums may be numbers, zeros are left out."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from metering.meter.answer import Answer, UsageFields
from metering.meter.counting.media import GENERATED_IMAGE_TOKENS
from metering.meter.decisions import AtLeastOne, PerCall
from metering.meter.lenient_json import as_list, as_object, as_text
from metering.meter.prompt import Function, Message, Prompt, ToolCall
from metering.meter.protocol import COMMON_FIELDS, Protocol
from metering.meter.protocols.tools import GEMINI_GROUNDING, GEMINI_PARTS, GEMINI_SOURCES, GEMINI_TOOL_TYPES
from metering.meter.request.fields import Fields, snake
from metering.meter.request.output_limits import OutputFields

_TOOL_CALL_TOKENS = 5
_OUTPUT = OutputFields(
    maximums=("generationConfig.maxOutputTokens",),
    answer_counts=("generationConfig.candidateCount",),
    budgets_beyond=("generationConfig.thinkingConfig.thinkingBudget",),
)
_BILLED_BY_PROMPT = re.compile(r"gemini-[12]\b")
_STATUSES = {
    401: "UNAUTHENTICATED",
    402: "RESOURCE_EXHAUSTED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    504: "DEADLINE_EXCEEDED",
}


class _Content(msgspec.Struct, gc=False):
    parts: list[dict[str, Any]] | None = None


class _Candidate(msgspec.Struct, gc=False, rename="camel"):
    index: int | None = 0
    content: _Content | None = None
    finish_reason: Any = None
    grounding_metadata: dict[str, Any] | None = None


class _Chunk(UsageFields, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    model_version: str | None = None
    response_id: str | None = None
    prompt_feedback: Any = None
    error: Any = None


class GeminiAnswer(Answer):
    decoder = msgspec.json.Decoder(_Chunk)
    omits_zeros = True

    def __init__(self, choices: int) -> None:
        super().__init__(choices)
        self._ended: set[int] = set()

    def read(self, event: _Chunk) -> None:
        self.model = event.model_version or self.model
        self.response_id = event.response_id or self.response_id
        for candidate in event.candidates or ():
            index = candidate.index or 0
            for part in (candidate.content and candidate.content.parts) or ():
                self._read_part(index, part)
            if candidate.finish_reason and candidate.finish_reason != "FINISH_REASON_UNSPECIFIED":
                self._ended.add(index)
                self.finished = len(self._ended) >= self.choices
            if candidate.grounding_metadata:
                self._read_grounding(candidate.grounding_metadata)
        if event.prompt_feedback and as_object(event.prompt_feedback).get("blockReason"):
            self.finished = True
        if event.error:
            self.failed = True
        if event.service_tier:
            self.note_tier(event.service_tier)
        if event.usage_metadata or event.usage or event.tool_usage or event.usage_breakdown:
            self.read_usage(as_object(event.usage_metadata or event.usage), event)

    def _read_part(self, index: int, part: dict[str, Any]) -> None:
        if (text := part.get("text")) and type(text) is str:
            (self.reasoning if part.get("thought") else self.text).add(index, text)
            return
        if call := as_object(part.get("functionCall")):
            self.text.fixed_tokens += _TOOL_CALL_TOKENS
            self.text.add(index, as_text(call.get("name")) + as_text(call.get("args")))
        elif code := as_text(as_object(part.get("executableCode")).get("code")):
            self.text.add(index, code)
        elif as_text(as_object(part.get("inlineData")).get("mimeType")).startswith("image"):
            self.text.fixed_tokens += GENERATED_IMAGE_TOKENS
        elif call := as_object(part.get("toolCall")):
            kind = as_text(call.get("toolType"))
            self.tool_use().ran(GEMINI_TOOL_TYPES.get(kind), "toolCall", kind)
        for name in part.keys() - GEMINI_PARTS.keys():
            if isinstance(part[name], dict):
                self.tool_use().ran(None, "parts", name)

    def _read_grounding(self, grounding: dict[str, Any]) -> None:
        tools = self.tool_use()
        sources = {
            "fileSearchStore" if _get(source, "fileSearchStore") else name
            for chunk in map(as_object, as_list(_get(grounding, "groundingChunks")))
            for name, source in chunk.items()
            if isinstance(source, dict)
        }
        for name in sorted(sources):
            tools.ran(GEMINI_SOURCES.get(name), "groundingChunks", name)
        # Maps and file search list their queries in the fields of other tools.
        is_only_maps = sources == {"maps"} and not _get(grounding, "searchEntryPoint")
        for name, value in grounding.items():
            decision = GEMINI_GROUNDING.get(name)
            if not value or (name == "retrievalQueries" and sources == {"fileSearchStore"}):
                continue
            if name == "searchEntryPoint" and _get(grounding, "imageSearchQueries"):
                continue
            if is_only_maps and name in ("webSearchQueries", "retrievalQueries"):
                decision = PerCall("maps_searches")
            if not isinstance(decision, PerCall):
                tools.ran(decision, "groundingMetadata", name)
                continue
            if is_billed_by_prompt(self.model or self.requested_model):
                decision = AtLeastOne(decision.unit)
            for query in filter(None, as_list(value)):
                tools.ran(decision, key=as_text(query))


def is_billed_by_prompt(model: str) -> bool:
    """Before Gemini 3, a grounded prompt is charged once, however many queries it makes."""
    return _BILLED_BY_PROMPT.search(model) is not None


def _get(fields: Any, name: str) -> Any:
    fields = as_object(fields)
    return fields[name] if name in fields else fields.get(snake(name))


def _read_limits(fields: Fields) -> tuple[int | None, int]:
    fields.check_objects("generationConfig", "generationConfig.thinkingConfig")
    return _OUTPUT.read_limits(fields)


def _read_prompt(request: dict[str, Any]) -> Prompt:
    prompt = Prompt()
    if system := _get(request, "systemInstruction"):
        _read_content("system", system, prompt)
    for content in as_list(request.get("contents")):
        _read_content("assistant" if _get(content, "role") == "model" else "user", content, prompt)
    for tool in as_list(request.get("tools")):
        declarations = _get(tool, "functionDeclarations")
        if declarations is None or len(tool) > 1:
            prompt.note_unseen_input()
        for function in as_list(declarations):
            schema = as_object(_get(function, "parameters") or _get(function, "parametersJsonSchema"))
            name, description = as_text(_get(function, "name")), as_text(_get(function, "description"))
            prompt.functions.append(Function(name, description, schema))
    config = _get(request, "generationConfig")
    if schema := as_object(_get(config, "responseSchema") or _get(config, "responseJsonSchema")):
        prompt.response_format = Function("", "", schema)
    thinking = _get(config, "thinkingConfig")
    prompt.may_hide_usage |= bool(thinking and _get(thinking, "thinkingBudget") != 0)
    if _get(request, "cachedContent"):
        prompt.note_unseen_input()
    return prompt


def _read_content(role: str, content: Any, prompt: Prompt) -> None:
    texts, calls = [], []
    for part in as_list(_get(content, "parts")):
        if (text := _get(part, "text")) is not None:
            texts.append(as_text(text))
        elif blob := _get(part, "inlineData") or _get(part, "fileData"):
            prompt.attach(as_text(_get(blob, "mimeType")), _get(blob, "data"))
        elif call := _get(part, "functionCall"):
            calls.append(ToolCall(as_text(_get(call, "name")), as_text(_get(call, "args"))))
        elif result := _get(part, "functionResponse"):
            prompt.messages.append(Message("tool", [as_text(_get(result, "response"))], as_text(_get(result, "name"))))
            _read_content("tool", result, prompt)
        elif code := _get(part, "executableCode") or _get(part, "codeExecutionResult"):
            texts.append(as_text(_get(code, "code") or _get(code, "output")))
    if texts or calls:
        prompt.messages.append(Message(role, texts, tool_calls=calls))


def _envelope(status: int, code: str, message: str) -> dict[str, Any]:
    """Google's `code` is the HTTP status, so ours goes where it puts its own reasons."""
    name = _STATUSES.get(status, "UNAVAILABLE" if status >= 500 else "INVALID_ARGUMENT")
    reason = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": code, "domain": "metering"}
    return {"error": {"code": status, "message": message, "status": name, "details": [reason]}}


PROTOCOL = Protocol(
    name="gemini",
    key_header="x-goog-api-key",
    fields=(
        *("contents", "tools", "systemInstruction", *_OUTPUT.names),
        *(name for name in COMMON_FIELDS if name != "service_tier"),
    ),
    snake_case=True,
    output=_OUTPUT,
    read_limits=_read_limits,
    read_prompt=_read_prompt,
    answer=GeminiAnswer,
    envelope=_envelope,
    streams_arrays=True,
    has_terminator=False,
)


def without_output(
    name: str, fields: tuple[str, ...], *, read_prompt: Callable[[dict[str, Any]], Prompt], answer: type[Answer]
) -> Protocol:
    """Another of Google's protocols, which generates no tokens."""
    return Protocol(
        name=name,
        key_header=PROTOCOL.key_header,
        fields=("model", *fields),
        snake_case=True,
        read_limits=lambda fields: (0, 1),
        read_prompt=read_prompt,
        answer=answer,
        envelope=_envelope,
    )
