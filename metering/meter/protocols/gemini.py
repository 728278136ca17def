"""Google's Gemini. Its JSON is protobuf's: names come in two spellings, enums may be numbers, zeros are left out."""

from typing import Any

import msgspec

from metering.meter.answer import Answer
from metering.meter.counting.media import GENERATED_IMAGE_TOKENS
from metering.meter.lenient_json import as_list, as_object, as_text
from metering.meter.prompt import Function, Message, Prompt, ToolCall
from metering.meter.protocol import COMMON_FIELDS, Protocol
from metering.meter.reported_usage import Figures, Report
from metering.meter.request.fields import BadCall, Fields, snake
from metering.meter.request.output_limits import OutputFields

_TOOL_CALL_TOKENS = 5
_OUTPUT = OutputFields(
    maximums=("generationConfig.maxOutputTokens",),
    answer_counts=("generationConfig.candidateCount",),
    budgets_beyond=("generationConfig.thinkingConfig.thinkingBudget",),
)
_IMAGE, _AUDIO = ("IMAGE", 2), ("AUDIO", 4)
_COUNTS = ("promptTokenCount", "candidatesTokenCount", "thoughtsTokenCount", "totalTokenCount")
_TIERS = {"ON_DEMAND_PRIORITY": "priority", "ON_DEMAND_FLEX": "flex"}
_STATUSES = {
    401: "UNAUTHENTICATED",
    402: "RESOURCE_EXHAUSTED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    504: "DEADLINE_EXCEEDED",
}


class _Blob(msgspec.Struct, gc=False, rename="camel"):
    mime_type: str = ""


class _Part(msgspec.Struct, gc=False, rename="camel"):
    text: str | None = None
    thought: Any = None
    function_call: Any = None
    executable_code: Any = None
    inline_data: _Blob | None = None


class _Content(msgspec.Struct, gc=False):
    parts: list[_Part] | None = None


class _Grounding(msgspec.Struct, gc=False, rename="camel"):
    web_search_queries: list[str] | None = None


class _Candidate(msgspec.Struct, gc=False, rename="camel"):
    index: int | None = 0
    content: _Content | None = None
    finish_reason: Any = None
    grounding_metadata: _Grounding | None = None


class _Chunk(msgspec.Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: Any = None
    model_version: str | None = None
    response_id: str | None = None
    prompt_feedback: Any = None
    error: Any = None


class GeminiAnswer(Answer):
    decoder = msgspec.json.Decoder(_Chunk)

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
            if queries := candidate.grounding_metadata and candidate.grounding_metadata.web_search_queries:
                # Before Gemini 3, a grounded prompt is charged once, however many queries it makes.
                per_prompt = (self.model or "").startswith(("gemini-1", "gemini-2"))
                self.web_searches = 1 if per_prompt else len(set(filter(None, queries)))
        if event.prompt_feedback and as_object(event.prompt_feedback).get("blockReason"):
            self.finished = True
        if event.error:
            self.failed = True
        usage = as_object(event.usage_metadata)
        # Vertex's early chunks have a usage object with no counts.
        if not usage.keys().isdisjoint(_COUNTS):
            self.service_tier = usage.get("serviceTier") or _TIERS.get(as_text(usage.get("trafficType")))
            self.record_usage(_report(usage))

    def _read_part(self, index: int, part: _Part) -> None:
        if part.text:
            (self.reasoning if part.thought else self.text).add(index, part.text)
        elif call := as_object(part.function_call):
            self.text.fixed_tokens += _TOOL_CALL_TOKENS
            self.text.add(index, as_text(call.get("name")) + as_text(call.get("args")))
        elif code := as_text(as_object(part.executable_code).get("code")):
            self.text.add(index, code)
        elif part.inline_data and part.inline_data.mime_type.startswith("image"):
            self.text.fixed_tokens += GENERATED_IMAGE_TOKENS


def _report(usage: dict[str, Any]) -> Report:
    """The prompt includes the cache but not what tools added, and the candidates leave out the thoughts."""
    figures = Figures()

    def tokens_of(modality: tuple[str, int], details: str) -> int:
        if details not in usage:
            return 0
        parts = map(as_object, as_list(usage[details]))
        return sum(figures.count(part.get("tokenCount")) or 0 for part in parts if part.get("modality") in modality)

    prompt = figures.count(usage.get("promptTokenCount"))
    total = prompt and prompt + (figures.count(usage.get("toolUsePromptTokenCount")) or 0)
    candidates = figures.count(usage.get("candidatesTokenCount", 0))
    thoughts = figures.count(usage.get("thoughtsTokenCount")) or 0
    audio = max(tokens_of(_AUDIO, "promptTokensDetails") - tokens_of(_AUDIO, "cacheTokensDetails"), 0)
    return Report(
        input=figures.input(total, usage.get("cachedContentTokenCount"), 0, audio=audio),
        output=figures.output(
            None if candidates is None else candidates + thoughts,
            thoughts,
            audio=tokens_of(_AUDIO, "candidatesTokensDetails"),
            image=tokens_of(_IMAGE, "candidatesTokensDetails"),
        ),
        doubtful=figures.doubtful,
    )


def _get(fields: Any, name: str) -> Any:
    fields = as_object(fields)
    return fields[name] if name in fields else fields.get(snake(name))


def _read_limits(fields: Fields) -> tuple[int | None, int]:
    # A lenient parser takes a list of objects in place of one, and so would find limits that are not read here.
    for name in ("generationConfig", "generationConfig.thinkingConfig"):
        if name in fields.spans and not fields.starts_with(name, b"{", b"null"):
            raise BadCall("invalid_field", f'The field "{name}" must be an object.')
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
