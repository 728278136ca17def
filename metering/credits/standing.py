"""Works a customer's lots and terms through the months, to how its credit stands. It reads and stores nothing.

An issued invoice decides how much credit its month used. For any other month, the lots decide.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import tzinfo
from typing import Literal

import msgspec
from msgspec.structs import replace

from metering.core.currency import round_parts, whole_minor
from metering.core.times import bounds
from metering.credits.lots import Hindrance, Lot, Lots
from metering.credits.movements import Month, left_nanos
from metering.plans.due import UsageByMonth, terms_due
from metering.plans.schedule import Holding, Schedule
from metering.plans.terms import allowance_of


class Refund(msgspec.Struct, frozen=True):
    at_ms: int
    nanos: int
    lot_id: str | None


class Settlement(msgspec.Struct, frozen=True, kw_only=True):
    """How an invoice or a credit note was paid, apart from plans' fees."""

    month_ms: int
    is_note: bool
    credit_nanos: int
    grants_nanos: int
    money_nanos: int
    unrounded_nanos: int | None
    """Its exact sum, if it billed no money. The balance then counts that, and not `credit_nanos`."""


class Activity(msgspec.Struct, frozen=True, kw_only=True):
    """All that decides one customer's credit."""

    zone: tzinfo
    currency: str
    closed_until_ms: int
    months: Sequence[Month]
    schedule: Schedule
    usage: UsageByMonth
    adjustments: Sequence[tuple[int, int]]
    """When each was booked, and its amount. Plans' terms are not among them, since they follow from the usage."""
    lots: Sequence[Lot]
    refunds: Sequence[Refund]
    settlements: Sequence[Settlement]

    @property
    def boundaries_ms(self) -> list[int]:
        """The instants at which a plan starts or ends, or a lot stops paying."""
        ends = (at_ms for lot in self.lots for at_ms in lot.stops_ms)
        return sorted({*self.schedule.changes_ms, *ends})


class Loss(msgspec.Struct, frozen=True):
    """Bought credit that has expired or was written off. It is negative if a write-off was undone."""

    customer_id: str
    credit_id: str
    cause: Literal["expired", "written_off"]
    at_ms: int
    nanos: int


class Standing(msgspec.Struct, frozen=True, kw_only=True):
    """A customer's credit at one instant."""

    at_ms: int
    months: list[Month]
    """With what expired. A lot counts as bought only while it is not withheld."""
    lots_by_id: Mapping[str, Lot]
    remaining: Mapping[str, int]
    cancelled_nanos: Counter[str | None]
    """What credit notes have taken of each lot."""
    withheld: Mapping[str, Hindrance]
    """The lots that cannot be used because of their credit invoices."""
    owed_nanos: int
    terms_nanos: int
    """The terms that count and are not booked yet. They include the allowance that this month has used."""
    allowance_nanos: int
    """What is left of this month's allowance, under the plan that holds now."""
    is_linear: bool
    """Whether usage that starts now lowers `balance_nanos` by just its amount."""

    @property
    def credit_nanos(self) -> int:
        return left_nanos(self.months) - self.terms_nanos

    @property
    def balance_nanos(self) -> int:
        """What can be spent, before holds."""
        return self.credit_nanos + self.allowance_nanos

    def left_of(self, credit_id: str) -> int:
        """What a lot has left for its customer, which is nothing while its invoice is written off."""
        return 0 if self.withheld.get(credit_id) == "written_off" else self.remaining[credit_id]

    def refundable_nanos(self, held_nanos: int, wanted: Callable[[Lot], bool]) -> int:
        """The most that can be paid back out of some lots. Holds take the allowance and other credit first."""
        lots = [lot for lot in self.lots_by_id.values() if wanted(lot)]
        remaining = sum(self.remaining[lot.id] for lot in lots)
        withheld = sum(self.remaining[lot.id] for lot in lots if lot.id in self.withheld)
        spare = self.credit_nanos - max(held_nanos - self.allowance_nanos, 0)
        return max(min(remaining - self.owed_nanos, max(spare, 0) + withheld), 0)


