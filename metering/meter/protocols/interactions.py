"""Gemini's interactions, on the Gemini API and on Vertex AI."""

from typing import Any

import msgspec
from msgspec.structs import replace

from metering.meter.answer import Answer, UsageFields
from metering.meter.counting.media import GENERATED_IMAGE_TOKENS
from metering.meter.decisions import AtLeastOne, Flagged, Free, PerCall, ToolDecision
from metering.meter.lenient_json import as_list, as_object, as_text
from metering.meter.prompt import Message, Prompt, ToolCall
from metering.meter.protocol import COMMON_FIELDS, Protocol
from metering.meter.protocols import gemini, openai
from metering.meter.request.fields import BadCall, Fields
from metering.meter.request.output_limits import OutputFields

_OUTPUT = OutputFields(maximums=("generation_config.max_output_tokens",))
# Protobuf's JSON would take these too, and they would set a maximum that is not read here.
_OTHER_SPELLINGS = ("generationConfig", "generation_config.maxOutputTokens")
_MEDIA = ("image", "audio", "video", "document")
_RUNNING = (None, "queued", "in_progress")

_TOKENS_ONLY = ("code_execution", "url_context", "file_search", "mcp_server_tool", "tool_search", "processing")
_SEARCHES = {"google_search": "web_searches", "google_maps": "maps_searches", "retrieval": "data_store_searches"}
STEP_TYPES: dict[str, ToolDecision] = {
    **dict.fromkeys(("model_output", "user_input", "system_input", "text", *_MEDIA), Free("billed as tokens")),
    **dict.fromkeys(("thought", "thought_summary", "thought_signature"), Free("billed as tokens")),
    **dict.fromkeys(("text_annotation_delta", "image_annotation_delta"), Free("describes the output")),
    **dict.fromkeys(("function_call", "function_result", "arguments_delta"), Free("the caller runs this tool")),
    **{f"{tool}_call": Free("the provider bills only the tokens that it adds") for tool in _TOKENS_ONLY},
    **{f"{tool}_call": PerCall(unit) for tool, unit in _SEARCHES.items()},
    **{f"{tool}_result": Free("its call has a decision") for tool in (*_TOKENS_ONLY, *_SEARCHES)},
    "environment": Flagged("a sandbox, which may be billed by time"),
}
"""The decision for each type of step, and of content or delta in one."""


class _Interaction(UsageFields, gc=False):
    id: str | None = None
    model: str | None = None
    status: str | None = None
    steps: list[dict[str, Any]] | None = None
    outputs: list[dict[str, Any]] | None = None
    """What `steps` was called in the first version, as `step` was `content`."""
    environment_id: Any = None


class _Event(_Interaction, gc=False):
    """A plain body is an interaction with no event around it."""

    event_type: str | None = None
    interaction: _Interaction | None = None
    index: int | None = None
    step: dict[str, Any] | None = None
    content: dict[str, Any] | None = None
    delta: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    error: Any = None


class InteractionAnswer(Answer):
    decoder = msgspec.json.Decoder(_Event)
    omits_zeros = True

    def read(self, event: _Event) -> None:
        if step := event.delta or event.step or event.content:
            self._read_step(event.index, step)
        interaction = event.interaction or event
        self.model = interaction.model or self.model
        self.response_id = interaction.id or self.response_id
        self.note_tier(interaction.service_tier)
        # The last event may repeat the steps that were streamed.
        if not self.produced:
            for index, step in enumerate(interaction.steps or interaction.outputs or ()):
                self._read_step(index, step)
        if interaction.environment_id:
            self.tool_use().ran(STEP_TYPES["environment"], "environment")
        self.failed |= bool(event.error) or event.event_type == "error" or interaction.status == "failed"
        self.finished |= event.interaction is not None and interaction.status not in _RUNNING
        metadata = event.metadata or {}
        if usage := interaction.usage or metadata.get("total_usage") or metadata.get("usage"):
            if self._is_billed_by_prompt:
                usage = _with_one_search(usage)
            self.read_usage(usage, interaction)

    @property
    def _is_billed_by_prompt(self) -> bool:
        return gemini.is_billed_by_prompt(self.model or self.requested_model)

    def _read_step(self, index: int | None, step: dict[str, Any]) -> None:
        kind = as_text(step.get("type"))
        decision = STEP_TYPES.get(kind)
        if kind.endswith("_input"):
            return
        if isinstance(decision, PerCall):
            self._read_search(step, decision)
        elif kind and not isinstance(decision, Free):
            self.tool_use().ran(decision, "steps", kind)
        self.may_hide_usage |= kind.startswith("thought") or (kind.endswith("_call") and kind != "function_call")
        written = self.reasoning if kind.startswith("thought") else self.text
        for part in map(as_object, (step, *as_list(step.get("content") or step.get("summary")))):
            if text := as_text(part.get("text") or part.get("arguments") or None):
                written.add(index, text)
            elif part.get("type") == "image":
                written.fixed_tokens += GENERATED_IMAGE_TOKENS

    def _read_search(self, step: dict[str, Any], decision: PerCall) -> None:
        """The usage's `grounding_tool_count` replaces these counts, if it comes."""
        unit = "image_searches" if step.get("search_type") == "image_search" else decision.unit
        self.tool_use().ran(AtLeastOne(unit))
        if not self._is_billed_by_prompt:
            for query in filter(None, as_list(as_object(step.get("arguments")).get("queries"))):
                self.tool_use().ran(PerCall(unit), key=as_text(query))


