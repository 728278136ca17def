"""Turns OpenAI's and Anthropic's rows into statement lines. Their files and their APIs use the same terms."""

import re
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from fractions import Fraction

from metering.core.errors import Invalid
from metering.reconciliation.statement import SEARCH_MODEL, SEARCHES, Line

_OPENAI_UNITS = (("cache write", "cache_write"), ("cached", "cache_read"), ("input", "input"), ("output", "output"))
_OPENAI_QUANTITIES = {"tokens": 1, "1000_tokens": 1000}
_ANTHROPIC_NAMES = {
    "input": ("uncached_input_tokens", "input_no_cache"),
    "cache_read": ("cache_read_input_tokens", "input_cache_read"),
    "cache_write": (
        *("cache_creation.ephemeral_5m_input_tokens", "cache_creation.ephemeral_1h_input_tokens"),
        *("input_cache_write", "input_cache_write_5m", "input_cache_write_1h"),
    ),
    "output": ("output_tokens", "output"),
}


def disjoint_counts(all_input: int, cache_read: int, cache_write: int, output: int, where: str) -> dict[str, int]:
    if cache_read + cache_write > all_input:
        raise Invalid(
            f"{where}: input_tokens must include the cached tokens, but is less than they are. "
            "If it leaves them out, name the column uncached_input_tokens."
        )
    uncached = all_input - cache_read - cache_write
    return {"input": uncached, "cache_read": cache_read, "cache_write": cache_write, "output": output}


def openai_usage(
    day: date, model: str, batch: bool, count: Callable[[str], int], requests: int | None, where: str
) -> Line:
    names = ("input_tokens", "input_cached_tokens", "input_cache_write_tokens", "output_tokens")
    all_input, cache_read, cache_write, output = map(count, names)
    counts = disjoint_counts(all_input, cache_read, cache_write, output, where)
    return Line(day=day, model=model, batch=batch, counts=counts, requests=requests)


def openai_cost(
    day: date, line_item: str, dollars: Decimal, quantity: Decimal | int | None, quantity_unit: str
) -> Line:
    """A line item is free text: `gpt-4o-2024-08-06, cached input`, `batch api | gpt-audio audio, output`."""
    text = line_item.lower().replace("_", " ")
    if text.startswith("web search"):
        return Line(day=day, model=SEARCH_MODEL, cost=Fraction(dollars), unit=SEARCHES)
    product, _, charge = line_item.rpartition("|")[2].lower().partition(",")
    unit = next((unit for word, unit in _OPENAI_UNITS if word in charge.replace("_", " ")), None)
    scale = _OPENAI_QUANTITIES.get(quantity_unit.lower())
    if unit is None and scale and "embedding" in product:
        unit = "input"
    return Line(
        day=day,
        model=re.sub(r" (?:text|audio|image)$", "", product.strip()),
        batch=text.startswith("batch"),
        cost=Fraction(dollars),
        unit=unit,
        quantity=round(quantity * scale) if unit and scale and quantity is not None else None,
    )


def anthropic_usage(
    day: date, model: str, tier: str, counts: dict[str, int], searches: int, requests: int | None
) -> list[Line]:
    lines = [Line(day=day, model=model, batch="batch" in tier.lower(), counts=counts, requests=requests)]
    if searches:
        lines.append(Line(day=day, model=SEARCH_MODEL, counts={SEARCHES: searches}))
    return lines


def anthropic_cost(day: date, model: str, tier: str, cost_type: str, token_type: str, dollars: Fraction) -> Line:
    cost_type = cost_type.lower()
    if cost_type == "web_search":
        return Line(day=day, model=SEARCH_MODEL, cost=dollars, unit=SEARCHES)
    if cost_type not in ("", "token", "tokens"):
        model = cost_type.replace("_", " ")
    unit = next((unit for unit, names in _ANTHROPIC_NAMES.items() if token_type.lower() in names), None)
    return Line(day=day, model=model, batch="batch" in tier.lower(), cost=dollars, unit=unit)
