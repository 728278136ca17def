"""Warns of new prices that are valid, but will not charge what their author probably expects."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from metering.core.text import quoted_names
from metering.core.times import now_ms
from metering.ledger.posting import Ledger
from metering.ledger.unpriced import BY_MODEL, flagged_groups
from metering.pricing import Price, PriceBook, Subject, provider_of, wording
from metering.pricing.book import ANY_MODEL
from metering.pricing.model_names import undated
from metering.pricing.price_selection import Selection
from metering.reports.models_in_use import models_in_use

_OUTPUTS = {"output", "output_audio", "output_image"}


def slip_warnings(ledger: Ledger, book: PriceBook, prices: Sequence[Price]) -> list[str]:
    """One warning for each kind of slip, however many of the prices have it. `book` has the prices already."""
    checks = _no_output_rate, _no_exchange_rate, _wrong_case, _no_cost_to_mark_up, _units_on_top_of_cost
    return [warning for check in checks for warning in check(ledger, book, prices)]


def selections(ledger: Ledger, book: PriceBook, price: Price, at_ms: int) -> list[Selection]:
    """The prices of a request that this one is meant for, on each upstream that could serve it."""
    upstreams: list[tuple[str | None, str | None]] = [
        (each.name, provider_of(each))
        for each in ledger.config.upstreams
        if each.name == price.upstream or (price.upstream is None and each.serves(price.model))
    ]
    subjects = (
        Subject(price.customer_id, upstream, provider, price.model, None, price.service_tier, at_ms, price.region)
        for upstream, provider in upstreams or [(price.upstream, None)]
    )
    return [Selection(book, ledger.currency, subject, price.plan_id) for subject in subjects]


def least_size(price: Price) -> int:
    """The shortest prompt that it applies to."""
    return 0 if price.above_input_tokens is None else price.above_input_tokens + 1


def _no_output_rate(ledger: Ledger, book: PriceBook, prices: Sequence[Price]) -> Iterator[str]:
    def has_no_output(price: Price) -> bool:
        """As with embeddings, whose list prices have no such rate either."""
        found = selections(ledger, book, price, price.effective_from_ms)
        listed = (each.list_price.rates(0) for each in found if each.list_price)
        return any(rates and _OUTPUTS.isdisjoint(dict(rates.quoted)) for rates in listed)

    if models := {p.model for p in prices if p.rates and _OUTPUTS.isdisjoint(p.rates) and not has_no_output(p)}:
        yield (
            f"There is no output rate for {quoted_names(models)}, so answers are not charged. "
            "Give one; an output rate of 0 says that they are free."
        )


def _no_exchange_rate(ledger: Ledger, book: PriceBook, prices: Sequence[Price]) -> Iterator[str]:
    starts: dict[str, int] = {}
    for price in prices:
        if price.currency != ledger.currency and price.markup_percent is None:
            starts[price.currency] = min(starts.get(price.currency, 2**62), price.effective_from_ms)
    for currency, start_ms in sorted(starts.items()):
        if book.exchange(currency, ledger.currency, start_ms)[0] is None:
            yield (
                f"The ledger is in {ledger.currency}, and has no exchange rate for {currency} at the price's start. "
                "Requests get no figure from the price until you add a rate that starts before they do."
            )


def _wrong_case(ledger: Ledger, book: PriceBook, prices: Sequence[Price]) -> Iterator[str]:
    if not (models := {price.model for price in prices} - {ANY_MODEL}):
        return
    in_use = {name for _, model in models_in_use(ledger) for name in (model, undated(model))}
    new_ids = {price.id for price in prices}
    priced = {price.model for price in book.prices if price.id not in new_ids and price.ever_in_force}
    known = {name.lower(): name for name in (*sorted(priced), *sorted(in_use))}
    warnings = []
    for model in sorted(models - in_use):
        other = known.get(model.lower()) or _listed_name(book, model)
        if other not in (None, model):
            warnings.append(f'Letter case matters, so a price for "{model}" does not apply to "{other}".')
    yield from wording.first_few(warnings, "names")


def _listed_name(book: PriceBook, model: str) -> str | None:
    """The catalogue writes `Vendor/Model` in small letters too, so it says nothing about the case of such a name."""
    if model == model.lower() or "/" in model:
        return None
    names = {name for _, name in book.catalogue.model_names()}
    return model.lower() if model not in names and undated(model.lower()) in names else None


def _no_cost_to_mark_up(ledger: Ledger, book: PriceBook, prices: Sequence[Price]) -> Iterator[str]:
    if not (markups := [price for price in prices if price.markup_percent is not None]):
        return
    models = {price.model for price in markups if price.model != ANY_MODEL and not _has_cost(ledger, book, price)}
    if for_all := [price for price in markups if price.model == ANY_MODEL]:
        models |= _without_cost(ledger, book, for_all)
    if models:
        yield (
            f"No cost is known for {'any model' if ANY_MODEL in models else quoted_names(models)}, so there is nothing "
            "to mark up. Unless the upstream reports a cost, such requests are unpriced. Add a cost price."
        )


def _without_cost(ledger: Ledger, book: PriceBook, markups: Sequence[Price]) -> set[str]:
    """The models that markups on `*` apply to, and that have no cost. It is `*` if none is named, and none can have."""
    unpriced = [group.first for group in flagged_groups(ledger, by=BY_MODEL)]
    models = {model for each in ledger.config.upstreams for model in each.named_models}
    models |= {entry.model for entry in unpriced if entry.model}
    if any(price.customer_id or price.plan_id for price in markups):
        # A customer's or a plan's markup wins over the sell prices that these models have.
        models |= {price.model for price in book.prices if price.side == "sell" and price.in_force(now_ms())}
    found = {model for model in models - {ANY_MODEL} if _marks_up_nothing(ledger, book, markups, model)}
    upstreams = ledger.config.upstreams
    has_costs = any(price.side == "cost" for price in book.prices) or any(map(provider_of, upstreams))
    return found or (set() if has_costs or not upstreams else {ANY_MODEL})


def _marks_up_nothing(ledger: Ledger, book: PriceBook, markups: Sequence[Price], model: str) -> bool:
    if _has_cost(ledger, book, replace(markups[0], model=model)):
        return False
    return any(
        each.winner("sell", least_size(price)) == price
        for price in markups
        for each in selections(ledger, book, replace(price, model=model), max(now_ms(), price.effective_from_ms))
    )


def _has_cost(ledger: Ledger, book: PriceBook, price: Price) -> bool:
    """On any upstream, and under any of the model's dated names."""
    names = {price.model, undated(price.model), ANY_MODEL, *book.dated_names(price.model)}
    at_ms = max(now_ms(), price.effective_from_ms)
    if any(own.side == "cost" and own.in_force(at_ms) for name in names for own in book.prices_named(None, name)):
        return True
    return any(each.quoted_cost(least_size(price), reported=False) for each in selections(ledger, book, price, at_ms))


def _units_on_top_of_cost(ledger: Ledger, book: PriceBook, prices: Sequence[Price]) -> Iterator[str]:
    def adds_to_cost(price: Price) -> bool:
        for each in selections(ledger, book, price, price.effective_from_ms):
            sell, cost = each.winner("sell", least_size(price)), each.quoted_cost(least_size(price), reported=False)
            has_own_rates = sell and sell.markup_percent is None
            costs_only_units = not cost.quoted if cost else each.winner("cost", least_size(price), tuple(price.units))
            if not (has_own_rates or costs_only_units):
                return True
        return False

    if models := {p.model for p in prices if p.side == "sell" and p.has_only_units and adds_to_cost(p)}:
        yield (
            f"The sell price of {quoted_names(models)} has only named units, so it is charged on top of what the "
            "tokens cost, with any markup. To charge only the units, give an input and an output rate of 0."
        )
