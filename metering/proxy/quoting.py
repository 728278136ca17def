"""What a call may come to at most, before it is forwarded."""

import re

from msgspec.structs import replace

from metering import pricing
from metering.ledger.limits.claims import Claim, Quote
from metering.meter import Call, Counter, Usage, count_prompt

UNCAPPED_TOKENS = 4_096
"""What is held at a time for each answer that has no maximum."""

# The catalogue gives only a model's context. No model writes more than this in one answer, however long that is.
_MOST_OUTPUT_TOKENS = 128_000
# The provider may count with another tokenizer, and frame the prompt in its own way.
_MARGIN_PERCENT = 15
_MARGIN_TOKENS = 8
_MEDIA_IN_BODY = (b'"audio', b'_audio"', b'odalities"', b'"image_generation"')
_MEDIA_IN_NAME = ("audio", "image", "tts")
# Anthropic's fast mode is priced as a tier, but is asked for in a field of its own.
_FAST_MODE = re.compile(rb'"speed"\s*:\s*"fast"')


def quoted(claim: Claim, call: Call, counter: Counter, book: pricing.PriceBook, currency: str) -> Claim:
    """The claim with its price and the output that it wants held. It counts the prompt, which may take a while."""
    request = claim.request
    subject = pricing.Subject(
        customer_id=request.customer_id,
        upstream=request.upstream,
        provider=request.provider,
        requested_model=request.model,
        model=None,
        service_tier=None,
        started_at_ms=request.started_at_ms,
    )
    counted = count_prompt(call, counter)
    padded = counted * (100 + _MARGIN_PERCENT) // 100 + _MARGIN_TOKENS
    media = any(word in call.model for word in _MEDIA_IN_NAME) or any(word in call.body for word in _MEDIA_IN_BODY)
    tier = "fast" if _FAST_MODE.search(call.body) else call.service_tier
    ceiling = pricing.ceiling(book, currency, replace(subject, service_tier=tier), padded, media=media)
    if ceiling is None:
        return claim
    # The margin and the dearest rate guard against different surprises. Taking both for every call would leave a good
    # part of a budget unusable, so a call gets the larger, and both only if it asks to write to the cache.
    plain_nanos = pricing.rate(book, currency, subject, Usage(uncached_input_tokens=padded)).amount_nanos or 0
    dearest_nanos = ceiling.most_nanos(padded if b'"cache_control"' in call.body else counted, 0)

    answers = max(call.answers, 1)
    if call.max_output_tokens is not None:
        wanted = least = call.max_output_tokens
    elif call.stream or not (context := pricing.context_tokens(request.provider, request.model)):
        wanted, least = UNCAPPED_TOKENS, 1
    else:
        wanted, least = max(min(context - counted, _MOST_OUTPUT_TOKENS), 1), 1
    return replace(
        claim,
        quote=Quote(max(plain_nanos, dearest_nanos), ceiling.output_nanos),
        wanted_tokens=wanted * answers,
        least_tokens=least * answers,
        answers=answers,
    )
