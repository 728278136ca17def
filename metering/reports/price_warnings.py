"""Prices that are allowed, but are more often a slip than meant."""

from collections.abc import Sequence

from metering.config import Config
from metering.pricing import Price

_MOST_NAMED = 3


def price_warnings(prices: Sequence[Price], config: Config) -> list[str]:
    """One for each kind of slip, however many of the prices have it."""
    warnings, configured = [], [upstream.name for upstream in config.upstreams]
    if unknown := {price.upstream for price in prices if price.upstream and price.upstream not in configured}:
        warnings.append(
            f"The settings have no upstream {_named(unknown)}, so no proxied request gets its prices."
            + (f" They have {_named(set(configured))}." if configured else "")
        )
    if models := {price.model for price in prices if "output" in price.rates and "input" not in price.rates}:
        warnings.append(
            f"There is an output rate but no input rate for {_named(models)}, so prompts are not charged. "
            "Add the price again with both; an input rate of 0 says that they are free."
        )
    return warnings


def _named(names: set[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(f'"{name}"' for name in sorted(names)[:_MOST_NAMED]) + more
