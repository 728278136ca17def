"""OpenAI's legacy completions."""

import re
from typing import Any

import msgspec

from metering.meter.decoding import as_text
from metering.meter.fields import Fields, strict_copy
from metering.meter.prompt import Prompt
from metering.meter.protocol import Protocol, answer_count, output_limit
from metering.meter.protocols import openai
from metering.meter.protocols.chat import ChatAnswer

_SEVERAL_PROMPTS = re.compile(rb'\[\s*["\[]')


def _read_limits(fields: Fields) -> tuple[int | None, int]:
    # All `best_of` candidates are generated and charged for, though only `n` come back.
    choices = max(answer_count("n", fields.get("n")), answer_count("best_of", fields.get("best_of")))
    prompts = fields.raw("prompt")
    if _SEVERAL_PROMPTS.match(prompts):
        choices *= len(msgspec.json.decode(strict_copy(prompts), type=list[msgspec.Raw]))
    return output_limit(fields.get("max_tokens")), choices


def _read_prompt(request: dict[str, Any]) -> Prompt:
    prompt = openai.read_bare_prompt(request.get("prompt"))
    if suffix := as_text(request.get("suffix")):
        prompt.bare_texts.append(suffix)
    # The candidates that lose are generated and never shown.
    prompt.may_hide_usage |= (output_limit(request.get("best_of")) or 1) > (output_limit(request.get("n")) or 1)
    return prompt


PROTOCOL = Protocol(
    name="openai-completions",
    key_header="authorization",
    path=re.compile("/v1/completions"),
    fields=(
        "model",
        "stream",
        "stream_options",
        "user",
        "service_tier",
        "max_tokens",
        "n",
        "best_of",
        "prompt",
        "suffix",
    ),
    read_limits=_read_limits,
    read_prompt=_read_prompt,
    answer=ChatAnswer,
    envelope=openai.envelope,
)
