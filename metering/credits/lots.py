"""Lots of credit, and the order in which charges draw on them. It reads and stores nothing."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

import msgspec

NEVER_MS = 2**62

InvoiceStatus = Literal["paid", "unpaid", "written_off"]
Hindrance = Literal["unpaid", "written_off"]


class Lot(msgspec.Struct, frozen=True, kw_only=True):
    """One purchase or grant."""

    id: str
    is_grant: bool = False
    amount_nanos: int
    booked_at_ms: int
    expires_at_ms: int = NEVER_MS
    voided_at_ms: int = NEVER_MS
    credit_on: Literal["payment", "issue"] | None = None
    """Null unless a credit invoice sold it."""
    statuses: tuple[tuple[int, InvoiceStatus], ...] = ()
    """When that invoice's status changed, and to what. It begins as `unpaid`."""

    @property
    def ends_at_ms(self) -> int:
        return min(self.expires_at_ms, self.voided_at_ms)

    @property
    def stops_ms(self) -> list[int]:
        """The instants from which it may pay no more."""
        stops = self.expires_at_ms, self.voided_at_ms, *(at_ms for at_ms, status in self.statuses if status != "paid")
        return [at_ms for at_ms in stops if at_ms != NEVER_MS]

    @property
    def is_refundable(self) -> bool:
        return not self.is_grant and self.credit_on is None

    def hindrance(self, before_ms: int) -> Hindrance | None:
        """Why its invoice keeps it from being used, as things stood just before an instant."""
        status = next((status for at_ms, status in reversed(self.statuses) if at_ms < before_ms), "unpaid")
        if status == "written_off":
            return "written_off"
        return "unpaid" if status == "unpaid" and self.credit_on == "payment" else None

    def pays_until_ms(self, month_end_ms: int) -> int:
        """Of a month's charges, it pays those that started before this."""
        if not self.hindrance(month_end_ms):
            return self.ends_at_ms
        usable = [at_ms for at_ms, _ in self.statuses if at_ms < month_end_ms and not self.hindrance(at_ms)]
        return min(self.ends_at_ms, max(usable, default=0))


