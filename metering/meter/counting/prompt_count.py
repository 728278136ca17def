"""Chooses a counter, and counts a call's prompt with it."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from metering.meter.counting.bundled import ENCODINGS, BundledCounter
from metering.meter.counting.counter import Counter, OutputFraming
from metering.meter.lenient_json import as_object, loads
from metering.meter.prompt import Prompt
from metering.meter.request.call import Call
from metering.meter.request.json_size import size_of, weight_of

MAX_COUNTED_VALUES = 500_000
MAX_COUNTED_CHARS = 16_000_000
"""A body with more JSON values, or more text, is not counted. Its tokens are estimated from its size."""

QUICK_CHARS = 16_384
"""This much text is counted in about a millisecond."""

_HIDES_USAGE = re.compile(
    r"(^|/)o\d|gpt-[5-9]|codex|gemini-(2\.5|[3-9]|\w+-latest)|grok-(3-mini|code|[4-9])(?!.*non-reasoning)"
    r"|search|sonar|compound|:online|:thinking",
    re.IGNORECASE,
)
_BYTES_PER_TOKEN = 4


class PromptCount(msgspec.Struct, frozen=True):
    tokens: int
    may_hide_usage: bool
    output_framing: OutputFraming = OutputFraming()


def load_counter(tokenizer: str | None) -> Counter:
    """`tokenizer` is a bundled encoding, a Hugging Face model's name or a folder. With None, the model decides."""
    if tokenizer is None:
        return BundledCounter()
    if tokenizer in ENCODINGS:
        counter = BundledCounter(tokenizer)
        counter.warm()
        return counter
    problem = f'The tokenizer "{tokenizer}" is not bundled ({", ".join(ENCODINGS)})'
    try:
        from metering.meter.counting.huggingface import HuggingFaceCounter
    except ImportError as error:
        raise ValueError(f"{problem}. For a model's own, run: pip install 'metering[huggingface]'") from error
    try:
        return HuggingFaceCounter(tokenizer)
    except Exception as error:
        # The Hub's client, the tokenizer and the template each have errors of their own.
        raise ValueError(f"{problem}, and cannot be loaded as a folder or a Hugging Face model: {error}") from error


def count_prompt(call: Call, counter: Counter) -> int:
    """The call's input tokens. It never raises, and may run on any thread."""
    return measure_prompt(call, counter).tokens


def is_quick_to_count(call: Call, counter: Counter) -> bool:
    """Whether the prompt may be counted on an event loop."""
    return len(call.body) <= QUICK_CHARS and weight_of(call.body) <= QUICK_CHARS and counter.is_loaded(call.model)


def measure_prompt(call: Call, counter: Counter) -> PromptCount:
    try:
        return count_read_prompt(call.route.protocol.read_prompt(decode_request(call.body)), call.model, counter)
    except Exception:
        return count_by_size(call)


def decode_request(body: bytes) -> dict[str, Any]:
    """Raises `ValueError` if that would take too much memory."""
    if len(body) > MAX_COUNTED_VALUES and size_of(body).values > MAX_COUNTED_VALUES:
        raise ValueError("too many values to count")
    return as_object(loads(body))


def count_read_prompt(prompt: Prompt, model: str, counter: Counter) -> PromptCount:
    if sum(map(len, _texts(prompt))) > MAX_COUNTED_CHARS:
        raise ValueError("too much text to count")
    return PromptCount(
        tokens=counter.count_prompt(prompt, model) + prompt.fixed_tokens,
        may_hide_usage=prompt.may_hide_usage or hides_usage(model),
        output_framing=counter.output_framing(prompt, model),
    )


def count_by_size(call: Call) -> PromptCount:
    """A prompt that cannot be read must not be free, so it is estimated from its size and the entry is flagged."""
    return PromptCount(len(call.body) // _BYTES_PER_TOKEN, may_hide_usage=True)


def hides_usage(model: str) -> bool:
    """Whether the model reasons or searches without being asked to, and does not show it all."""
    return _HIDES_USAGE.search(model) is not None


def count_output(text: str, model: str, counter: Counter) -> int:
    try:
        return counter.count(text, model)
    except Exception:
        # A tokenizer with no token for unknown text raises on it, and the request must still settle.
        return len(text) // _BYTES_PER_TOKEN


def _texts(prompt: Prompt) -> Iterator[str]:
    yield from prompt.bare_texts
    for message in prompt.messages:
        yield from (*message.texts, message.reasoning, *(call.arguments for call in message.tool_calls))
