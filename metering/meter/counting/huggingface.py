"""Counts with a model's own tokenizer and chat template, from the Hugging Face Hub or a folder."""

import json
from contextlib import suppress
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import huggingface_hub
import jinja2
import jinja2.ext
import jinja2.parser
import jinja2.sandbox
import tokenizers

from metering.meter.counting.bundled import BundledCounter
from metering.meter.lenient_json import as_object, loads
from metering.meter.prompt import Message, Prompt, ToolCall

_FILES = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.*"]
_ANY_DAY = date(2026, 1, 15)
"""Templates that print today's date get this one, which has the same number of tokens."""


class HuggingFaceCounter(BundledCounter):
    """Where the model has no template, or its template refuses the messages, the framing is the bundled one."""

    def __init__(self, name: str) -> None:
        super().__init__()
        folder = Path(name)
        if not folder.is_dir():
            folder = Path(huggingface_hub.snapshot_download(name, allow_patterns=_FILES))
        if not (folder / "tokenizer.json").is_file():
            raise ValueError("it has no tokenizer.json")
        self._folder = str(folder)
        self._tokenizer = tokenizers.Tokenizer.from_file(folder / "tokenizer.json").compile()
        self._added_to_bare_text = len(self._tokenizer.encode("", padding=None, truncation=None))
        config = _read(folder / "special_tokens_map.json") | _read(folder / "tokenizer_config.json")
        self._special_tokens = {
            key: as_object(token).get("content", token)
            for key, token in config.items()
            if key.endswith("_token") and token
        }
        environment = _environment()
        self._templates = {use: environment.from_string(source) for use, source in _templates(folder, config).items()}

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads it from the same folder, once."""
        return _loaded_once, (self._folder,)

    def is_loaded(self, model: str) -> bool:
        return True

    def _count_slice(self, text: str, model: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False, padding=None, truncation=None))

    def count_prompt(self, prompt: Prompt, model: str) -> int:
        template = (self._templates.get("tool_use") if prompt.functions else None) or self._templates.get("default")
        if template and prompt.messages:
            with suppress(jinja2.TemplateError, TypeError):
                text = template.render(
                    messages=list(map(_message, prompt.messages)),
                    tools=[function.as_tool() for function in prompt.functions] or None,
                    add_generation_prompt=True,
                    **self._special_tokens,
                )
                return self.count(text, model)
        return super().count_prompt(prompt, model) + self._added_to_bare_text * len(prompt.bare_texts)


@cache
def _loaded_once(folder: str) -> HuggingFaceCounter:
    return HuggingFaceCounter(folder)


def _read(file: Path) -> dict[str, Any]:
    return as_object(loads(file.read_bytes())) if file.is_file() else {}


def _templates(folder: Path, config: dict[str, Any]) -> dict[str, str]:
    if (file := folder / "chat_template.jinja").is_file():
        return {"default": file.read_text(encoding="utf-8")}
    found = config.get("chat_template") or _read(folder / "chat_template.json").get("chat_template") or []
    return {"default": found} if isinstance(found, str) else {entry["name"]: entry["template"] for entry in found}


def _message(message: Message) -> dict[str, Any]:
    optional = {
        "name": message.name,
        "tool_calls": list(map(_tool_call, message.tool_calls)),
        "tool_call_id": message.tool_call_id,
        "reasoning_content": message.reasoning,
    }
    given = {key: value for key, value in optional.items() if value}
    return {"role": message.role, "content": "\n".join(message.texts), **given}


def _tool_call(call: ToolCall) -> dict[str, Any]:
    """Templates expect the arguments decoded."""
    arguments = call.arguments
    with suppress(ValueError):
        arguments = json.loads(call.arguments)
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


class _GenerationTag(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's text for training, and renders as its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _environment() -> jinja2.Environment:
    """The dialect that chat templates are written in. They come from outside, so they run in the sandbox."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
    environment.globals |= {"raise_exception": _refuse, "strftime_now": _ANY_DAY.strftime}
    return environment
