"""OpenAI's legacy completions."""

from typing import Any

import msgspec

from metering.meter.lenient_json import as_text
from metering.meter.prompt import Prompt
from metering.meter.protocol import COMMON_FIELDS, Protocol
from metering.meter.protocols import openai
from metering.meter.protocols.chat import ChatAnswer, hides_candidates
from metering.meter.request.fields import Fields, strict_copy
from metering.meter.request.output_limits import with_other_hosts

_OUTPUT = with_other_hosts("max_tokens")
_MAX_DECODED_ITEMS = 1_000_000


def _read_limits(fields: Fields) -> tuple[int | None, int]:
    maximum, choices = _OUTPUT.read_limits(fields)
    return maximum, choices * (_prompts_in(fields.raw("prompt")) if fields.starts_with("prompt", b"[") else 1)


def _prompts_in(items: bytes) -> int:
    """A list of nothing but token ids is one prompt. In any other, each item is one."""
    openings = items.count(b'"') // 2 + items.count(b"[") - 1 + items.count(b"{")
    if not openings or items.count(b",") > _MAX_DECODED_ITEMS:
        return max(openings, 1)
    return len(msgspec.json.decode(strict_copy(items), type=list[msgspec.Raw]))


def _read_prompt(request: dict[str, Any]) -> Prompt:
    prompt = openai.read_bare_prompt(request.get("prompt"))
    if suffix := as_text(request.get("suffix")):
        prompt.bare_texts.append(suffix)
    prompt.may_hide_usage |= hides_candidates(request)
    return prompt


PROTOCOL = Protocol(
    name="openai-completions",
    key_header="authorization",
    fields=("model", "stream", "stream_options.include_usage", "prompt", "suffix", *COMMON_FIELDS, *_OUTPUT.names),
    output=_OUTPUT,
    read_limits=_read_limits,
    read_prompt=_read_prompt,
    answer=ChatAnswer,
    envelope=openai.envelope,
)
