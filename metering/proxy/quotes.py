"""Works out the most that a call may cost, and so how much to hold before it is forwarded."""

from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from math import ceil

import msgspec
from msgspec.structs import replace

from metering import pricing
from metering.budgets.hold_requests import Estimate, Fallback, HoldRequest, Quote, Unpriced
from metering.ledger.records import Request
from metering.meter import Call, Usage
from metering.meter.counting.prompt_bound import PromptBound
from metering.meter.request.media import Media
from metering.meter.request.named_models import NESTED_OUTPUT, NamedModel
from metering.meter.request.output_limits import longest_answer
from metering.pricing import Ceiling, PriceBook
from metering.pricing.ceilings import is_usual_tier

UNCAPPED_TOKENS = 4_096
"""What is held at a time for each answer that has no maximum. It is also a maximum that nearly every model accepts."""

# The catalogue gives only a model's context. No model writes more than this in one answer, however long that is.
_MAX_OUTPUT_TOKENS = 128_000
# OpenAI's Responses refuses a lower maximum.
_LOWEST_MAXIMUM_TOKENS = 16
# For each call of a tool's model that takes no maximum. A large image of high quality is about 6,000.
_TOOL_OUTPUT_TOKENS = 8_192
# The provider may count with another tokenizer, and frame the prompt in its own way.
_MARGIN_PERCENT = 15
_MARGIN_TOKENS = 8
# Reserved under `tokens_per_minute` for each answer that has no maximum. Most answers are shorter.
_USUAL_ANSWER_TOKENS = 1_024
_MEDIA_IN_NAME = ("audio", "image", "tts")


class _Cost(msgspec.Struct, frozen=True):
    """The most that one model charges for reading the prompt once, and its highest rates."""

    prompt_nanos: int
    rates: Ceiling


def subject_of(request: Request, tier: str | None = None, model: str | None = None) -> pricing.Subject:
    return pricing.Subject(
        customer_id=request.customer_id,
        upstream=request.upstream,
        provider=request.provider,
        requested_model=request.model,
        model=model,
        service_tier=tier,
        started_at_ms=request.started_at_ms,
        region=request.region,
    )


def estimate_of(call: Call, prompt: PromptBound) -> Estimate:
    """A maximum that only a limit wrote in says little about the answer, so the call counts as having none."""
    most, answers = call.max_output_tokens, max(call.answers, 1)
    is_written = call.changes and call.route.protocol.output.maximum(replace(call, changes={}).output_fields) is None
    if most is None or is_written:
        usual = min(most or _USUAL_ANSWER_TOKENS, _USUAL_ANSWER_TOKENS)
        return Estimate(prompt.max_tokens + answers, prompt.max_tokens + answers * usual)
    tokens = max(prompt.max_tokens + answers * most, 1)
    return Estimate(tokens, tokens)


def with_quote(
    asked: HoldRequest, call: Call, prompt: PromptBound, header_tier: str | None, book: PriceBook, currency: str
) -> HoldRequest:
    """Adds the price, and the output tokens to hold. If one of the call's models has no price, it says which."""
    costs: list[tuple[NamedModel, _Cost]] = []
    for model in (NamedModel(name=call.model, role="alternative", field="model"), *call.named_models):
        if model.role == "unbilled":
            continue
        cost = _cost_of(model, asked.request, call, prompt, header_tier, book, currency) if model.name else None
        if cost is None:
            return replace(asked, unpriced=Unpriced(model.name, model.field, call.rated_units))
        costs.append((model, cost))

    output, given, answers = call.route.protocol.output, call.output_fields, max(call.answers, 1)
    asked = replace(
        asked,
        quote=Quote(costs[0][1].prompt_nanos, costs[0][1].rates.output_nanos),
        spare_nanos=ceil(prompt.unseen_tokens * costs[0][1].rates.input_nanos),
        answers=answers,
        extra_tokens=prompt.predicted_tokens + output.reasoning_beyond(given),
        names=output.given_names(given),
    )
    asked = _with_output(asked, call, prompt, [model for model, _ in costs if _shares_maximum(model)], book)
    if len(costs) > 1:
        asked = _with_named_models(asked, call, prompt, costs, book)
    if call.units or call.tool_units:
        assert asked.quote
        rates = [cost.rates for _, cost in costs]
        fees = _units_nanos(call.units.items(), rates) + answers * _units_nanos(call.tool_units.items(), rates)
        asked = replace(asked, quote=replace(asked.quote, other_nanos=asked.quote.other_nanos + fees))
    return _with_media_tokens(asked, call, call.media, costs[0][1].rates) if call.media else asked