def _with_one_search(usage: Any) -> Any:
    counts = as_list(as_object(usage).get("grounding_tool_count"))
    if not counts or not all(type(as_object(tool).get("count", 0)) is int for tool in counts):
        return usage
    once = [as_object(tool) | {"count": min(as_object(tool).get("count", 0), 1)} for tool in counts]
    return usage | {"grounding_tool_count": once}


def _variant_for(model: str, fields: Fields) -> Protocol:
    if fields.get("agent") is not None:
        if fields.get("model") is not None:
            raise BadCall("ambiguous_field", 'Send a "model" or an "agent", and not both.')
        return _WITH_AGENT
    return _WITH_MODEL


def _read_limits(fields: Fields) -> tuple[int | None, int]:
    if not fields.spans.keys().isdisjoint(_OTHER_SPELLINGS):
        raise BadCall("ambiguous_field", 'Write "generation_config" and its fields in snake case.')
    fields.check_objects("generation_config")
    return _OUTPUT.read_limits(fields)


def _read_prompt(request: dict[str, Any]) -> Prompt:
    prompt = Prompt()
    _read_input("system", request.get("system_instruction"), prompt)
    _read_input("user", request.get("input"), prompt)
    openai.read_tools(request.get("tools"), None, prompt)
    prompt.bare_texts += filter(None, [as_text(request.get("response_format"))])
    prompt.may_hide_usage |= bool(as_object(request.get("generation_config")).get("thinking_level"))
    if any(map(request.get, ("previous_interaction_id", "cached_content", "continuation_token", "agent"))):
        prompt.note_unseen_input()
    return prompt


def _read_input(role: str, content: Any, prompt: Prompt) -> None:
    """A text, or a list of contents, of turns or of steps."""
    texts, calls = [], []
    for item in as_list(content):
        kind = as_object(item).get("type")
        if not isinstance(item, dict):
            texts.append(as_text(item))
        elif kind in _MEDIA:
            prompt.attach(as_text(item.get("mime_type")) or kind, item.get("data"))
        elif "arguments" in item:
            calls.append(ToolCall(as_text(item.get("name")), as_text(item["arguments"])))
        elif "result" in item or "content" in item:
            is_models = kind == "model_output" or item.get("role") == "model"
            _read_input("assistant" if is_models else role, item.get("content") or item.get("result"), prompt)
        elif kind != "thought":
            texts.append(as_text(item.get("text", item)))
    if texts or calls:
        prompt.messages.append(Message(role, texts, tool_calls=calls))


_WITH_MODEL = Protocol(
    name="gemini-interactions",
    key_header=gemini.PROTOCOL.key_header,
    fields=("agent", "stream", "background", "input", *_OTHER_SPELLINGS, *COMMON_FIELDS, *_OUTPUT.names),
    output=_OUTPUT,
    read_limits=_read_limits,
    read_prompt=_read_prompt,
    answer=InteractionAnswer,
    envelope=gemini.PROTOCOL.envelope,
    stream_envelope=lambda status, code, message: {"event_type": "error", "error": {"code": code, "message": message}},
    may_defer=True,
    names_events=True,
)
# An agent calls models as often as it likes, and takes no maximum.
_WITH_AGENT = replace(_WITH_MODEL, output=OutputFields(), read_limits=lambda fields: (None, 1), needs_maximum=True)
PROTOCOL = replace(_WITH_MODEL, variants=(_WITH_MODEL, _WITH_AGENT), variant_for=_variant_for)
