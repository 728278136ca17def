"""Where a new price and one in the book apply to the same requests, and which of them wins there.

Two prices are compared step by step, in the order of `Selection.rank`. At each step they exclude each other, or agree,
or one is narrower. The first that is narrower wins, and if they agree throughout, the one that starts later.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from metering.core.config import Upstream
from metering.pricing.book import ANY_MODEL, Price, PriceBook, Scope
from metering.pricing.model_names import undated
from metering.pricing.price_selection import ADVANTAGES
from metering.pricing.status import superseded_prices

_NEW, _NEITHER, _OLD = 1, 0, -1
"""Which of the two is narrower at one step."""
_STEPS = Scope._fields[1:]
_MODEL_STEP = _STEPS.index("model")


class Overlap(msgspec.Struct, frozen=True):
    new: Price
    old: Price
    new_wins: bool
    advantage: str
    """Why the winner wins: one of `ADVANTAGES`."""

    @property
    def is_replaceable(self) -> bool:
        """Whether the new price can stand in for the old one. With only named units, it prices no tokens."""
        old, new = self.old, self.new
        return old.units.keys() <= new.units.keys() if old.has_only_units else not new.has_only_units


def blocking(book: PriceBook, upstreams: Sequence[Upstream], new: Price) -> list[Overlap]:
    """The prices that would take all of the new one's requests, from its start or from their own later one."""
    serving = [each.name for each in upstreams if new.model == ANY_MODEL or each.serves(new.model)]
    found = []
    for old in book.prices_named(new.customer_id, new.model, new.plan_id):
        if (steps := _steps(book, new, old)) is None or _NEW in steps or not _takes_from(old, new):
            continue
        # A price for the only upstream, or for prompts of over zero tokens, is narrower in name only.
        is_as_wide = (
            (old.upstream == new.upstream or serving == [old.upstream])
            and (old.above_input_tokens or 0) == (new.above_input_tokens or 0)
            and (old.scope.service_tier, old.scope.region) == (new.scope.service_tier, new.scope.region)
        )
        if is_as_wide and _OLD in steps:
            found.append(Overlap(new, old, False, ADVANTAGES[steps.index(_OLD)]))
        elif is_as_wide and old.effective_from_ms > new.effective_from_ms:
            found.append(Overlap(new, old, False, ADVANTAGES[len(steps)]))
    return found


def partial_overlaps(book: PriceBook, prices: Sequence[Price], now_ms: int) -> Iterator[Overlap]:
    """Where a price wins some of another's requests, and that may not be meant.

    It is meant when a price is simply narrower than the one that it beats. So this gives those where each is narrower
    in some way, and those where an older price for the same model and customer keeps a part of the new one's requests.
    """
    superseded = superseded_prices(book.prices, now_ms)
    by_model, by_customer = defaultdict(list), defaultdict(list)
    for old in book.prices:
        if old.id not in superseded and old.in_force(max(now_ms, old.effective_from_ms)):
            by_model[undated(old.model)].append(old)
            by_customer[old.customer_id].append(old)
    for new in prices:
        if new.customer_id:
            others = [*by_customer[new.customer_id], *by_customer[None]]
        elif new.model == ANY_MODEL:
            others = [old for same in by_model.values() for old in same]
        else:
            others = [*by_model[undated(new.model)], *by_model[ANY_MODEL]]
        for old in others:
            if (steps := _steps(book, new, old)) is None or _OLD not in steps:
                continue
            is_exception = _OLD in steps[:_MODEL_STEP] or (steps[_MODEL_STEP] == _OLD and new.model == ANY_MODEL)
            deciding = next(at for at, step in enumerate(steps) if step)
            new_wins = steps[deciding] == _NEW
            if (_NEW in steps or not is_exception) and (_takes_from(new, old) if new_wins else _takes_from(old, new)):
                yield Overlap(new, old, new_wins, ADVANTAGES[deciding])


def _steps(book: PriceBook, new: Price, old: Price) -> list[int] | None:
    """Null if no request can have both prices, or if it makes no difference which wins."""
    start_ms = max(new.effective_from_ms, old.effective_from_ms)
    if new.side != old.side or not (new.in_force(start_ms) and old.in_force(start_ms)) or new.terms == old.terms:
        return None
    customer_id, plan_id = new.customer_id or old.customer_id, new.plan_id or old.plan_id
    # A customer's price meets a plan's only if the customer holds the plan, and is then simply the narrower.
    if customer_id and plan_id and plan_id not in book.plans_held(customer_id, start_ms):
        return None
    steps = []
    for name, ours, theirs in zip(_STEPS, new.scope[1:], old.scope[1:], strict=True):
        if ours == theirs or (name == "plan_id" and customer_id):
            steps.append(_NEITHER)
        elif _includes(name, theirs, ours):
            steps.append(_NEW)
        elif _includes(name, ours, theirs):
            steps.append(_OLD)
        else:
            return None
    return steps


def _includes(field: str, wide: str | int | None, narrow: str | int | None) -> bool:
    if field == "model":
        return wide in (ANY_MODEL, undated(str(narrow)))
    return wide is None or (isinstance(wide, int) and isinstance(narrow, int) and wide < narrow)


def _takes_from(winner: Price, loser: Price) -> bool:
    """A price with only named units competes for those units alone."""
    if winner.has_only_units or loser.has_only_units:
        return not winner.units.keys().isdisjoint(loser.units)
    return True
