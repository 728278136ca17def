"""Chooses a counter, and counts a call's prompt with it."""

import re

import msgspec

from metering.meter.bundled import ENCODINGS, BundledCounter
from metering.meter.call import Call
from metering.meter.counter import Counter, OutputFraming
from metering.meter.decoding import as_object, loads

_REASONS_UNSEEN = re.compile(r"(^|/)o\d|gpt-[5-9]|gemini-(2\.5|[3-9])|grok-(3-mini|[4-9])(?!.*non-reasoning)")
_BYTES_A_TOKEN = 4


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
        from metering.meter.huggingface import HuggingFaceCounter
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


def measure_prompt(call: Call, counter: Counter) -> PromptCount:
    try:
        prompt = call.route.protocol.read_prompt(as_object(loads(call.body)))
        return PromptCount(
            tokens=counter.count_prompt(prompt, call.model) + prompt.fixed_tokens,
            may_hide_usage=prompt.may_hide_usage or bool(_REASONS_UNSEEN.search(call.model)),
            output_framing=counter.output_framing(prompt, call.model),
        )
    except Exception:
        # A prompt that cannot be read must not be free, so its size stands in and the entry is flagged.
        return PromptCount(len(call.body) // _BYTES_A_TOKEN, may_hide_usage=True)


def count_output(text: str, call: Call, counter: Counter) -> int:
    try:
        return counter.count(text, call.model)
    except Exception:
        # A tokenizer with no token for unknown text raises on it, and the request must still settle.
        return len(text) // _BYTES_A_TOKEN
