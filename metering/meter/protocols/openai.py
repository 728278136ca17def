"""What OpenAI's four protocols share: errors, the usage object, content parts and tools."""

from decimal import Decimal
from typing import Any

from metering.meter.lenient_json import as_list, as_object, as_text
from metering.meter.prompt import Function, Prompt
from metering.meter.reported_usage import Figures, Report

_ERROR_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    429: "rate_limit_error",
}
_TICKS_PER_DOLLAR = 10**10


def envelope(status: int, code: str, message: str) -> dict[str, Any]:
    kind = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": message, "type": kind, "code": code}}


def read_usage(usage: dict[str, Any]) -> Report:
    """Reads the usage of both chat and Responses. In both, the input includes the cache."""
    figures = Figures()
    inside = as_object(_first(usage, "prompt_tokens_details", "input_tokens_details"))
    outside = as_object(_first(usage, "completion_tokens_details", "output_tokens_details"))
    prompt = figures.count(_first(usage, "prompt_tokens", "input_tokens"))
    stated_output = _first(usage, "completion_tokens", "output_tokens")
    output = figures.count(stated_output)
    total = figures.count(usage.get("total_tokens"))
    reasoning = figures.count(outside.get("reasoning_tokens") or usage.get("reasoning_tokens"))
    read = figures.count(
        inside.get("cached_tokens")
        or _first(usage, "prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens", "cache_read_input_tokens")
    )
    written = figures.count(inside.get("cache_write_tokens") or usage.get("cache_creation_input_tokens"))

    if prompt and total and stated_output is None and total >= prompt:
        output = total - prompt
    elif prompt and total and output is not None and (gap := total - prompt - output):
        if gap < 0:
            figures.doubtful = True
        elif gap != reasoning and gap == (read or 0) + (written or 0):
            # A gateway in front of Anthropic leaves the cache out of the input, as Anthropic does.
            prompt += gap
        else:
            # xAI and Gemini leave reasoning out of the output, but not out of the total.
            output, reasoning = output + gap, reasoning or gap

    tools = as_object(_first(usage, "server_tool_use", "server_tool_use_details", "server_side_tool_usage_details"))
    return Report(
        input=figures.input(prompt, read, written, audio=inside.get("audio_tokens")),
        output=figures.output(output, reasoning, audio=outside.get("audio_tokens"), image=outside.get("image_tokens")),
        web_searches=figures.count(_first(tools, "web_search_requests", "web_search_calls")),
        cost=_cost(usage, figures),
        doubtful=figures.doubtful,
    )


def _first(fields: dict[str, Any], *names: str) -> Any:
    for name in names:
        if (value := fields.get(name)) is not None:
            return value
    return None


def _cost(usage: dict[str, Any], figures: Figures) -> Decimal | None:
    # Azure passes on xAI's field with a zero in it, though the call is not free.
    if (ticks := usage.get("cost_in_usd_ticks")) and type(ticks) is int and 0 < ticks < _TICKS_PER_DOLLAR**2:
        return figures.dollars(ticks / _TICKS_PER_DOLLAR)
    stated = usage.get("cost")
    cost = figures.dollars(stated.get("total_cost") if isinstance(stated, dict) else stated)
    if cost is not None and usage.get("is_byok"):
        # With the operator's own provider key, OpenRouter's cost is only its fee.
        inference = figures.dollars(as_object(usage.get("cost_details")).get("upstream_inference_cost"))
        return None if inference is None else cost + inference
    return cost


def read_content(content: Any, prompt: Prompt) -> list[str]:
    """The texts in a message's content. Its attachments go to the prompt's allowance."""
    texts = []
    for part in as_list(content):
        if not isinstance(part, dict):
            texts.append(as_text(part))
        elif (text := _first(part, "text", "refusal")) is not None:
            texts.append(as_text(text))
        elif "thinking" in part:
            texts += read_content(part["thinking"], prompt)
        elif kind := as_text(part.get("type")):
            attachment = as_object(part.get(kind)) or part
            prompt.attach(kind, _first(attachment, "data", "file_data"), attachment.get("detail"))
        else:
            texts.append(as_text(part))
    return texts


def read_tools(tools: Any, choice: Any, prompt: Prompt) -> None:
    """Chat nests a definition under its type, and Responses does not."""
    for tool in map(as_object, as_list(tools)):
        kind = as_text(tool.get("type")) or "function"
        if kind in ("function", "custom"):
            prompt.functions.append(read_function(as_object(tool.get(kind)) or tool, "parameters"))
        elif kind == "namespace":
            read_tools(tool.get("tools"), None, prompt)
        else:
            prompt.note_unseen_input()
    if name := (as_object(as_object(choice).get("function")) or as_object(choice)).get("name"):
        prompt.forced_function = as_text(name)


def read_function(definition: dict[str, Any], schema_field: str) -> Function:
    name, description = as_text(definition.get("name")), as_text(definition.get("description"))
    return Function(name, description, as_object(definition.get(schema_field)))


def asks_for_reasoning(effort: Any) -> bool:
    return bool(effort) and effort != "none"


def read_bare_prompt(inputs: Any) -> Prompt:
    """One text, a list of texts, a list of token ids, or a list of such lists."""
    prompt = Prompt()
    for item in as_list(inputs):
        if isinstance(item, int | list):
            prompt.fixed_tokens += len(as_list(item))
        else:
            prompt.bare_texts += read_content(item, prompt)
    return prompt
