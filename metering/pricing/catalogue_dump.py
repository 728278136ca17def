"""Prints the data of `genai-prices` as JSON, in the shape of `catalogue.Provider`.

It runs as a script in a process of its own: importing that package takes about 100 MB, which Python never gives back.
"""

import json
import sys
from datetime import UTC, date, datetime, time
from typing import Any

# Their name for a rate, our unit, and the power of ten between the two scales. We meter none of their other units.
_UNITS = {
    "input_mtok": ("input", 0),
    "output_mtok": ("output", 0),
    "cache_read_mtok": ("cache_read", 0),
    "cache_write_mtok": ("cache_write", 0),
    "cache_write_1h_mtok": ("cache_write_1h", 0),
    "input_audio_mtok": ("input_audio", 0),
    "output_audio_mtok": ("output_audio", 0),
    "output_image_mtok": ("output_image", 0),
    "web_searches_kcount": ("web_search", -3),
    "requests_kcount": ("request", -3),
}
# Providers have three words for what an entry calls its service tier.
_TIER_KEYS = ("service_tier", "processing", "speed")


def _clause(clause: Any) -> list[Any]:
    ((kind, value),) = vars(clause).items()
    if isinstance(value, list):
        return [kind.rstrip("_"), "", [_clause(part) for part in value]]
    return [kind, value if kind == "regex" else value.lower()]


def _ms(day: date, at: time) -> int:
    return int(datetime.combine(day, at, at.tzinfo or UTC).timestamp()) * 1000


def _sheet(prices: Any, constraint: Any, tier: str | None = None) -> dict[str, Any]:
    sheet: dict[str, Any] = {"rates": {}, "tier": tier}
    for name, price in vars(prices).items():
        if name in _UNITS and price is not None:
            unit, shift = _UNITS[name]
            steps = [(-1, getattr(price, "base", price)), *((t.start, t.price) for t in getattr(price, "tiers", ()))]
            sheet["rates"][unit] = [(above, str(rate.scaleb(shift))) for above, rate in steps]
    if hasattr(constraint, "start_date"):
        sheet["from_ms"] = _ms(constraint.start_date, time())
    elif constraint is not None:
        sheet["daily_ms"] = [
            _ms(date(1970, 1, 2), at) % 86_400_000 for at in (constraint.start_time, constraint.end_time)
        ]
    return sheet


def _model(model: Any) -> dict[str, Any]:
    dated = isinstance(model.prices, list)
    return {
        "id": model.id,
        "match": _clause(model.match),
        "context_tokens": model.context_window,
        "sheets": [_sheet(p.prices, p.constraint) for p in model.prices] if dated else [_sheet(model.prices, None)],
        "tiers": [
            _sheet(variant.prices, variant.constraint, tier)
            for variant in model.price_variants or ()
            for key, tier in variant.when.items()
            if key in _TIER_KEYS and len(variant.when) == 1
        ],
    }


if __name__ == "__main__":
    from genai_prices.data import providers

    data = {
        p.id: {"resells": p.fallback_model_providers or [], "models": list(map(_model, p.models))} for p in providers
    }
    json.dump(data, sys.stdout, separators=(",", ":"))
