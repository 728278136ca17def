"""What OpenAI's protocols share: errors, content parts and tools."""

from typing import Any

from metering.meter.lenient_json import as_list, as_object, as_text
from metering.meter.prompt import Function, Prompt

_ERROR_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    429: "rate_limit_error",
}


def envelope(status: int, code: str, message: str) -> dict[str, Any]:
    kind = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": message, "type": kind, "code": code}}


def _first(fields: dict[str, Any], *names: str) -> Any:
    for name in names:
        if (value := fields.get(name)) is not None:
            return value
    return None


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
