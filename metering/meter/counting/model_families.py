"""How families of models frame a prompt, where that is not GPT-4o's way. The figures are fitted to real traffic."""

import re

import msgspec


class Family(msgspec.Struct, frozen=True):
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


def family_of(model: str) -> Family:
    return next((family for name, family in _FAMILIES.items() if re.search(name, model.lower())), Family())
