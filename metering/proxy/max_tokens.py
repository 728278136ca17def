"""Writes a maximum into a request, in the field that its upstream takes."""

import re

from msgspec.structs import replace

from metering.core.errors import Invalid
from metering.meter import Call
from metering.meter.request.named_models import NESTED_OUTPUT, NamedModel
from metering.meter.request.output_limits import longest_answer
from metering.upstreams.target import Target

# These take chat's newer field, `max_completion_tokens`, and their reasoning models refuse `max_tokens`.
_NEWER_FIELD_PROVIDERS = ("openai", "azure")
_NEWER_FIELD_MODELS = re.compile(r"o\d|gpt-[5-9]|(.*[./])?openai\.")
# These ignore `max_completion_tokens`.
_OLDER_FIELD_PROVIDERS = ("deepseek",)


def with_max_tokens(call: Call, limit: int | None, target: Target) -> Call:
    """The call with its maximum lowered to `limit`, if that is given, in a form that the upstream cannot overlook."""
    output, asked = call.route.protocol.output, call.max_output_tokens
    if asked is None and call.route.protocol.needs_maximum:
        remedy = f'Set its own maximum, such as "{output.maximums[0]}".' if output.maximums else "Use a key with none."
        message = (
            f'This key or its customer has a limit, and the proxy cannot limit the output of "{call.model}". {remedy}'
        )
        raise Invalid(message, "maximum_required")
    tokens = asked
    if limit:
        tokens = min(limit, (longest_answer(call.model) or limit) if asked is None else asked)
    if not tokens or not output.maximums:
        return call

    field, is_required = _field_for(call.model, target) if len(output.maximums) > 1 else (output.maximums[0], True)
    given = call.output_fields
    # A maximum in quotes becomes a number, since some hosts take it for a mistake and go on with none.
    changes = output.maximums_at_most(given, tokens)
    if asked is None or tokens < asked:
        changes |= output.budgets_below(given, tokens)
    elif limit:
        changes |= output.budgets_below(given, limit)
    if field not in given and (is_required or given.keys().isdisjoint(output.maximums)):
        changes[field] = tokens
    return replace(call, changes=call.changes | changes, max_output_tokens=output.maximum(given | changes))


def with_nested_max_tokens(call: Call, limit: int | None, default: int | None) -> Call:
    """Lowers the maximums of the call's named models to `limit`, and gives `default` to those that have none."""
    return replace(call, named_models=tuple(_capped(model, limit, default) for model in call.named_models))


def _capped(model: NamedModel, limit: int | None, default: int | None) -> NamedModel:
    given, asked = model.given | model.changes, model.max_output_tokens
    changes = NESTED_OUTPUT.budgets_below(given, limit) if limit else {}
    tokens = min(asked, limit or asked) if asked else default
    if model.maximum_field and tokens:
        if not asked:
            tokens = min(tokens, longest_answer(model.name or "") or tokens)
        changes |= NESTED_OUTPUT.maximums_at_most(given, tokens)
        if tokens != asked:
            changes |= NESTED_OUTPUT.budgets_below(given, tokens)
        if model.maximum_field not in given:
            changes[model.maximum_field] = tokens
    return replace(model, changes=model.changes | changes)


def _field_for(model: str, target: Target) -> tuple[str, bool]:
    """The field for a chat request, and whether it must be added even if the request has the other one."""
    if target.settings.max_tokens_field:
        return target.settings.max_tokens_field, True
    if target.provider in _NEWER_FIELD_PROVIDERS or _NEWER_FIELD_MODELS.match(model):
        return "max_completion_tokens", False
    return "max_tokens", target.provider in _OLDER_FIELD_PROVIDERS