class Replay:
    """With `rounded`, the figures are those of documents. Otherwise they are exact, as the balance is."""

    def __init__(self, activity: Activity, now_ms: int, *, rounded: bool) -> None:
        self.activity, self.now_ms, self.rounded = activity, now_ms, rounded
        self.lots = Lots()
        self.expired: dict[int, dict[Lot, int]] = {}
        """By the start of the month."""
        self.withheld: dict[int, dict[Lot, tuple[Hindrance, int]]] = {}
        """What remains in such lots at each month's end, by the month's start."""
        self.terms_nanos = self.allowance_nanos = 0
        self.is_linear = True

    def run(self, last_ms: int) -> None:
        """Up to and including the month that holds an instant."""
        for month in self.months_until(last_ms):
            self.charge(*month)
            self.end(*month)

    def months_until(self, last_ms: int) -> Iterator[tuple[int, int]]:
        activity = self.activity
        firsts = [month.start_ms for month in activity.months[:1]] + list(activity.schedule.changes_ms[:1])
        start_ms, end_ms = bounds("month", min([last_ms, *firsts]), activity.zone)
        while start_ms <= last_ms:
            yield start_ms, end_ms
            start_ms, end_ms = bounds("month", end_ms, activity.zone)

    def charge(self, start_ms: int, end_ms: int) -> None:
        activity, lots = self.activity, self.lots
        lots.begin_month(start_ms, end_ms, (lot for lot in activity.lots if start_ms <= lot.booked_at_ms < end_ms))
        for note in activity.settlements:
            if note.is_note and note.month_ms == start_ms:
                lots.take_note(-note.credit_nanos, -note.grants_nanos, -note.money_nanos)
        for refund in activity.refunds:
            if start_ms <= refund.at_ms < end_ms:
                lots.refund(refund.nanos, refund.at_ms, refund.lot_id)
        # Between two boundaries the same lots pay, so charges and reductions are netted. Late usage comes before both.
        starts = [start_ms - 1, *lots.boundaries_ms()]
        sums = [0] * len(starts)
        for at_ms, nanos in self._charges(start_ms, end_ms):
            sums[max(bisect_right(starts, at_ms) - 1, 0)] += nanos
        if self.rounded:
            sums = round_parts(sums, activity.currency)
        is_netted = lots.charge(list(zip(starts, sums, strict=True)))
        if self.now_ms < end_ms and (is_netted or min(sums[max(bisect_right(starts, self.now_ms) - 1, 0) :]) < 0):
            self.is_linear = False

    def end(self, start_ms: int, end_ms: int) -> None:
        lots = self.lots
        for invoice in self.activity.settlements:
            if invoice.month_ms == start_ms and not invoice.is_note:
                if self.rounded or invoice.unrounded_nanos is None:
                    lots.settle(invoice.credit_nanos, invoice.grants_nanos)
                else:
                    lots.settle(invoice.unrounded_nanos, self._unrounded_grants(invoice))
        self.expired[start_ms] = lots.end_month(self.now_ms)
        self.withheld[start_ms] = {
            lot: (cause, lots.remaining[lot.id]) for lot in lots.lots if (cause := lot.hindrance(end_ms))
        }

    def _unrounded_grants(self, invoice: Settlement) -> int | None:
        """The grants' share of an invoice that billed no money. None leaves them what they have drawn."""
        if invoice.credit_nanos < 0:
            return invoice.unrounded_nanos if invoice.grants_nanos == invoice.credit_nanos else invoice.grants_nanos
        differs = whole_minor(abs(invoice.grants_nanos - self.lots.grants_drawn_nanos), self.activity.currency)
        return invoice.grants_nanos if differs else None

    def _charges(self, start_ms: int, end_ms: int) -> Iterator[tuple[int, int]]:
        """Each amount that credit may pay, and the instant that decides which lots can."""
        activity = self.activity
        yield from activity.usage.get(start_ms, {}).items()
        yield from (each for each in activity.adjustments if start_ms <= each[0] < end_ms)
        for at_ms, nanos in self._terms(start_ms, end_ms):
            self.terms_nanos += nanos if start_ms >= activity.closed_until_ms else 0
            yield at_ms, nanos

    def _terms(self, start_ms: int, end_ms: int) -> Iterator[tuple[int, int]]:
        activity = self.activity
        schedule, has_ended = activity.schedule, end_ms <= max(self.now_ms, activity.closed_until_ms)
        if not schedule.changes_ms:
            return
        for due in terms_due(schedule, activity.usage, start_ms, activity.zone, activity.currency):
            if due.term == "included_usage" and due.start_ms == start_ms and has_ended:
                yield from self._covered(due.holding, start_ms, -due.nanos)
            elif due.term != "plan_fee" and (has_ended or due.start_ms < start_ms):
                yield due.end_ms - 1, due.nanos
        for holding in () if has_ended else schedule.holdings(start_ms, end_ms, activity.zone):
            allowance = allowance_of(holding.plan, holding.share, activity.currency)
            used = min(allowance, sum(nanos for _, nanos in self._spans_under(holding, start_ms)))
            yield from self._covered(holding, start_ms, used)
            if start_ms <= self.now_ms and schedule.plan_at(self.now_ms) == holding.plan:
                self.allowance_nanos = allowance - used

    def _spans_under(self, holding: Holding, month_ms: int) -> list[tuple[int, int]]:
        spans, schedule = sorted(self.activity.usage.get(month_ms, {}).items()), self.activity.schedule
        return [(at, nanos) for at, nanos in spans if at >= month_ms and schedule.plan_at(at) == holding.plan]

    def _covered(self, holding: Holding, month_ms: int, nanos: int) -> Iterator[tuple[int, int]]:
        """The allowance covers the earliest usage. What it was rounded up by goes with the last."""
        spans = [span for span in self._spans_under(holding, month_ms) if span[1]]
        for at_ms, used in spans:
            part = nanos if at_ms == spans[-1][0] else min(nanos, used)
            nanos -= part
            yield at_ms, -part


