"""Who owes what, as docs/receivables.md gives it."""

from dataclasses import dataclass, field
from fractions import Fraction


@dataclass
class Debt:
    """An invoice, or a refund, which unapplied money pays as it would an invoice."""

    total: Fraction
    due_at: int
    is_refund: bool = False
    written_off: Fraction = 0
    paid_by: dict = field(default_factory=dict)
    recovered_by: dict = field(default_factory=dict)

    @property
    def due(self):
        return self.total - self.written_off - sum(self.paid_by.values())


class Receivables:
    def __init__(self):
        self.debts, self.named = {}, {}
        self.spare = {}
        """What is left of each payment and each document with a negative total, oldest first."""

    @property
    def unapplied(self):
        return sum(self.spare.values()) - sum(debt.due for debt in self.debts.values() if debt.is_refund)

    def charge(self, name, total, due_at, is_refund=False):
        self.debts[name] = Debt(total, due_at, is_refund)
        self._spread()

    def pay(self, name, amount, invoice=None):
        self.spare[name], self.named[name] = amount, invoice
        if debt := self.debts.get(invoice):
            debt.recovered_by[name] = min(amount, debt.written_off)
            debt.written_off -= debt.recovered_by[name]
            self._apply(name, debt)
        self._spread()

    def reverse(self, name, now):
        if refund := self.debts.pop(name, None):
            for payment, amount in refund.paid_by.items():
                self.spare[payment] += amount
        else:
            del self.spare[name]
            for debt in self.debts.values():
                if debt.is_refund and not debt.due:
                    debt.due_at = now
                debt.paid_by.pop(name, None)
                debt.written_off += debt.recovered_by.get(name, 0)
        self._spread()

    def write_off(self, invoice):
        self.debts[invoice].written_off += self.debts[invoice].due

    def _spread(self):
        for name in self.spare:
            if debt := self.debts.get(self.named[name]):
                self._apply(name, debt)
        for debt in sorted(self.debts.values(), key=lambda debt: debt.due_at):
            for name in self.spare:
                self._apply(name, debt)

    def _apply(self, name, debt):
        if amount := min(self.spare[name], debt.due):
            self.spare[name] -= amount
            debt.paid_by[name] = debt.paid_by.get(name, 0) + amount
