"""Writes a maximum into a request, in the field that its upstream takes."""

import re

from metering.meter import Call
from metering.meter.request.maximums import longest_answer
from metering.upstreams.target import Target

# These take the newer of chat's two fields, and their reasoning models refuse the older.
_NEWER_FIELD_PROVIDERS = ("openai", "azure")
_NEWER_FIELD_MODELS = re.compile(r"o\d|gpt-[5-9]")
# These ignore the newer one.
_OLDER_FIELD_PROVIDERS = ("deepseek",)


def within(call: Call, most_tokens: int | None, target: Target) -> Call:
    """The call with a maximum of at most `most_tokens`, if that is given, which the upstream cannot overlook."""
    own_fields = call.route.protocol.output.maximums
    tokens = call.max_output_tokens
    if most_tokens and tokens is None:
        tokens = min(most_tokens, longest_answer(call.model) or most_tokens)
    elif most_tokens and tokens:
        tokens = min(most_tokens, tokens)
    if not tokens or not own_fields:
        return call

    field, is_required = _field_for(call.model, target) if len(own_fields) > 1 else (own_fields[0], True)
    call = call.with_maximum(tokens, field, add_always=is_required)
    return call.with_reasoning_below(most_tokens) if most_tokens else call


def _field_for(model: str, target: Target) -> tuple[str, bool]:
    """The field for a chat request, and whether the other one will not do."""
    if target.settings.max_tokens_field:
        return target.settings.max_tokens_field, True
    if target.provider in _NEWER_FIELD_PROVIDERS or _NEWER_FIELD_MODELS.match(model):
        return "max_completion_tokens", False
    return "max_tokens", target.provider in _OLDER_FIELD_PROVIDERS