def standing_of(activity: Activity, now_ms: int) -> Standing:
    replay = Replay(activity, now_ms, rounded=False)
    replay.run(max([now_ms, *(month.start_ms for month in activity.months)]))
    stored = {month.start_ms: month for month in activity.months}
    months, earlier = [], 0
    for start_ms, expired in replay.expired.items():
        month = stored.get(start_ms, Month(start_ms))
        withheld = sum(nanos for _, nanos in replay.withheld[start_ms].values())
        month = replace(
            month, bought_nanos=month.bought_nanos - withheld + earlier, expired_nanos=sum(expired.values())
        )
        months += [month] * (start_ms in stored or month != Month(start_ms))
        earlier = withheld
    cancelled: Counter[str | None] = Counter()
    for refund in activity.refunds:
        cancelled[refund.lot_id] += refund.nanos
    return Standing(
        cancelled_nanos=cancelled,
        at_ms=now_ms,
        months=months,
        lots_by_id={lot.id: lot for lot in replay.lots.lots},
        remaining=replay.lots.remaining,
        withheld={lot.id: cause for lot, (cause, _) in replay.withheld[max(replay.withheld)].items()},
        owed_nanos=max(replay.lots.owed_nanos, 0),
        terms_nanos=replay.terms_nanos,
        allowance_nanos=replay.allowance_nanos,
        is_linear=replay.is_linear,
    )


def losses_of(customer_id: str, activity: Activity, start_ms: int, now_ms: int) -> list[Loss]:
    """Of the month that starts at `start_ms`, in the figures of documents."""
    replay = Replay(activity, now_ms, rounded=True)
    replay.run(start_ms)
    end_ms = bounds("month", start_ms, activity.zone)[1]
    losses = [
        Loss(customer_id, lot.id, "expired", max(lot.ends_at_ms, start_ms), nanos)
        for lot, nanos in replay.expired[start_ms].items()
        if not lot.is_grant
    ]
    change: Counter[Lot] = Counter()
    for month_ms, sign in (start_ms, 1), (bounds("month", start_ms - 1, activity.zone)[0], -1):
        for lot, (cause, nanos) in replay.withheld.get(month_ms, {}).items():
            change[lot] += sign * nanos * (cause == "written_off")
    for lot, nanos in change.items():
        at_ms = max([start_ms, *(at_ms for at_ms, _ in lot.statuses if at_ms < end_ms)])
        losses += [Loss(customer_id, lot.id, "written_off", at_ms, nanos)] if nanos else []
    return sorted(losses, key=lambda loss: (loss.at_ms, loss.credit_id, loss.cause))