def _with_media_tokens(asked: HoldRequest, call: Call, media: Media, rates: Ceiling) -> HoldRequest:
    """No maximum can be written for an image or for audio, and it cannot be cut, so its bound is held in full."""
    assert asked.quote
    nanos = asked.quote.other_nanos
    if media.reports_tokens and not any(map(rates.units.get, call.rated_units)):
        nanos += ceil(media.most_input_tokens * rates.input_nanos + media.most_output_tokens * rates.output_nanos)
    advice = ", which is the most that it can cost. Ask for fewer or smaller images, or send less audio or text."
    return replace(asked, quote=Quote(asked.quote.prompt_nanos, Fraction(), nanos), advice=advice)


def _cost_of(
    model: NamedModel,
    request: Request,
    call: Call,
    prompt: PromptBound,
    header_tier: str | None,
    book: PriceBook,
    currency: str,
) -> _Cost | None:
    # Anthropic's fast mode is priced as a tier, but is asked for in a field of its own.
    tiers = (model.tier, call.service_tier, call.media.variant if call.media else call.speed, header_tier)
    tier = next((tier for tier in tiers if not is_usual_tier(tier)), None)
    subject = replace(subject_of(request), requested_model=model.name)
    counted, padded = prompt.count.tokens, _padded(prompt)
    media = bool(prompt.has_media or call.media) or any(word in (model.name or "").lower() for word in _MEDIA_IN_NAME)
    classes = ("input_image", "input_video") * prompt.has_attachments + ("cache_write_12h",) * prompt.writes_cache

    def ceiling(tier: str | None, units: tuple[str, ...]) -> Ceiling | None:
        at_tier = replace(subject, service_tier=tier)
        return pricing.ceiling(
            book, currency, at_tier, padded, media=media, classes=classes, region=call.region, units=units
        )

    # A tool's model does not make the route's own units.
    units = () if model.role == "tool" else call.rated_units
    highest = ceiling(tier, units)
    if highest is None and model.units:
        # A tool's model may be priced by its tokens or by the tool's unit.
        highest = ceiling(tier, units := model.units)
    if highest is None:
        return None
    # The margin covers a wrong count, and the highest rate covers a wrong class of token. Holding both for every call
    # would leave much of a budget unusable, so a call gets the larger, and both only if it asks for a higher rate.
    usage = Usage(uncached_input_tokens=padded)
    plain = (pricing.rate(book, currency, replace(subject, region=region), usage) for region in highest.regions)
    usual = tier and ceiling(None, units)
    asks_for_premium = prompt.writes_cache or (usual and usual.input_nanos < highest.input_nanos)
    highest_nanos = highest.most_nanos(padded if asks_for_premium else counted, 0)
    return _Cost(max(highest_nanos, *(charge.amount_nanos or 0 for charge in plain)), highest)


def _padded(prompt: PromptBound) -> int:
    return prompt.max_tokens * (100 + _MARGIN_PERCENT) // 100 + _MARGIN_TOKENS


def _shares_maximum(model: NamedModel) -> bool:
    return model.role != "tool" and not model.maximum_field


def _with_output(
    asked: HoldRequest, call: Call, prompt: PromptBound, models: list[NamedModel], book: PriceBook
) -> HoldRequest:
    """`models` are those to which the request's maximum applies."""

    def for_all_answers(each: int) -> int:
        return (each + asked.extra_tokens) * asked.answers

    if call.max_output_tokens is not None:
        tokens = for_all_answers(call.max_output_tokens)
        return replace(asked, wanted_tokens=tokens, min_tokens=tokens)
    if least := call.least_held_tokens:
        return replace(asked, wanted_tokens=max(UNCAPPED_TOKENS, least), min_tokens=least, grows=True)
    one_is_billed = all(model.role in ("alternative", "unbilled") for model in call.named_models)
    if call.stream and not call.background and not prompt.count.may_hide_usage and one_is_billed:
        # The stream shows what it spends, so its hold grows with it, and it is cut when the hold cannot.
        tokens = for_all_answers(UNCAPPED_TOKENS)
        return replace(asked, wanted_tokens=tokens, min_tokens=1 if asked.answers == 1 else tokens, grows=True)

    # This answer cannot be stopped in time. Either its highest possible cost is held, or it is given a maximum.
    longest, accepted, guessed = zip(*(_lengths(asked.request, model, prompt, book) for model in models), strict=True)
    return replace(
        asked,
        wanted_tokens=for_all_answers(max(longest)),
        min_tokens=for_all_answers(_LOWEST_MAXIMUM_TOKENS if asked.answers == 1 else min(accepted)),
        fallback=Fallback(for_all_answers(min(accepted)), wanted_is_guess=any(guessed)),
    )


