"""Counts with the vocabularies that come with `toktok`, in the framing of OpenAI's chat models."""

import json
import re
import sys
from functools import partial
from itertools import takewhile

import msgspec
import toktok  # type: ignore[import-untyped]

from metering.meter.counting.counter import Counter, OutputFraming
from metering.meter.counting.tool_definitions import response_format_section, tools_section
from metering.meter.prompt import Message, Prompt
from metering.meter.protocols.chat import TOOL_CALL_TOKENS

ENCODINGS = ("o200k_base", "cl100k_base", "o200k_harmony", "qwen3.5")

_OLDER_OPENAI = re.compile(r"gpt-4(?![o.\d])|gpt-3\.?5|text-embedding-(3|ada)|davinci|babbage")
_OPENAI_CHAT = re.compile(r"gpt-[34]")

# Tokens of framing, beyond the text. They are fitted to recorded traffic: see docs/counting.md.
_MESSAGE_TOKENS = 3
_TOOLS_TOKENS = -1
_RESPONSE_FORMAT_TOKENS = 3
_CALL_TOKENS = 4
_RESULT_TOKENS = 2
_PARALLEL_CALLS_TOKENS = 14
_FORCED_CALL_TOKENS = 7

_loaded: set[str] = set()


class Family(msgspec.Struct, frozen=True):
    """How a family of models frames a prompt, where that differs from GPT-4o. Fitted to recorded traffic."""

    shows_tools_as_json: bool = False
    tool_instruction_tokens: int = 0
    """What the host adds to the prompt to explain how tools are called."""
    reply_tokens: int = 3
    """What every chat prompt has beyond its messages."""


_FAMILIES = {
    r"(^|/)o\d|gpt-[5-9]": Family(reply_tokens=2),
    "gpt-oss": Family(tool_instruction_tokens=15, reply_tokens=63),
    "claude": Family(shows_tools_as_json=True, tool_instruction_tokens=470),
    "deepseek": Family(shows_tools_as_json=True, tool_instruction_tokens=210),
    "qwen": Family(shows_tools_as_json=True, tool_instruction_tokens=130),
    "grok": Family(shows_tools_as_json=True, tool_instruction_tokens=120),
    "llama|glm": Family(shows_tools_as_json=True, tool_instruction_tokens=90),
    "mistral": Family(shows_tools_as_json=True),
}


class BundledCounter(Counter):
    """Uses `encoding`, or else the one that suits each model. A vocabulary is loaded when it is first needed."""

    def __init__(self, encoding: str | None = None) -> None:
        self._encoding = encoding

    def is_loaded(self, model: str) -> bool:
        return self._encoding_for(model) in _loaded

    def _count_slice(self, text: str, model: str) -> int:
        encoding = self._encoding_for(model)
        # `truncate` also gives the whole count. `batch_count` takes far longer to start than a short text to count.
        tokens: int = toktok.truncate(text, sys.maxsize, encoding)[1]
        _loaded.add(encoding)
        return tokens

    def _encoding_for(self, model: str) -> str:
        return self._encoding or ("cl100k_base" if _OLDER_OPENAI.search(model) else "o200k_base")

    def count_prompt(self, prompt: Prompt, model: str) -> int:
        count = partial(self.count, model=model)
        tokens = sum(map(count, prompt.bare_texts))
        family = next((family for name, family in _FAMILIES.items() if re.search(name, model.lower())), Family())
        messages = _with_definitions(prompt, family)
        if not messages:
            return tokens
        # A function's name is counted once, however many results answer the same call.
        name_tokens = {call.id: count(call.name) for message in messages for call in message.tool_calls}
        for message in messages:
            if message.role == "tool":
                tokens += _MESSAGE_TOKENS + _RESULT_TOKENS + name_tokens.get(message.tool_call_id, count(message.name))
            elif any(message.texts) or not message.tool_calls:
                tokens += _MESSAGE_TOKENS + count(message.role) + (1 + count(message.name) if message.name else 0)
            tokens += sum(map(count, message.texts))
            for call in message.tool_calls:
                tokens += _MESSAGE_TOKENS + _CALL_TOKENS + count(call.name) + count(call.arguments)
            tokens += _PARALLEL_CALLS_TOKENS * (len(message.tool_calls) > 1)
        # Hosts show the model its own reasoning since the user's last message, and drop what is older.
        turn = takewhile(lambda message: message.role != "user", reversed(prompt.messages))
        tokens += sum(count(message.reasoning) for message in turn if message.reasoning)
        if prompt.forced_function:
            tokens += _FORCED_CALL_TOKENS + count(prompt.forced_function)
        if prompt.functions:
            tokens += _TOOLS_TOKENS + family.tool_instruction_tokens
        elif prompt.response_format:
            tokens += _RESPONSE_FORMAT_TOKENS
        return tokens + family.reply_tokens

    def output_framing(self, prompt: Prompt, model: str) -> OutputFraming:
        if not prompt.functions or not _OPENAI_CHAT.search(model):
            return OutputFraming()
        if prompt.forced_function:
            # The prompt has already named the function, so only its arguments are generated.
            return OutputFraming(one_call=-TOOL_CALL_TOKENS - self.count(prompt.forced_function, model))
        return OutputFraming(no_call=1, several_calls=_PARALLEL_CALLS_TOKENS)


def _with_definitions(prompt: Prompt, family: Family) -> list[Message]:
    """Tools and the response's schema go at the end of the system message."""
    sections = []
    if prompt.functions and family.shows_tools_as_json:
        sections += [json.dumps(function.as_tool(), ensure_ascii=False) for function in prompt.functions]
    elif prompt.functions:
        sections.append(tools_section(prompt.functions))
    if prompt.response_format:
        sections.append(response_format_section(prompt.response_format))
    messages = prompt.messages
    if not sections:
        return messages
    if messages and messages[0].role in ("system", "developer"):
        sections, messages = messages[0].texts + sections, messages[1:]
    return [Message("system", ["\n\n".join(sections)]), *messages]
