"""What a rerate changed, why it changed nothing, and what it left unpriced."""

from typing import Annotated

import msgspec
from msgspec import Meta

from metering.core.money import format_nanos
from metering.core.phrases import counted, money
from metering.core.text import quoted_names
from metering.core.times import format_time, month_of
from metering.ledger.posting import Ledger
from metering.ledger.rerate import Findings, Rerated
from metering.pricing import wording
from metering.pricing.book import ANY_MODEL, current_book
from metering.pricing.gaps import Cause
from metering.pricing.model_names import undated
from metering.pricing.status import superseded_prices
from metering.reports.models_in_use import models_in_use

MAX_CAUSES = 100


class Unpriced(msgspec.Struct, frozen=True):
    """Requests of one model that have no amount, for one cause."""

    model: str | None
    requests: int
    first_started_at: str
    cause: Cause
    currency: Annotated[str, Meta(description="The one that has no exchange rate.")] | None
    problem: str
    remedy: str

    @property
    def text(self) -> str:
        count = counted(self.requests, "request")
        return f"Still unpriced: {count} of {wording.model_name(self.model)}. {self.problem} {self.remedy}"


class RerateResult(msgspec.Struct, frozen=True):
    """`entries` counts the entries corrected, and `newly_unpriced` those of them that lost their amount."""

    entries: int
    amount_change: str
    cost_change: str
    newly_unpriced: int
    dry_run: bool
    examined: Annotated[int, Meta(description="The entries that matched, whether or not they differed.")]
    still_unpriced: Annotated[int, Meta(description="Those of them that have no amount afterwards.")]
    unpriced: Annotated[list[Unpriced], Meta(description=f"Why, for the {MAX_CAUSES} most frequent causes.")]
    why_unchanged: Annotated[str, Meta(description="Given if no entry is corrected.")] | None


def rerate_result(ledger: Ledger, done: Rerated, found: Findings, models: set[str], dry_run: bool) -> RerateResult:
    """`models` are those that the run was narrowed to."""
    unpriced = []
    for (model, gap), count in found.unpriced.most_common(MAX_CAUSES):
        first_ms = found.first_start_ms[model, gap]
        advice = gap.problem(ledger.zone), gap.remedy(first_ms, ledger.zone)
        unpriced.append(Unpriced(model, count, format_time(first_ms), gap.cause, gap.currency, *advice))
    changes = format_nanos(done.amount_change_nanos), format_nanos(done.cost_change_nanos)
    why = None if done.entries else _why_unchanged(ledger, found, models)
    return RerateResult(
        done.entries, *changes, done.unpriced, dry_run, found.examined, found.unpriced.total(), unpriced, why
    )


def rerate_effects(ledger: Ledger, done: Rerated, found: Findings, opening: str) -> list[str]:
    """What a dry run would change. `opening` comes before the number of requests."""
    if not done.entries:
        return []
    amount, cost = (money(each, ledger.currency) for each in (done.amount_change_nanos, done.cost_change_nanos))
    effects = [f"{opening} {counted(done.entries, 'request')}: revenue changes by {amount}, and cost by {cost}."]
    if done.unpriced:
        effects.append(f"{counted(done.unpriced, 'request')} would no longer have an amount.")
    if found.losing_cost:
        effects.append(f"The cost of {counted(found.losing_cost, 'request')} would become unknown, which is no saving.")
    if found.in_closed_months:
        effects.append(
            f"Closed months do not change, so the corrections of {counted(found.in_closed_months, 'request')} are "
            f"booked in {month_of(found.closed_until_ms, ledger.zone)}, and appear on that month's invoices."
        )
    return effects


def _why_unchanged(ledger: Ledger, found: Findings, models: set[str]) -> str:
    if not found.examined:
        wanted = {undated(model.lower()) for model in models}
        near = {model for _, model in models_in_use(ledger) if undated(model.lower()) in wanted} if models else set()
        hint = f" A model is named as it was served, such as {quoted_names(near - models)}." if near - models else ""
        return f"No request matches the range and the filters.{hint}"
    if found.unpriced.total() >= found.examined:
        return f"The price book still gives no amount for the {counted(found.examined, 'request')} examined."
    why = f"The price book gives the same figures as before for the {counted(found.examined, 'request')} examined."
    names = {ANY_MODEL, *found.models, *map(undated, found.models)}
    prices = [price for price in current_book(ledger.db).prices if price.model in names and price.ever_in_force]
    newest = max(prices, key=lambda price: price.id, default=None)
    if newest and newest.effective_from_ms > found.last_start_ms:
        start = wording.readable_time(newest.effective_from_ms, ledger.zone)
        why += f" Price {newest.id}, the newest for them, starts only later, at {start}."
    elif newest and (winner := superseded_prices(prices, found.last_start_ms).get(newest.id)):
        why += f" Price {newest.id}, the newest for them, is superseded by price {winner}, which starts later."
    return why
