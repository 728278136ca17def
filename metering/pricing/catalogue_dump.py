"""Prints the data of `genai-prices` as JSON, in the shape of `catalogue.Provider`.

It runs as a script in a process of its own: importing that package takes about 100 MB, which Python never gives back.
Its argument is a JSON object that maps that package's name for a rate to the `name` and `per` of our unit.
"""

import json
import sys
from datetime import UTC, date, datetime, time
from typing import Any

_UNITS: dict[str, tuple[str, int]] = {}
# The last word of their name for a rate says how many it pays for.
_SCALES = {"mtok": 1_000_000, "kcount": 1_000}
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
            unit, per = _UNITS[name]
            scale = _SCALES[name.rpartition("_")[2]]
            steps = [(-1, getattr(price, "base", price)), *((t.start, t.price) for t in getattr(price, "tiers", ()))]
            sheet["rates"][unit] = [(above, str(rate * per / scale)) for above, rate in steps]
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

    _UNITS.update(json.loads(sys.argv[1]))
    data = {
        p.id: {"resells": p.fallback_model_providers or [], "models": list(map(_model, p.models))} for p in providers
    }
    json.dump(data, sys.stdout, separators=(",", ":"))
