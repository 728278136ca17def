"""Warnings about prices and keys that are valid, but are probably mistakes."""

from collections.abc import Iterable, Sequence

from metering.accounts import Key
from metering.core.config import Config
from metering.pricing import Price

_MOST_NAMED = 3


def price_warnings(prices: Sequence[Price], config: Config) -> list[str]:
    """One warning for each kind of mistake, however many of the prices have it."""
    upstreams = filter(None, (price.upstream for price in prices))
    warnings = _unknown_upstreams(upstreams, config, "no proxied request gets its prices")
    if models := {price.model for price in prices if "output" in price.rates and "input" not in price.rates}:
        warnings.append(
            f"There is an output rate but no input rate for {_named(models)}, so prompts are not charged. "
            "Add the price again with both; an input rate of 0 says that they are free."
        )
    return warnings


def key_warnings(key: Key, config: Config) -> list[str]:
    return _unknown_upstreams(key.upstreams, config, "the key cannot reach it")


def _unknown_upstreams(names: Iterable[str], config: Config, effect: str) -> list[str]:
    configured = {upstream.name for upstream in config.upstreams}
    if not (unknown := set(names) - configured):
        return []
    others = f" They have {_named(configured)}." if configured else ""
    return [f"The settings have no upstream {_named(unknown)}, so {effect}.{others}"]


def _named(names: set[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(f'"{name}"' for name in sorted(names)[:_MOST_NAMED]) + more
