"""Counts tokens here, for when the provider does not."""

from abc import ABC, abstractmethod

import msgspec
import toktok

from metering.meter.call import Call
from metering.meter.decoding import as_object, loads, well_formed


class Counter(ABC):
    @abstractmethod
    def count(self, text: str, model: str) -> int: ...

    def is_loaded(self, model: str) -> bool:
        return False

    def warm(self) -> None:
        self.count("a", "")


class Bundled(Counter):
    def count(self, text: str, model: str) -> int:
        return toktok.batch_count([well_formed(text)], "o200k_base", 1)[0] if text else 0


class PromptCount(msgspec.Struct, frozen=True):
    tokens: int
    may_hide_usage: bool


def load_counter(tokenizer: str | None) -> Counter:
    return Bundled()


def measure_prompt(call: Call, counter: Counter) -> PromptCount:
    prompt = call.route.protocol.read_prompt(as_object(loads(call.body)))
    texts = prompt.bare_texts + [text for message in prompt.messages for text in (message.role, *message.texts)]
    framing = 3 * len(prompt.messages) + 3 * bool(prompt.messages)
    tokens = sum(counter.count(text, call.model) for text in texts) + framing + prompt.fixed_tokens
    return PromptCount(tokens, prompt.may_hide_usage)


def count_prompt(call: Call, counter: Counter) -> int:
    return measure_prompt(call, counter).tokens
