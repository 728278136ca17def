"""Warnings about a key that is valid, but with which no model could be called, or not one that it names."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

import sqlalchemy as sa
from msgspec.structs import replace

from metering import pricing
from metering.accounts import Customer, Key, get_customer
from metering.budgets.budgets import EACH_END_USER, budgets_over, on_either, read_budgets
from metering.budgets.tables import budgets
from metering.budgets.warnings import credit_warnings, spent_warnings
from metering.core.config import Upstream
from metering.core.patterns import is_exact, overlap
from metering.core.text import quoted_names
from metering.core.times import now_ms, to_datetime
from metering.credits.balances import balance_of
from metering.ledger.archived import archives_in
from metering.ledger.owners import Owner
from metering.ledger.posting import Ledger
from metering.pricing.book import ANY_MODEL
from metering.pricing.catalogue import AGGREGATORS
from metering.pricing.tables import prices
from metering.receivables.suspension import Suspension, suspension_of
from metering.reports.filters import Filters
from metering.reports.key_activity import RECENT_DAYS, recent_since_ms
from metering.reports.limit_warnings import barred_by_customer, models_within
from metering.reports.usage import usage_report
from metering.reports.warnings import unknown_upstreams
from metering.usage.named_units import METERED_UNITS

_NO_MODEL = "This key can reach no model"
# A provider's list prices all count, or none does for want of an exchange rate, so a few of them tell.
_LISTINGS_TRIED = 10


def key_warnings(connection: sa.Connection, ledger: Ledger, key: Key) -> list[str]:
    """It may load the list prices, which takes a second, so call it outside a write transaction."""
    if key.revoked_at_ms is not None:
        return [f"{_NO_MODEL}: it is revoked, and stays so. Create a new one."]
    customer = get_customer(connection, key.customer_id)
    found = budgets_over(connection, ledger.zone, customer.id, key.id, key.tags)
    hard = read_budgets(connection, on_either(customer.id, key.id), budgets.c.hard)
    has_hard_limit = customer.prepaid or any(each.covers(key.tags, EACH_END_USER) for each in hard)
    return [
        *_expiry_warnings(ledger, key),
        *_suspension_warnings(suspension_of(connection, ledger.zone, customer.id)),
        *unknown_upstreams(key.upstreams, ledger.config, "the key cannot reach it"),
        *barred_by_customer(key, customer),
        *_Reach(connection, ledger, key, customer).warnings(has_hard_limit),
        *credit_warnings(customer, balance_of(connection, customer.id).before_holds_nanos, ledger.currency),
        *(text for each in found for text in spent_warnings(ledger, each.budget, each.spent_nanos)),
    ]


def recent(ledger: Ledger, filters: Filters, owner: Owner) -> Filters:
    """Narrowed to the last days of a key or a customer."""
    return replace(filters, from_ms=recent_since_ms(ledger), **{f"{owner[0]}_id": owner[1]})


def recently_unpriced_warnings(
    connection: sa.Connection, ledger: Ledger, owner: Owner, covered: Filters | None = None
) -> list[str]:
    """For a key or a customer that comes under a hard limit, which refuses what has no price."""
    wanted = recent(ledger, covered or Filters(), owner)
    if (wanted.tags or wanted.end_user) and (archived := archives_in(connection, wanted.from_ms)):
        wanted = replace(wanted, from_ms=archived[-1].end_ms)  # No rollup has these beside the model.
    rows = usage_report(ledger, wanted, ["model"], connection=connection).rows
    if not (models := [row.group[0] for row in rows if row.group[0] and row.figures.unpriced_requests > 0]):
        return []
    return [
        f"In the last {RECENT_DAYS} days this {owner[0]} used {quoted_names(models)} without a price. Under a hard "
        "limit an unpriced model is refused until it has a price."
    ]


def _expiry_warnings(ledger: Ledger, key: Key) -> Iterator[str]:
    if key.expires_at_ms is not None and key.expires_at_ms <= now_ms():
        expired = to_datetime(key.expires_at_ms, ledger.zone)
        yield f"{_NO_MODEL}: it expired at {expired:%Y-%m-%d %H:%M %Z}. Give it a later expiry, or none."


def _suspension_warnings(suspension: Suspension | None) -> Iterator[str]:
    if suspension and suspension.code == "customer_suspended":
        yield f"{_NO_MODEL}: its customer is suspended. Lift that in the customer's details."
    elif suspension:
        yield f"{_NO_MODEL} until its customer pays what is overdue. {suspension.cause}"


class _Reach:
    """Where each of a key's patterns leads, by the settings, our own prices and the list prices."""

    def __init__(self, connection: sa.Connection, ledger: Ledger, key: Key, customer: Customer) -> None:
        self._connection, self._ledger, self._key = connection, ledger, key.under(customer)
        self._names_models = bool(key.models or customer.models)
        self._usable = [each for each in ledger.config.upstreams if self._key.allows_upstream(each.name)]
        routes = {pattern: self._upstreams_for(pattern) for pattern in models_within(key, customer)}
        self._routes = {pattern: upstreams for pattern, upstreams in routes.items() if upstreams}
        self._unserved = routes.keys() - self._routes.keys()

    def warnings(self, has_hard_limit: bool) -> Iterator[str]:
        # A ledger of imported events has no upstream, and nor has a command beside `serve --upstream`.
        if not self._ledger.config.upstreams:
            return
        if not self._usable:
            customer = self._key.customer_limits
            whose = (
                "the upstreams that it and its customer allow" if customer and customer.upstreams else "its upstreams"
            )
            yield f"{_NO_MODEL}: none of {whose} is in the settings. Correct them, or allow all."
            return
        if self._unserved:
            served = {pattern for each in self._usable for pattern in each.models}
            yield (
                f"{'Some models are out of reach' if self._routes else _NO_MODEL}: no upstream that the key may use "
                f"serves {quoted_names(self._unserved)}. They serve {quoted_names(served) or 'nothing'}, and letter "
                "case counts. Change the key's models or upstreams."
            )
        yield from self._spelling_warnings()
        yield from self._sign_in_warnings()
        if has_hard_limit:
            yield from self._price_warnings()

    def _price_warnings(self) -> Iterator[str]:
        unpriced = [
            pattern
            for pattern, upstreams in self._routes.items()
            if not any(self._has_price(pattern, upstream) for upstream in upstreams)
        ]
        if unpriced:
            yield (
                f"{_NO_MODEL if len(unpriced) == len(self._routes) else 'Some models are out of reach'}: under a hard "
                f"budget or prepaid credit an unpriced model is refused, and "
                f"{quoted_names(unpriced) + ' has no' if self._names_models else 'no model has a'} price in "
                f"{self._ledger.currency}. Add a price, or the exchange rate that it lacks."
            )

    def _spelling_warnings(self) -> Iterator[str]:
        unlisted = []
        for pattern, upstreams in self._routes.items():
            if pattern == "*":
                continue
            known = [name for each in upstreams for name in (*self._own_names(each), *self._listed(each))]
            if any(name == pattern or fnmatchcase(name, pattern) for name in known):
                continue
            if other_case := next((name for name in known if fnmatchcase(name.lower(), pattern.lower())), None):
                yield f'"{pattern}" does not allow "{other_case}", since letter case counts. Correct the key\'s models.'
            elif not any(self._may_offer(pattern, upstream) for upstream in upstreams):
                unlisted.append(pattern)
        if unlisted:
            yield (
                f"Neither your prices nor the list prices of the key's upstreams have a model like "
                f"{quoted_names(unlisted)}. Unless it is new, it is misspelt or belongs to another upstream."
            )

    def _sign_in_warnings(self) -> Iterator[str]:
        reached = {each.name: each for upstreams in self._routes.values() for each in upstreams}
        keyless = [name for name, each in reached.items() if each.forward_key and not each.api_key_env]
        if keyless and not self._key.adopted:
            yield (
                f"Requests to {quoted_names(keyless)} would carry no provider's key: only an adopted secret is "
                "forwarded, and this key's is not. Adopt the caller's own, or set the upstream's api_key_env."
            )

    def _upstreams_for(self, pattern: str) -> list[Upstream]:
        if is_exact(pattern):
            return [each for each in self._usable if each.serves(pattern)][:1]
        return [
            each
            for each in self._usable
            if each.serves(pattern) or any(overlap(pattern, served) for served in each.models)
        ]

    def _may_offer(self, pattern: str, upstream: Upstream) -> bool:
        """False only if the provider has a list of models, and nothing in it is like the pattern."""
        provider, listed = pricing.provider_of(upstream), self._listed(upstream)
        if not listed or provider in AGGREGATORS:
            return True
        if is_exact(pattern):
            return self._book.catalogue.find_listing(provider, pattern) is not None
        # A listing stands for many names, such as those with a region or a date, so one shared word is enough.
        words = re.findall("[a-z][a-z0-9]+", pattern.lower())
        return not words or any(word in name.lower() for word in words for name in listed)

    def _has_price(self, pattern: str, upstream: Upstream) -> bool:
        names = [pattern, *(name for name in self._own_names(upstream) if fnmatchcase(name, pattern))]
        if not is_exact(pattern):
            names += self._listed(upstream)[:_LISTINGS_TRIED]
        for name in (upstream.deployments.get(name, name) for name in names):
            subject = pricing.Subject(
                customer_id=self._key.customer_id,
                upstream=upstream.name,
                provider=pricing.provider_of(upstream),
                requested_model=name,
                model=None,
                service_tier=None,
                started_at_ms=now_ms(),
                region=pricing.region_of(upstream, name),
            )
            billed_by = [(), *((unit,) for unit in METERED_UNITS)]
            if any(pricing.ceiling(self._book, self._ledger.currency, subject, units=units) for units in billed_by):
                return True
        return False

    def _own_names(self, upstream: Upstream) -> Sequence[str]:
        return [*upstream.named_models, *upstream.deployments, *self._priced_names]

    def _listed(self, upstream: Upstream) -> list[str]:
        if (provider := pricing.provider_of(upstream)) is None:
            return []
        catalogue = self._book.catalogue
        owners = (provider, *(catalogue.provider(provider).resells or ()))
        return [model.id for owner in owners for model in catalogue.provider(owner).models]

    @cached_property
    def _priced_names(self) -> list[str]:
        names = sa.select(prices.c.model).distinct().where(prices.c.model != ANY_MODEL).order_by(prices.c.model)
        return list(self._connection.scalars(names))

    @cached_property
    def _book(self) -> pricing.PriceBook:
        return pricing.book_of(self._ledger.db).current(self._connection)