class Lots:
    """A customer's lots as the months go by. A month is begun, charged, settled if it has an invoice, and ended."""

    def __init__(self) -> None:
        self.lots: list[Lot] = []
        self.remaining: dict[str, int] = {}
        self.owed_nanos = 0
        """What refunds and invoices took beyond what the lots had. Later purchases make up for it.

        It is negative if a document has given back bought credit, and no bought lot had paid for anything.
        """
        self._draws: list[tuple[Lot | None, int]] = []
        """What paid each charge, latest last. No lot stands for money."""
        self._ever_drawn: list[Lot] = []
        self._drawn: Counter[str | None] = Counter()
        """By lot, in this month. No lot stands for the invoice's change to `owed_nanos`."""
        self._money_nanos = 0
        """What all charges so far come to in money."""
        self._short_refunds: list[tuple[int, list[Lot]]] = []
        """What each of this month's refunds lacks until the month's reductions are back in its lots."""
        self._start_ms = self._end_ms = 0

    @property
    def drawn_nanos(self) -> int:
        """What this month's charges have drawn."""
        return self._drawn.total()

    @property
    def grants_drawn_nanos(self) -> int:
        return sum(self._drawn[lot.id] for lot in self.lots if lot.is_grant)

    def begin_month(self, start_ms: int, end_ms: int, booked: Iterable[Lot]) -> None:
        """A lot pays for the whole month in which it is booked."""
        self._start_ms, self._end_ms = start_ms, end_ms
        for lot in booked:
            self.lots.append(lot)
            self.remaining[lot.id] = lot.amount_nanos
        self.lots.sort(key=lambda lot: (not lot.is_grant, lot.expires_at_ms, lot.booked_at_ms))
        self._drawn.clear()
        if self.owed_nanos > 0:
            purchases = (lot for lot in self._paying_at(start_ms) if lot.is_refundable)
            self.owed_nanos = self._deduct(self.owed_nanos, purchases)

    def take_note(self, credit_nanos: int, grants_nanos: int, money_nanos: int) -> None:
        """A credit note gives back these amounts, before the month's charges."""
        self.owed_nanos -= self._restore(grants_nanos, [lot for lot in self.lots if lot.is_grant])
        self.owed_nanos -= self._restore(credit_nanos - grants_nanos, [lot for lot in self.lots if not lot.is_grant])
        self._money_nanos -= money_nanos
        self._drawn.clear()

    def refund(self, nanos: int, at_ms: int, lot_id: str | None) -> None:
        """It comes before the month's charges. `lot_id` is the lot that a credit note lowers."""
        turns, sold = {}, 0
        for lot in self.lots:
            sold += lot.credit_on is not None
            if lot.id == lot_id if lot_id else lot.is_refundable and lot.booked_at_ms <= at_ms < lot.ends_at_ms:
                # Taking a purchase that pays before the lot of a credit invoice could move its charges to that lot.
                turns[lot] = -sold
        lots = sorted(turns, key=turns.__getitem__)
        self._short_refunds.append((self._deduct(nanos, lots), lots))

    def boundaries_ms(self) -> list[int]:
        """The month's start, and each instant in it from which some lot pays no more."""
        ends = {lot.pays_until_ms(self._end_ms) for lot in self.lots}
        return sorted({self._start_ms, *(at_ms for at_ms in ends if self._start_ms < at_ms < self._end_ms)})

    def charge(self, charges: Sequence[tuple[int, int]]) -> bool:
        """Takes the month's net charge from each instant on, in order of time.

        Returns whether a reduction that was going back as money has lowered what lots pay instead.
        """
        # Of earlier months' charges, a reduction undoes first those that money paid, as a negative invoice does.
        self._draws = [*(draw for draw in self._draws if draw[0]), (None, max(self._money_nanos, 0))]
        for at_ms, nanos in charges:
            if nanos < 0:
                self._give_back(-nanos, [*self.lots, None])
            elif uncovered := self._draw(nanos, self._paying_at(at_ms)):
                self._draws.append((None, uncovered))
        # An invoice nets its lines, so credit pays no more than their sum.
        net = sum(nanos for _, nanos in charges)
        excess = self.drawn_nanos - max(net, 0)
        self._give_back(excess, self.lots)
        self._money_nanos += net
        self.owed_nanos += sum(self._deduct(*refund) for refund in self._short_refunds)
        self._short_refunds.clear()
        self._collect()
        return excess > 0

    def settle(self, credit_nanos: int, grants_nanos: int | None = None) -> None:
        """Makes what the month has drawn equal to what its invoice says."""
        others = self.lots
        if grants_nanos is not None:
            self._move(grants_nanos - self.grants_drawn_nanos, [lot for lot in self.lots if lot.is_grant])
            others = [lot for lot in self.lots if not lot.is_grant]
        # Where the invoice differs from the draws, that first evens out what is owed, and only then moves a lot.
        repaid = max(min(self.drawn_nanos - credit_nanos, max(self.owed_nanos, 0)), min(self.owed_nanos, 0))
        self.owed_nanos -= repaid
        self._drawn[None] -= repaid
        self._move(credit_nanos - self.drawn_nanos, others)
        self._move(max(credit_nanos - self.drawn_nanos, 0), self.lots)
        uncovered = credit_nanos - self.drawn_nanos
        self.owed_nanos += uncovered
        self._drawn[None] += uncovered
        self._collect()

    def unusable_nanos(self) -> int:
        """What remains in the lots that pay no more at the month's end."""
        ended = (lot for lot in self.lots if lot.pays_until_ms(self._end_ms) < self._end_ms)
        return sum(self.remaining[lot.id] for lot in ended)

    def end_month(self, now_ms: int) -> dict[Lot, int]:
        """Removes and returns what has expired. A lot that is withheld is not the customer's yet, and so is kept."""
        self._money_nanos -= self.drawn_nanos
        expired = {
            lot: self.remaining[lot.id]
            for lot in self.lots
            if self.remaining[lot.id] and lot.ends_at_ms < min(self._end_ms, now_ms + 1)
            if not lot.hindrance(self._end_ms)
        }
        self.remaining.update((lot.id, 0) for lot in expired)
        return expired

    def _paying_at(self, at_ms: int) -> list[Lot]:
        """In the order in which they pay.

        A lot waits for those that had stopped paying when it was booked. It would otherwise take over their charges,
        and leave that much more of them to be lost.
        """
        stops = {lot: lot.pays_until_ms(self._end_ms) for lot in self.lots if self.remaining[lot.id]}
        waiting = [lot for lot, stop_ms in stops.items() if at_ms < stop_ms]
        ordered = []
        while waiting:
            first_ms = min(stops[lot] for lot in waiting)
            ready = [lot for lot in waiting if lot.booked_at_ms < first_ms or stops[lot] == first_ms]
            if len(ready) == len(waiting):
                break
            ordered.append(ready[0])
            waiting.remove(ready[0])
        return ordered + waiting

    def _collect(self) -> None:
        """Takes what is owed from purchases, and then from the lots of credit invoices."""
        if self.owed_nanos > 0:
            bought = [lot for lot in self._paying_at(0) if not lot.is_grant]
            bought.sort(key=lambda lot: not lot.is_refundable)
            self.owed_nanos = self._deduct(self.owed_nanos, bought)

    def _deduct(self, nanos: int, lots: Iterable[Lot]) -> int:
        """Returns what the lots could not cover, as `_draw` does."""
        for lot in lots:
            taken = min(nanos, self.remaining[lot.id])
            self.remaining[lot.id] -= taken
            nanos -= taken
        return nanos

    def _draw(self, nanos: int, lots: Iterable[Lot]) -> int:
        for lot in lots:
            if taken := min(nanos, self.remaining[lot.id]):
                self._book(lot, taken)
                self._draws.append((lot, taken))
                self._ever_drawn.append(lot)
                nanos -= taken
        return nanos

    def _give_back(self, nanos: int, to: Collection[Lot | None]) -> int:
        """Undoes the latest draws on any of `to`. Returns what is left over."""
        for place in reversed(range(len(self._draws))):
            if nanos <= 0:
                break
            lot, drawn = self._draws[place]
            if lot in to:
                back = min(nanos, drawn)
                self._draws[place : place + 1] = [(lot, drawn - back)] if back < drawn else []
                nanos -= back
                if lot:
                    self._book(lot, -back)
        return nanos

    def _restore(self, nanos: int, lots: Sequence[Lot]) -> int:
        """A document can give back more than is drawn: by rounding, or after a reduction that is not invoiced yet.

        That goes to the lot that was last drawn on. If none ever was, it is returned.
        """
        more = self._give_back(nanos, lots)
        if more > 0 and (last := next((lot for lot in reversed(self._ever_drawn) if lot in lots), None)):
            self._book(last, -more)
            return 0
        return more

    def _move(self, nanos: int, lots: Sequence[Lot]) -> None:
        if nanos < 0:
            self._restore(-nanos, lots)
            return
        for lot in lots:
            # What this month gave back is taken again first, also from a lot that has expired.
            again = min(nanos, max(-self._drawn[lot.id], 0))
            nanos -= again - self._draw(again, [lot])
        self._draw(nanos, (lot for lot in self._paying_at(self._start_ms - 1) if lot in lots))

    def _book(self, lot: Lot, nanos: int) -> None:
        self.remaining[lot.id] -= nanos
        self._drawn[lot.id] += nanos
