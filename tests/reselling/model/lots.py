"""Which lot pays, as docs/credit.md gives it."""

from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction

from tests.reselling.model.calendar import NEVER


@dataclass(eq=False)
class Lot:
    id: str
    is_grant: bool
    amount: Fraction
    booked_at: int
    expires_at: float = NEVER
    voided_at: float = NEVER
    credit_on: str | None = None
    statuses: list = field(default_factory=list)
    """Pairs of an instant and how its credit invoice stood after it."""

    @property
    def ends_at(self):
        return min(self.expires_at, self.voided_at)

    def status(self, before):
        return [status for at, status in [(0, "unpaid"), *self.statuses] if at < before][-1]

    def is_usable(self, before):
        status = self.status(before)
        return status == "paid" or (status == "unpaid" and self.credit_on != "payment")

    def pays_until(self, month_end):
        if self.is_usable(month_end):
            return self.ends_at
        return min(self.ends_at, max([0] + [at for at, _ in self.statuses if at < month_end and self.is_usable(at)]))


class Purse:
    """The lots as the months go by."""

    def __init__(self):
        self.left, self.expired = Counter(), Counter()
        self.draws = []
        """What paid each charge and how much, oldest first: a lot, or None for money in the present month."""
        self.billed = 0
        """The money that earlier months and credit notes come to, apart from fees."""
        self.overdrawn = 0
        """What was refunded, and then turned out not to be there. If negative, credit that is in no lot."""

    def ranked(self):
        return sorted(self.left, key=lambda lot: (not lot.is_grant, lot.expires_at, lot.booked_at))

    def in_order(self, at, end):
        """The lots that can pay for what started at an instant, in the month that ends at `end`."""
        stops = {lot: lot.pays_until(end) for lot in self.ranked() if self.left[lot] and at < lot.pays_until(end)}
        while stops:
            first = next(lot for lot in stops if all(lot.booked_at < stops[other] for other in stops.keys() - {lot}))
            del stops[first]
            yield first

    def refundable(self, at):
        """The purchases that a refund takes from, in order."""
        lots = self.ranked()
        sold_after = {lot: sum(bool(each.credit_on) for each in lots[place:]) for place, lot in enumerate(lots)}
        return sorted(
            (lot for lot in lots if is_purchase(lot) and lot.booked_at <= at < lot.ends_at), key=sold_after.get
        )

    def restore(self, amount, wanted):
        """What is given back beyond what is drawn goes to the lot of its kind that was last drawn on, if any."""
        rest, drawn = self.undo(amount, wanted), [lot for lot, _ in self.draws if wanted(lot)]
        if drawn:
            self.left[drawn[-1]] += rest
        else:
            self.overdrawn -= rest

    def take(self, amount, lots):
        """Gives what they could not cover."""
        for lot in lots:
            taken = min(amount, self.left[lot])
            self.left[lot] -= taken
            amount -= taken
        return amount

    def charge(self, amount, lots):
        for lot in lots:
            if amount:
                self.draws.append([lot, min(amount, self.left[lot])])
                amount = self.take(amount, [lot])
        self.draws.append([None, amount])
        return amount

    def undo(self, amount, wanted=bool, since=0):
        """Undoes the latest draws on the wanted payers, by default any lot. Gives what is left over."""
        for draw in reversed(self.draws[since:]):
            if wanted(draw[0]) and (back := min(amount, draw[1])):
                draw[1] -= back
                amount -= back
                if draw[0]:
                    self.left[draw[0]] += back
        return amount

    def drawn(self, wanted=bool):
        return sum(amount for payer, amount in self.draws if wanted(payer))

    def month(self, end, spans):
        """Charges each span's net amount. Credit pays no more than their sum."""
        since, credit, money_back = len(self.draws), self.drawn(), 0
        for at, amount in spans:
            if amount > 0:
                self.charge(amount, list(self.in_order(at, end)))
            elif rest := self.undo(-amount, lambda _: True, since):
                money = min(rest, max(self.billed - money_back, 0))
                money_back += money + self.undo(rest - money)
        self.undo(max(self.drawn() - credit - max(sum(amount for _, amount in spans), 0), 0))

    def shift_to_grants(self, amount, end):
        """Has grants pay that much of what bought lots did, or the reverse."""
        freed, paying = (is_bought, is_grant) if amount > 0 else (is_grant, is_bought)
        self.restore(abs(amount), freed)
        self.overdrawn += self.charge(abs(amount), list(filter(paying, self.in_order(0, end))))
        self.collect_at_end(end)

    def collect(self, lots):
        if self.overdrawn > 0:
            self.overdrawn = self.take(self.overdrawn, lots)

    def collect_at_end(self, end):
        lots = filter(is_bought, self.in_order(0, end))
        self.collect(sorted(lots, key=lambda lot: bool(lot.credit_on)))


def is_grant(payer):
    return payer and payer.is_grant


def is_purchase(lot):
    return not lot.is_grant and not lot.credit_on


def is_bought(payer):
    return payer and not payer.is_grant
