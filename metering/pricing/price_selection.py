"""Which prices apply to a request, and which of them wins."""

from decimal import Decimal

import msgspec
from msgspec.structs import replace

from metering.pricing import catalogue
from metering.pricing.book import ANY_MODEL, Price, PriceBook, Side
from metering.pricing.list_price import list_price
from metering.pricing.model_names import undated
from metering.pricing.provider_rules import COSTLIER_IMAGES
from metering.pricing.rates import Rates, normalized, quote, quote_units

_FOREVER_MS = 2**63

_Names = tuple[str, ...]

# In the order of `Selection.rank`.
ADVANTAGES = (
    "is the customer's own",
    "is for the customer's plan",
    "names the model more exactly",
    "names the upstream",
    "names the service tier",
    "names the region",
    "has a higher threshold",
    "took effect later",
    "was added later",
)


class Subject(msgspec.Struct, frozen=True, gc=False):
    """Everything that decides a request's rates, except its size."""

    customer_id: str | None
    upstream: str | None
    provider: str | None
    requested_model: str | None
    model: str | None
    """The name that the upstream answered with."""
    service_tier: str | None
    started_at_ms: int
    region: str | None = None

    @property
    def names(self) -> list[str]:
        """The names that a price may have, best first."""
        served = self.model or self.requested_model
        names = (served, served and undated(served), self.requested_model, ANY_MODEL)
        return list(dict.fromkeys(filter(None, names)))


