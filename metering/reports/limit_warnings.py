"""Warnings about limits of a key and of its customer that do not go together."""

from collections.abc import Iterator

import sqlalchemy as sa

from metering.accounts import Customer, Key
from metering.accounts.keys import list_keys
from metering.core.config import Config
from metering.core.patterns import overlap
from metering.core.text import quoted_names
from metering.core.times import now_ms
from metering.reports.warnings import unknown_upstreams


def models_within(key: Key, customer: Customer) -> list[str]:
    """The key's patterns that the customer's leave something of, or the customer's if the key has none."""
    if not (key.models and customer.models):
        return list(key.models or customer.models or ["*"])
    return [own for own in key.models if any(overlap(own, allowed) for allowed in customer.models)]


def barred_by_customer(key: Key, customer: Customer) -> Iterator[str]:
    if barred := set(key.models) - set(models_within(key, customer)):
        yield f"The key's customer may use only {quoted_names(customer.models)}, so {quoted_names(barred)} is refused."
    if customer.upstreams and (barred := set(key.upstreams) - set(customer.upstreams)):
        yield (
            f"The key's customer may use only the upstreams {quoted_names(customer.upstreams)}, so the key cannot "
            f"reach {quoted_names(barred)}."
        )


def customer_warnings(connection: sa.Connection, config: Config, before: Customer, after: Customer) -> list[str]:
    if (before.models, before.upstreams) == (after.models, after.upstreams):
        return []
    active = (key for key in list_keys(connection, after.id) if key.status(now_ms()) == "active")
    cut_off = {key.name for key in active if _is_cut_off(key, after) and not _is_cut_off(key, before)}
    warnings = unknown_upstreams(set(after.upstreams) - set(before.upstreams), config, "its keys cannot reach it")
    if cut_off:
        warnings.append(
            f"Every request of {quoted_names(cut_off)} is refused from now on: a key needs a model and an upstream "
            "that both it and its customer allow."
        )
    return warnings


def _is_cut_off(key: Key, customer: Customer) -> bool:
    has_no_upstream = key.upstreams and customer.upstreams and set(key.upstreams).isdisjoint(customer.upstreams)
    return bool(has_no_upstream) or not models_within(key, customer)
