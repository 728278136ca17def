"""What follows from adding or withdrawing prices, worked out before anything is stored.

It may load the catalogue, so call it outside any write transaction.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from metering.core.phrases import counted, money
from metering.core.text import quoted_names
from metering.core.times import now_ms
from metering.db import exact_sum
from metering.ledger.entries import is_live
from metering.ledger.posting import Ledger
from metering.ledger.tables import entries
from metering.ledger.unpriced import BY_SUBJECT, Group, flagged_groups, gap_of
from metering.plans.tables import subscriptions
from metering.pricing import Price, PriceBook, tables, wording
from metering.pricing.book import UNSTORED_ID, current_book
from metering.pricing.gaps import Gaps
from metering.pricing.overlaps import Overlap, blocking, partial_overlaps
from metering.reports.displaced_rates import displacement_warnings
from metering.reports.price_slips import least_size, selections, slip_warnings
from metering.reports.warnings import price_warnings

_MOST_PARTIAL_OVERLAPS = 3

_PLAN_HELD = (
    sa.select(subscriptions.c.plan_id)
    .where(
        subscriptions.c.customer_id == entries.c.customer_id, subscriptions.c.starts_at_ms <= entries.c.started_at_ms
    )
    .order_by(subscriptions.c.starts_at_ms.desc(), subscriptions.c.number.desc())
    .limit(1)
    .correlate(entries)
    .scalar_subquery()
)
"""The id of the plan that an entry's customer held when it started."""


class Plan(msgspec.Struct, frozen=True):
    prices: list[Price]
    """The new ones, with the start that they get."""
    withdrawals: list[Price]
    """Prices in the book, with the time from which they are to be withdrawn."""
    effects: list[str]
    warnings: list[str]
    options: dict[str, str]


def plan_prices(
    ledger: Ledger,
    prices: Sequence[Price],
    listed: Sequence[Price] = (),
    *,
    withdraw_overlapping: bool = False,
    from_first_unpriced: bool | None = None,
) -> Plan:
    """`listed` are all the rows of an imported file, which are meant to stand side by side.

    `from_first_unpriced` is null where there is no such option.
    """
    meant = {(price.scope, price.effective_from_ms) for price in listed}
    stored = current_book(ledger.db)
    others = (price for price in stored.prices if (price.scope, price.effective_from_ms) not in meant)
    rivals = PriceBook(others, schedules=stored.schedules)
    new = [replace(price, id=number) for number, price in enumerate(prices, UNSTORED_ID) if price.ever_in_force]
    effects, warnings, options = [], [], {}

    if missed := _missed(ledger, stored, new):
        first_ms = missed[0].first.started_at_ms
        start = wording.readable_time(first_ms, ledger.zone)
        earlier = [replace(price, effective_from_ms=first_ms) for price in new]
        if from_first_unpriced:
            prices, new = [replace(price, effective_from_ms=first_ms) for price in prices], earlier
        else:
            models = {group.first.model for group in missed if group.first.model}
            warnings.append(missed_warning(ledger, missed, f"the price of {quoted_names(models)}" if models else "it"))
            # An earlier start can lose to further prices, of which the person would not have been told.
            loses_more = len(_blocked(ledger, rivals, earlier)) > len(_blocked(ledger, rivals, new))
            if from_first_unpriced is not None and not loses_more:
                options["from_first_unpriced"] = f"Start the price at {start}, with the first unpriced request."

    blocked, now = _blocked(ledger, rivals, new), now_ms()
    # A price that has yet to start is most likely a planned change, so it is never withdrawn in passing.
    withdrawals = [
        replace(each.old, withdrawn_from_ms=max(each.old.effective_from_ms, each.new.effective_from_ms))
        for each in blocked
        if each.is_replaceable and each.old.effective_from_ms <= now
    ]
    if withdrawals:
        text = _withdrawing(ledger, withdrawals)
        if withdraw_overlapping:
            effects.append(text)
        else:
            options["withdraw_overlapping"], withdrawals = text, []
    gone = {price.id for price in withdrawals}
    warnings += wording.first_few([_still_wins(ledger, each) for each in blocked if each.old.id not in gone], "prices")

    told = {each.old.id for each in blocked}
    partial = (each for each in partial_overlaps(rivals, new, now) if each.old.id not in told)
    warnings += _partial_warnings(list(islice(partial, _MOST_PARTIAL_OVERLAPS + 1)))
    warnings += displacement_warnings(ledger, prices) + price_warnings(prices, ledger.config)
    warnings += slip_warnings(ledger, stored.changed_by([*withdrawals, *new]), new)
    return Plan(list(prices), withdrawals, effects, warnings, options)


def missed_warning(ledger: Ledger, missed: Sequence[Group], what: str) -> str:
    count, start = sum(group.requests for group in missed), missed[0].first.started_at_ms
    return (
        f"{counted(count, 'unpriced request')} started before {what} does, and would stay unpriced. "
        f"To include them, start it at {wording.local_time(start, ledger.zone)} or earlier."
    )


def withdrawal_warnings(ledger: Ledger, withdrawn: Price) -> list[str]:
    """`withdrawn` has the time from which it is to be."""
    warnings, at_ms = [], withdrawn.withdrawn_from_ms or 0
    count, amount_nanos = _priced_by(ledger, [withdrawn])
    if count:
        warnings.append(
            f"The withdrawal is backdated to {wording.readable_time(at_ms, ledger.zone)}. Since then, price "
            f"{withdrawn.id} has priced {counted(count, 'request')}, charged at "
            f"{money(amount_nanos, ledger.currency)}. The next rerate no longer uses it."
        )
    if not withdrawn.has_only_units and not successors(ledger, withdrawn):
        model = "a model that has no price of its own" if withdrawn.model == "*" else f'"{withdrawn.model}"'
        lost = "no cost, and no amount without a sell price" if withdrawn.side == "cost" else "no amount"
        warnings.append(f"No other price is left for {model}, so its requests will have {lost}.")
    return warnings


