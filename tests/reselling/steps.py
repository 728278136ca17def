"""Makes up a reseller's history with one customer, a step at a time. A step is a name and plain values."""

from datetime import timedelta
from fractions import Fraction

from tests.reselling.model.calendar import NEVER, cents, day_of, first_day, midnight, month_of, start_of
from tests.reselling.model.terms import Plan

MINUTE_MS = 60_000
DAY_MS = 1440 * MINUTE_MS
PLANS = {
    plan.id: plan
    for plan in (
        Plan("pro", fee=19, included=10, minimum=25, discounts=((20, 10), (50, 25))),
        Plan("team", fee=7, included=30),
        Plan("volume", minimum=12, discounts=((0, 5), (30, 50))),
    )
}
PRICES = {("m", None): 2, ("n", None): 3, ("n", "team"): 1}
"""For a million tokens, by model and plan."""
WEIGHTS = {
    "wait": 14, "use": 16, "rerate": 6, "subscribe": 5, "credit": 9, "void": 2, "refund": 4, "sell": 4, "adjust": 6,
    "close": 12, "issue": 16, "note": 7, "pay": 8, "pay_back": 3, "reverse": 4, "write_off": 3,
}  # fmt: skip
CALENDAR = ("wait", "close", "issue")


class Author:
    """It looks at the model, so that amounts and instants often fall on a limit or just beside it."""

    def __init__(self, random, books, *, sub_cent):
        self.random, self.books, self.sub_cent, self.count = random, books, sub_cent, 0
        # Each history has habits of its own, so that some go deep into one corner.
        self.weights = [
            weight * (1 if name in CALENDAR else random.choice([0.3, 1, 1, 2])) for name, weight in WEIGHTS.items()
        ]
        self.lasting = random.choice([0, 0, 0.35, 0.35, 0.35, 0.35, 1])
        """The share of lots that never expire. If it is all of them, none is voided or sold either."""

    def step(self):
        self.count += 1
        while True:
            (name,) = self.random.choices(list(WEIGHTS), self.weights)
            if (values := getattr(self, name)()) is not None:
                return (name, *values)

    def wait(self):
        now = self.books.now
        ends = [lot.expires_at for lot in self.books.lots.values() if now < lot.expires_at < NEVER]
        days = self.random.uniform(0, 14) * DAY_MS
        at = self.random.choice([now + days, now + days, start_of(month_of(now) + 1), *ends[:1]])
        return (int(at // MINUTE_MS * MINUTE_MS),)

    def use(self):
        tokens = self.random.randint(1, 900) * 10_000 + self.sub_cent * self.random.randrange(10_000)
        return self._past(self.books.first if self._chance(0.3) else self.books.open), self.random.choice("mn"), tokens

    def rerate(self):
        model, plan = self.random.choice(list(PRICES))
        start = self.random.choice([start_of(self.books.first), self._past(self.books.first)])
        return model, plan, self.random.randint(1, 5), start, start + self.random.choice([10, 40, 400]) * DAY_MS

    def subscribe(self):
        earlier = [day for day, _ in self.books.subscriptions]
        day = day_of(self.books.now) + timedelta(days=self.random.randint(-25, 8))
        day = self.random.choice([day, day, first_day(self.books.open), *earlier[-1:]])
        return max(day, first_day(self.books.first)).isoformat(), self.random.choice([*PLANS, None])

    def credit(self):
        at = self._booking()
        return f"lot{self.count}", self.random.choice(["grant", "purchase"]), self._amount(), at, self._expiry(at)

    def void(self):
        lots = list(self.books.lots.values())
        return self._pick([lot.id for lot in lots if lot.is_grant or self._chance(0.1)] * (self.lasting < 1))

    def refund(self):
        most = self.books.standing()[0]["refundable"]
        return (self._near(most), self._booking()) if most or self._chance(0.1) else None

    def sell(self):
        values = f"lot{self.count}", self._amount(), self._expiry(None), self.random.choice(["payment", "issue"])
        return values if self.lasting < 1 else None

    def adjust(self):
        return self._booking(), self.random.choice(["", "-"]) + self._amount(20)

    def close(self):
        month = month_of(self.books.now)
        return (self.random.randrange(self.books.open, month),) if self.books.open < month else None

    def issue(self):
        books = self.books
        return (self.random.randrange(books.uninvoiced, books.open),) if books.uninvoiced < books.open else None

    def note(self):
        found = self._pick([number for number, each in self.books.documents.items() if not each.corrects])
        return found and (*found, self._near(self.books.creditable(*found)))

    def pay(self):
        debts = self.books.owed.debts
        unpaid = [name for name, debt in debts.items() if not debt.is_refund and (debt.due or debt.written_off)]
        invoice = self.random.choice([*unpaid, None])
        amount = self._near(debts[invoice].due + debts[invoice].written_off) if invoice else self._amount()
        day = day_of(self._past(self.books.first)).isoformat()
        return (f"pay{self.count}", amount, day, invoice) if invoice or self._chance(0.4) else None

    def pay_back(self):
        most = self.books.owed.unapplied
        return (f"pay{self.count}", self._near(most)) if most > 0 or self._chance(0.1) else None

    def reverse(self):
        return self._pick([name for name in (*self.books.owed.spare, *self.books.owed.debts) if name.startswith("pay")])

    def write_off(self):
        debts = self.books.owed.debts.items()
        return self._pick([name for name, debt in debts if not debt.is_refund and (debt.due or self._chance(0.1))])

    def _past(self, month):
        books = self.books
        marks = [lot.expires_at for lot in books.lots.values()] + [midnight(day) for day, _ in books.subscriptions]
        marks += [start_of(each) for each in range(month, month_of(books.now) + 1)]
        marks = [at - before for at in marks for before in (0, 1) if start_of(month) <= at - before <= books.now]
        anywhen = self.random.randint(start_of(month), books.now)
        return self.random.choice([books.now, anywhen, anywhen, self.random.choice(marks)])

    def _booking(self):
        """None is now. A few are in closed months."""
        return None if self._chance(0.6) else self._past(self.books.first if self._chance(0.1) else self.books.open)

    def _expiry(self, booked_at):
        if self._chance(self.lasting):
            return None
        at = (booked_at or self.books.now) + self.random.randint(-DAY_MS // 2, 30 * DAY_MS)
        # The product's clock runs on during a step, so nothing expires in the first part of a minute.
        odd = at // MINUTE_MS * MINUTE_MS + self.random.randrange(55_000, MINUTE_MS)
        return self.random.choice([odd, midnight(day_of(at)), midnight(day_of(at)), start_of(month_of(at) + 1)])

    def _amount(self, most=40):
        return text(Fraction(self.random.randint(1, most * 100), 100))

    def _near(self, limit):
        part = limit * Fraction(self.random.randint(1, 99), 100)
        return text(
            max(cents(self.random.choice([limit, limit, part, part, limit + Fraction(1, 100)])), Fraction(1, 100))
        )

    def _pick(self, choices):
        return (self.random.choice(choices),) if choices else None

    def _chance(self, share):
        return self.random.random() < share


def text(amount):
    return f"{float(amount):.2f}"