def _lengths(request: Request, model: NamedModel, prompt: PromptBound, book: PriceBook) -> tuple[int, int, bool]:
    """The model's longest answer, a maximum that it accepts, and whether the first is a guess."""
    assert model.name
    context, longest = book.catalogue.context_tokens(request.provider, model.name), longest_answer(model.name)
    most, accepted = longest or _MAX_OUTPUT_TOKENS, longest or UNCAPPED_TOKENS
    if context:
        most = min(most, max(context - prompt.count.tokens, _LOWEST_MAXIMUM_TOKENS))
        accepted = min(accepted, max(context - _padded(prompt), _LOWEST_MAXIMUM_TOKENS))
    return most, accepted, not (context or longest)


def _with_named_models(
    asked: HoldRequest, call: Call, prompt: PromptBound, costs: list[tuple[NamedModel, _Cost]], book: PriceBook
) -> HoldRequest:
    """A model with no maximum is held at `UNCAPPED_TOKENS`, and at its longest answer if there is room."""

    def own_tokens(model: NamedModel, uncapped: int) -> int:
        """What one of its answers may have, besides what the request's own maximum accounts for."""
        reasoning = NESTED_OUTPUT.reasoning_beyond(call.output_fields | model.given | model.changes)
        if not model.maximum_field:
            return _TOOL_OUTPUT_TOKENS if model.role == "tool" else reasoning if model.given else 0
        return (model.max_output_tokens or uncapped) + (0 if model.role == "tool" else reasoning)

    capped = [own_tokens(model, UNCAPPED_TOKENS) * asked.answers for model, _ in costs]
    longest = [own_tokens(model, _lengths(asked.request, model, prompt, book)[0]) * asked.answers for model, _ in costs]
    quote = _quote_for_all(costs, capped, asked.answers)
    uncapped_nanos = max(_quote_for_all(costs, longest, asked.answers).other_nanos - quote.other_nanos, 0)
    streamed = [
        tokens + asked.wanted_tokens * (model.role == "fallback" and _shares_maximum(model))
        for (model, _), tokens in zip(costs, longest, strict=True)
    ]
    return replace(
        asked,
        quote=quote,
        uncapped_nanos=uncapped_nanos,
        spare_nanos=ceil(prompt.unseen_tokens * sum(cost.rates.input_nanos for _, cost in costs)),
        other_tokens=sum(streamed),
    )


def _quote_for_all(costs: list[tuple[NamedModel, _Cost]], own_tokens: list[int], answers: int) -> Quote:
    """The most expensive alternative, then every fallback in full, and every call of a tool's model."""
    parts = [(model, cost, tokens) for (model, cost), tokens in zip(costs, own_tokens, strict=True)]
    first = [(cost, tokens) for model, cost, tokens in parts if model.role == "alternative"]
    prompt_nanos = max(cost.prompt_nanos for cost, _ in first)
    token_nanos = max(cost.rates.output_nanos for cost, _ in first)
    other_nanos = max(tokens * cost.rates.output_nanos for cost, tokens in first)

    # A later model reads what the earlier ones wrote: `shared` times the request's maximum, and `written` tokens more.
    shared, written = 1, max(tokens for _, tokens in first)
    for model, cost, tokens in parts:
        if model.role == "fallback":
            shares = _shares_maximum(model)
            other_nanos += cost.prompt_nanos + written * cost.rates.input_nanos + tokens * cost.rates.output_nanos
            token_nanos += shared * cost.rates.input_nanos + shares * cost.rates.output_nanos
            shared, written = shared + shares, written + tokens

    # After each call of a tool, the model that called it reads everything again.
    callers = [cost for model, cost, _ in parts if model.role != "tool"]
    again_nanos = max(cost.prompt_nanos for cost in callers)
    again_each = max(cost.rates.input_nanos for cost in callers)
    for model, cost, tokens in parts:
        if model.role == "tool":
            uses, read_each = model.uses, cost.rates.input_nanos + again_each
            once = answers * (cost.prompt_nanos + again_nanos) + tokens * (cost.rates.output_nanos + again_each)
            other_nanos += uses * (once + written * read_each) + uses * (uses - 1) // 2 * tokens * read_each
            token_nanos += uses * shared * read_each
            written += uses * tokens
    return Quote(prompt_nanos, token_nanos, ceil(other_nanos))


def _units_nanos(quantities: Iterable[tuple[str, int | Decimal]], rates: list[Ceiling]) -> int:
    return ceil(sum(Fraction(used) * max(each.units.get(unit, 0) for each in rates) for unit, used in quantities))