def successors(ledger: Ledger, withdrawn: Price) -> list[str]:
    """What applies in place of a price for tokens, once it is withdrawn."""
    book, size, found = current_book(ledger.db).changed_by([withdrawn]), least_size(withdrawn), []
    for each in selections(ledger, book, withdrawn, max(now_ms(), withdrawn.withdrawn_from_ms or 0)):
        if price := each.winner(withdrawn.side, size):
            found.append(f"price {price.id} ({wording.summary(price)})")
        elif withdrawn.side == "sell":
            has_cost = withdrawn.model == "*" or each.quoted_cost(size, reported=False)
            found += ["the cost, with no margin"] if has_cost else []
        elif each.listing:
            found.append(f"the list price of {each.listing.name}")
    return list(dict.fromkeys(found))


def is_priced_by(price: Price) -> sa.ColumnElement[bool]:
    """True of an entry whose cost or amount came from the price."""
    # In stored rates, another field always follows the price's id.
    return has_rates_with(f'"price_id":{price.id},')


def has_rates_with(text: str) -> sa.ColumnElement[bool]:
    """True of an entry whose stored `Rates`, of either side, have this in their JSON."""
    rates = sa.select(tables.rates.c.id).where(tables.rates.c.text.contains(text, autoescape=True))
    return entries.c.cost_rates_id.in_(rates) | entries.c.sell_rates_id.in_(rates)


def _priced_by(ledger: Ledger, withdrawn: Sequence[Price]) -> tuple[int, int]:
    """The number and the amount of the requests that the prices have priced since the times of their withdrawal."""
    since = (is_priced_by(price) & (entries.c.started_at_ms >= price.withdrawn_from_ms) for price in withdrawn)
    # No entry is booked before it started, and only the booking time has an index.
    booked = entries.c.booked_at_ms >= min(price.withdrawn_from_ms or 0 for price in withdrawn)
    query = sa.select(sa.func.count(), exact_sum(entries.c.amount_nanos)).where(booked, sa.or_(*since), is_live())
    with ledger.db.read() as connection:
        count, amount_nanos = connection.execute(query).one()
    return count, amount_nanos


def _missed(ledger: Ledger, book: PriceBook, new: Sequence[Price]) -> list[Group]:
    """The unpriced requests that the new prices would price, if they started earlier."""
    if not new:
        return []
    by = (*BY_SUBJECT, _PLAN_HELD) if any(price.plan_id for price in new) else BY_SUBJECT
    groups = flagged_groups(ledger, entries.c.started_at_ms < max(price.effective_from_ms for price in new), by=by)
    as_given = Gaps(book.changed_by(new), ledger.currency)
    if_earlier = Gaps(book.changed_by(replace(price, effective_from_ms=0) for price in new), ledger.currency)

    def lacks_a_price(gaps: Gaps, group: Group) -> bool:
        return (gap := gap_of(gaps, group.first)) is not None and gap.lacks_a_price

    return [group for group in groups if lacks_a_price(as_given, group) and not lacks_a_price(if_earlier, group)]


def _blocked(ledger: Ledger, book: PriceBook, new: Sequence[Price]) -> list[Overlap]:
    """Each price of the book once, with the earliest of the new ones that it would win over."""
    latest_first = sorted(new, key=lambda price: -price.effective_from_ms)
    found = {each.old.id: each for price in latest_first for each in blocking(book, ledger.config.upstreams, price)}
    return [found[number] for number in sorted(found)]


def _withdrawing(ledger: Ledger, withdrawals: Sequence[Price]) -> str:
    if len(withdrawals) > 1:
        ids = ", ".join(str(price.id) for price in withdrawals[:10]) + (" and others" if withdrawals[10:] else "")
        return f"Withdraw prices {ids} for good, so that they win no longer. Past requests change when you rerate."
    (price,), (count, amount_nanos) = withdrawals, _priced_by(ledger, withdrawals)
    start = wording.readable_time(price.withdrawn_from_ms or 0, ledger.zone)
    text = f"Withdraw price {price.id} for good, from {start}."
    used = f"{counted(count, 'request')}, charged at {money(amount_nanos, ledger.currency)}"
    return f"{text} Since then it has priced {used}, which the next rerate corrects." if count else text


def _still_wins(ledger: Ledger, overlap: Overlap) -> str:
    old, new = overlap.old, overlap.new
    if old.scope == new.scope:
        start = wording.readable_time(old.effective_from_ms, ledger.zone)
        why = f"starts later, at {start}, and still wins from then on"
    else:
        why = f"{overlap.advantage}, and still wins all the same requests"
    if not overlap.is_replaceable:
        why += f" for {', '.join(sorted(old.units.keys() & new.units.keys()))}"
    remedy = "withdraw it" if overlap.is_replaceable else "give it the same scope and start"
    return f"Price {old.id} ({wording.summary(old)}) {why}. If the new price corrects that one, {remedy}."


def _partial_warnings(overlaps: Sequence[Overlap]) -> Iterator[str]:
    for each in overlaps[:_MOST_PARTIAL_OVERLAPS]:
        old, new = f"{each.old.id} ({wording.summary(each.old)})", f"new price of {wording.model_name(each.new.model)}"
        if each.new_wins:
            yield f"The {new} {each.advantage}, so it wins over price {old} where both apply."
        else:
            yield f"Price {old} {each.advantage}, so it still wins over the {new} where both apply."
    if overlaps[_MOST_PARTIAL_OVERLAPS:]:
        yield "Further prices overlap in these ways. `metering prices explain` shows which wins for a request."