class Selection:
    """The prices that could apply to a subject, and the span of time around it in which none of them changes.

    `plan_id` takes the place of the plan that the subject's customer holds.
    """

    def __init__(self, book: PriceBook, currency: str, subject: Subject, plan_id: str | None = None) -> None:
        self.currency = currency
        self.subject = subject
        self.names = subject.names
        self.tier = subject.service_tier and subject.service_tier.lower()
        self.region = subject.region and subject.region.lower()
        schedule = book.schedule(subject.customer_id)
        held = schedule.plan_at(subject.started_at_ms)
        self.plan_id = plan_id or (held.id if held else None)
        self.candidates = [
            price
            for customer_id, of_plan in {(None, None), (None, self.plan_id), (subject.customer_id, None)}
            for name in self.names
            for price in book.prices_named(customer_id, name, of_plan)
        ]
        self.added_units = tuple(sorted({unit for p in self.candidates if p.has_only_units for unit in p.units}))
        """Those of the prices that have only named units."""
        at_ms, names = subject.started_at_ms, (subject.model, subject.requested_model)
        self.list_price = listed = list_price(book.catalogue, subject.provider, names, at_ms, self.tier, self.region)
        self.listing = listed.listing if listed else None
        self.has_plain_caveat = any(caveat.concerns_plain_tokens for caveat in listed.caveats) if listed else False
        """Whether a caveat can concern usage that has no `details` or `units`."""

        changes = [
            time for p in self.candidates for time in (p.effective_from_ms, p.withdrawn_from_ms) if time is not None
        ]
        changes += schedule.changes_ms
        thresholds = {price.above_input_tokens for price in self.candidates if price.above_input_tokens is not None}
        if listed:
            changes += listed.changes
            thresholds |= listed.thresholds
        self.exchange_rates = {}
        for other in {catalogue.CURRENCY, *(price.currency for price in self.candidates)} - {currency}:
            self.exchange_rates[other], times = book.exchange(other, currency, at_ms)
            changes += times
        self.thresholds = sorted(thresholds)
        self.from_ms = max((time for time in changes if time <= at_ms), default=-_FOREVER_MS)
        self.until_ms = min((time for time in changes if time > at_ms), default=_FOREVER_MS)

    def obstacle(self, price: Price, input_tokens: int) -> str | None:
        """Why a price of the right name and customer does not apply."""
        if self.subject.started_at_ms < price.effective_from_ms:
            return "not yet in force"
        if not price.in_force(self.subject.started_at_ms):
            return "withdrawn"
        if price.plan_id not in (None, self.plan_id):
            return "for a plan that is not held then"
        if price.upstream not in (None, self.subject.upstream):
            return "for another upstream"
        if price.service_tier is not None and price.service_tier.lower() != self.tier:
            return "for another service tier"
        if price.region is not None and price.region.lower() != self.region:
            return "for another region"
        if price.above_input_tokens is not None and input_tokens <= price.above_input_tokens:
            return "its threshold is not passed"
        return None

    def rank(self, price: Price) -> tuple[int, ...]:
        """Of the prices that apply, the one with the highest rank wins."""
        return (
            price.customer_id is not None,
            price.plan_id is not None,
            -self.names.index(price.model),
            price.upstream is not None,
            price.service_tier is not None,
            price.region is not None,
            -1 if price.above_input_tokens is None else price.above_input_tokens,
            price.effective_from_ms,
            price.id,
        )

    def winner(self, side: Side, input_tokens: int, units: _Names = ()) -> Price | None:
        """A price with only named units competes only if it has one of `units`."""
        applying = self._applying(side, input_tokens)
        return next((p for p in applying if not p.has_only_units or not p.units.keys().isdisjoint(units)), None)

    def quoted_cost(
        self, input_tokens: int, reported: bool, caveat: str | None = None, units: _Names = ()
    ) -> Rates | None:
        """The cost's rates in their own currency."""
        if price := self.winner("cost", input_tokens, units):
            return self.winning_rates(price)
        if reported:
            return Rates(origin="reported", currency=catalogue.CURRENCY)
        return self.list_price.rates(input_tokens, caveat) if self.list_price else None

    def choose(
        self, input_tokens: int, reported: bool, caveat: str | None = None, units: _Names = (), has_tokens: bool = True
    ) -> tuple[Rates | None, Rates | None]:
        """The rates of the cost and of the amount. `reported` says whether the upstream stated a cost.

        `caveat` goes on a list price, if that is what applies. `units` are those of `added_units` that were used.
        With no tokens to price, a price that has only named units competes like any other.
        """
        competing = () if has_tokens else units
        cost = self._exchanged(self.quoted_cost(input_tokens, reported, caveat, competing))
        # A stated cost includes every unit.
        if units and not (cost and cost.origin == "reported"):
            cost = self._with_units(cost, "cost", input_tokens, units, competing)
        price = self.winner("sell", input_tokens, competing)
        if price is None:
            sell = cost
        elif price.markup_percent is None:
            sell = self._exchanged(self.winning_rates(price))
        else:
            sell = cost and replace(_marked_up(cost, normalized(price.markup_percent)), price_id=price.id)
        return cost, self._with_units(sell, "sell", input_tokens, units, competing) if units else sell

    def winning_rates(self, price: Price) -> Rates:
        if self.tier and price.service_tier is None and COSTLIER_IMAGES.fullmatch(self.tier):
            caveat = "An image of this quality or size costs more, and no price has its service tier."
            return replace(_rates_of(price), caveat=caveat)
        return _rates_of(price)

    def _applying(self, side: Side, input_tokens: int) -> list[Price]:
        """Best first."""
        applying = (p for p in self.candidates if p.side == side and not self.obstacle(p, input_tokens))
        return sorted(applying, key=self.rank, reverse=True)

    def _with_units(
        self, rates: Rates | None, side: Side, input_tokens: int, units: _Names, competing: _Names
    ) -> Rates | None:
        """Adds the rate of a price with only named units, where it outranks the winner or `rates` have none."""
        winner, wanted, added = self.winner(side, input_tokens, competing), set(units), []
        for price in self._applying(side, input_tokens):
            if price is winner:
                wanted -= rates.resulting_units.keys() if rates else set()
            elif price.has_only_units and (given := {unit: price.units[unit] for unit in wanted & price.units.keys()}):
                wanted -= given.keys()
                if (other := self._exchanged(_rates_of(replace(price, units=given)))) is None:
                    return None
                added.append(other)
        if added and (rates is None or rates.origin == "reported"):
            rates = added.pop(0)
        return replace(rates, added=(*rates.added, *added)) if rates and added else rates

    def _exchanged(self, rates: Rates | None) -> Rates | None:
        if rates is None or rates.currency == self.currency:
            return rates
        rate = self.exchange_rates[rates.currency]
        return None if rate is None else replace(rates, exchange_rate=normalized(rate))


def _marked_up(rates: Rates, percent: Decimal) -> Rates:
    return replace(rates, markup_percent=percent, added=tuple(_marked_up(other, percent) for other in rates.added))


def _rates_of(price: Price) -> Rates:
    quoted, units = quote(price.rates), quote_units(price.units)
    return Rates(origin="price", price_id=price.id, quoted=quoted, units=units, currency=price.currency)
