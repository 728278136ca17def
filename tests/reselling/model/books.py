"""One customer's books: lists of what happened, from which each figure is worked out again when it is asked for."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import pairwise

from tests.reselling.model import terms
from tests.reselling.model.calendar import NEVER, ZONE, cents, day_of, month_of, start_of
from tests.reselling.model.lots import Purse, is_bought, is_grant, is_purchase
from tests.reselling.model.receivables import Receivables

PAYMENT_DAYS = 14


@dataclass
class Request:
    at: int
    model: str
    tokens: int
    charged: Counter = field(default_factory=Counter)
    """What it was charged, by the month in which that is booked."""


@dataclass
class Document:
    kind: str
    month: int
    subtotal: Fraction
    credit: Fraction = 0
    grants: Fraction = 0
    fee: Fraction = 0
    tax: Fraction = 0
    terms: dict = field(default_factory=dict)
    lot: object = None
    corrects: str | None = None

    @property
    def net(self):
        return self.subtotal - self.credit

    @property
    def money(self):
        return self.net - self.fee

    @property
    def total(self):
        return self.net + self.tax


class Books:
    def __init__(self, now, tax_percent, prices):
        self.now, self.tax_rate, self.prices = now, Fraction(tax_percent) / 100, dict(prices)
        self.first = self.open = self.uninvoiced = month_of(now)
        self.requests, self.adjustments, self.subscriptions, self.refunds = [], [], (), []
        self.lots, self.documents, self.at_issue = {}, {}, {}
        self.owed = Receivables()
        self.booked_at = {}
        """Of each payment and each document with a negative total."""
        self.late_first_from = NEVER
        """Until a customer has a plan or a lot that can end, late usage is netted with the rest of its month."""

    # Usage and terms

    def use(self, at, model, tokens):
        self.requests.append(Request(at, model, tokens))
        self._rate(self.requests[-1])

    def rerate(self, start, end):
        for request in self.requests:
            if start <= request.at < end:
                self._rate(request)

    def _rate(self, request):
        plan = self.plan_at(request.at)
        price = self.prices.get((request.model, plan and plan.id), self.prices[request.model, None])
        if change := Fraction(request.tokens * price, 10**6) - request.charged.total():
            request.charged[max(self.open, month_of(request.at))] += change

    def plan_at(self, at):
        return terms.plan_on(self.subscriptions, day_of(at))

    def _usage(self, month, plan, booked_by):
        own = [each for each in self.requests if month_of(each.at) == month and self.plan_at(each.at) == plan]
        return sum(amount for each in own for booked, amount in each.charged.items() if booked <= booked_by)

    def _terms(self, month, booked_by):
        found = Counter()
        for plan, share in terms.shares(self.subscriptions, month).items():
            found.update(terms.terms(plan, share, self._usage(month, plan, booked_by)))
        return found

    def booked_terms(self, month):
        """What closing a month books, by month and category: its own terms, and the differences for earlier months."""
        found = {(month, name): amount for name, amount in self._terms(month, month).items()}
        for earlier in {month_of(each.at) for each in self.requests if month in each.charged} - {month}:
            before = self._terms(earlier, month - 1)
            found |= {(earlier, name): amount - before[name] for name, amount in self._terms(earlier, month).items()}
        return {key: amount for key, amount in found.items() if amount}

    def _charges(self, month):
        """What credit can pay, each with the instant at which it counts. Also what is left of each allowance."""
        start, end = start_of(month), start_of(month + 1)
        found = [(at, amount) for at, amount in self.adjustments if start <= at < end]
        shares = terms.shares(self.subscriptions, month)
        allowances = Counter({plan: cents(plan.included * share) for plan, share in shares.items()})
        for request in sorted(self.requests, key=lambda each: each.at):
            if amount := request.charged[month]:
                plan = self.plan_at(request.at) if request.at >= start else None
                covered = min(amount, allowances[plan]) if plan else 0
                allowances[plan] -= covered
                found.append((max(request.at, start - 1), amount - covered))
        for (concerns, name), amount in self.booked_terms(month).items():
            if concerns < month or (name in ("volume_discount", "minimum") and end <= self.now):
                found.append((end - 1 if concerns == month else start - 1, amount))
        return found, allowances

    # Lots

    @property
    def lots_can_end(self):
        return any(lot.ends_at < NEVER or lot.credit_on for lot in self.lots.values())

    def walk(self, last):
        """The lots after a month, and each month's subtotal without fees, credit applied and grants applied."""
        purse, months = Purse(), {}
        for month in range(self.first, last + 1):
            start, end = start_of(month), start_of(month + 1)
            purse.left.update({lot: lot.amount for lot in self.lots.values() if start <= lot.booked_at < end})
            purse.collect(filter(is_purchase, list(purse.in_order(start, end))))
            for note in self.of_usage("credit_note"):
                if note.month == month:
                    purse.restore(-note.grants, is_grant)
                    purse.restore(note.grants - note.credit, is_bought)
                    purse.billed += note.money
            months[month] = self._charge(purse, month)
            for lot in purse.left:
                if lot.ends_at < end and lot.ends_at <= self.now and lot.is_usable(end):
                    purse.expired[lot] += purse.left[lot]
                    purse.left[lot] = 0
        return purse, months

    def _charge(self, purse, month):
        start, end, charges = start_of(month), start_of(month + 1), self._charges(month)[0]
        stops = {start - 1, start, end, *(lot.pays_until(end) for lot in purse.left)}
        stops -= {start} if month < self.late_first_from else set()
        spans = pairwise(sorted(at for at in stops if start - 1 <= at <= end))
        nets = [(since, sum(amount for at, amount in charges if since <= at < until)) for since, until in spans]
        subtotal, before, grants_before = sum(net for _, net in nets), purse.drawn(), purse.drawn(is_grant)
        own = [
            (amount, [named] if named else purse.refundable(at))
            for at, amount, named in self.refunds
            if month_of(at) == month
        ]
        lacking = [(purse.take(amount, lots), lots) for amount, lots in own]
        purse.month(end, nets)
        purse.overdrawn += sum(purse.take(amount, lots) for amount, lots in lacking)
        purse.collect_at_end(end)
        credit = purse.drawn() - before
        if month in self.at_issue:
            credit = self._settle(purse, month, subtotal, before, grants_before)
        purse.billed += subtotal - credit
        return subtotal, credit, purse.drawn(is_grant) - grants_before

    def _settle(self, purse, month, subtotal, before, grants_before):
        """The invoice's credit applied. It counts the credit notes of later months that were written before it."""
        (documents, lots_can_end), end = self.at_issue[month], start_of(month + 1)
        billed, granted = sum(each.money for each in documents), sum(each.grants for each in documents)
        applied = sum(each.credit for each in documents if each.month <= month)
        most = subtotal if subtotal >= 0 else -min(max(-subtotal - max(billed, 0), 0), max(applied, 0))
        purse.undo(max(purse.drawn() - before - most, 0))
        purse.collect_at_end(end)
        credit, live = purse.drawn() - before, sum(purse.left[lot] for lot in purse.in_order(end - 1, end))
        # It bills what is overdrawn and no lot covers, and uses the credit that is in no lot.
        evened = max(min(-purse.overdrawn, most - credit), 0) if purse.overdrawn < 0 else min(live - purse.overdrawn, 0)
        purse.overdrawn += evened
        credit += evened
        if not lots_can_end:
            # It then nets all its lines: grants pay first, and bought credit goes back first.
            grants = min(credit, sum(lot.amount for lot in purse.left if lot.is_grant) - granted)
            if credit < 0:
                grants = max(min(max(applied - granted, 0) + credit, 0), -granted)
            purse.shift_to_grants(grants + grants_before - purse.drawn(is_grant), end)
        return credit

    def _has_invoice(self, month):
        return (
            bool(terms.shares(self.subscriptions, month))
            or any(month in request.charged for request in self.requests)
            or any(month_of(at) == month for at, _ in self.adjustments)
        )

    def standing(self):
        """The balance's figures, and what is left of each lot."""
        month = month_of(self.now)
        purse, end = self.walk(month)[0], start_of(month + 1)
        allowance = self._charges(month)[1][self.plan_at(self.now)]
        withheld = {lot: left for lot, left in purse.left.items() if not lot.is_usable(end)}
        entries = sum(request.charged.total() for request in self.requests)
        entries += sum(amount for _, amount in self.adjustments)
        draft_terms = sum(amount for each in range(self.first, month + 1) for _, amount in self._charges(each)[0])
        draft_terms -= entries
        for closed in range(self.first, self.open):
            booked = sum(amount for (_, name), amount in self.booked_terms(closed).items() if name != "plan_fee")
            entries, draft_terms = entries + booked, draft_terms - booked
        entries += sum(note.subtotal - note.fee for note in self.of_usage("credit_note"))
        billed = sum(document.money for document in self.of_usage())
        credited = sum(lot.amount for lot in self.lots.values()) - sum(amount for _, amount, _ in self.refunds)
        credited -= sum(withheld.values())
        available = credited - (entries - billed) - purse.expired.total() - draft_terms + allowance
        bought = sum(left for lot, left in purse.left.items() if is_purchase(lot))
        balance = {
            "credited": credited,
            "spent": entries - billed,
            "billed": billed,
            "expired": purse.expired.total(),
            "awaiting_payment": sum(left for lot, left in withheld.items() if lot.status(end) == "unpaid"),
            "draft_terms": draft_terms,
            "allowance": allowance,
            "available": available,
            "refundable": max(min(bought - max(purse.overdrawn, 0), available - allowance), 0),
        }
        return balance, {lot.id: left * (lot.status(end) != "written_off") for lot, left in purse.left.items()}

    def bought_credit(self):
        """What is left of bought lots, and what usage has drawn on them that no invoice has had yet."""
        purse, months = self.walk(month_of(self.now))
        left = sum(left for lot, left in purse.left.items() if is_bought(lot) and lot.status(NEVER) != "written_off")
        drawn = sum(credit - grants for month, (_, credit, grants) in months.items() if month >= self.uninvoiced)
        return left - purse.overdrawn + drawn

    # Documents

    def of_usage(self, kind=None):
        """Those that neither sell nor lower a lot."""
        return [each for each in self.documents.values() if not each.lot and kind in (None, each.kind)]

    def next_invoice(self):
        """That of the first month that is not invoiced, or None if it has nothing."""
        month = self.uninvoiced
        self.uninvoiced += 1
        if not self._has_invoice(month):
            return None
        self.at_issue[month] = self.of_usage(), self.lots_can_end
        subtotal, credit, grants = self.walk(month)[1][month]
        booked = self.booked_terms(month)
        fee = booked.get((month, "plan_fee"), 0)
        invoice = Document("invoice", month, cents(subtotal + fee), cents(credit), cents(grants), fee, terms=booked)
        invoice.tax = cents(invoice.net * self.tax_rate)
        return invoice

    def credit_invoice(self, lot):
        return Document(
            "credit_purchase", month_of(self.now), lot.amount, tax=cents(lot.amount * self.tax_rate), lot=lot
        )

    def charges_left(self, number):
        """What notes and reductions have left of an invoice's charges."""
        invoice, groups = self.documents[number], defaultdict(Counter)
        for request in self.requests:
            groups[month_of(request.at), min(request.charged)].update(request.charged)
        for month in range(self.first, self.open + 1):
            for (concerns, _), amount in self.booked_terms(month).items():
                groups[concerns, concerns][month] += amount
        left = invoice.subtotal + sum(note.subtotal for note in self._notes(number))
        for (_, first), changes in groups.items():
            rises = {}
            for month in sorted(each for each in changes if each > first):
                rises[month], fall = max(changes[month], 0), max(-changes[month], 0)
                left += fall * (month == invoice.month)
                for raised in sorted(rises, reverse=True):
                    undone = min(fall, rises[raised])
                    rises[raised], fall = rises[raised] - undone, fall - undone
                    left -= undone * (raised == invoice.month)
                left -= fall * (first == invoice.month)
        return left

    def creditable(self, number):
        invoice = self.documents[number]
        if lot := invoice.lot:
            (balance, remaining), overdrawn = self.standing(), max(self.walk(month_of(self.now))[0].overdrawn, 0)
            if not lot.is_usable(self.now + 1):
                return max(remaining[lot.id] - overdrawn, 0)
            return max(min(remaining[lot.id] - overdrawn, balance["available"] - balance["allowance"]), 0)
        uncredited = invoice.subtotal + sum(note.subtotal for note in self._notes(number))
        return max(min(self.charges_left(number), uncredited, sum(each.subtotal for each in self.of_usage())), 0)

    def credit_note(self, number, amount):
        """It returns the money that was billed for usage, then the fee, then bought credit, and then grants."""
        invoice, notes = self.documents[number], self._notes(number)
        note = Document("credit_note", month_of(self.now), -amount, lot=invoice.lot, corrects=number)
        own, ever = [invoice, *notes], [invoice, *notes] if invoice.lot else self.of_usage()
        if not invoice.lot:
            fee, credit = sum(each.fee for each in own), sum(each.credit for each in own)
            money = max(min(self.charges_left(number) - fee - credit, sum(each.money for each in ever)), 0)
            net = max(min(amount, money + fee, sum(each.net for each in ever)), 0)
            note.fee, note.credit = -max(net - money, 0), net - amount
            grants, ever_grants = (sum(each.grants for each in documents) for documents in (own, ever))
            back = min(-note.credit, max(credit, 0))
            grants = max(min(grants, ever_grants), 0)
            grants = min(max(back - max(credit - grants, 0), 0), grants)
            bought_elsewhere = max(sum(each.credit for each in ever) - ever_grants - (back - grants), 0)
            note.grants = -grants - min(max(-note.credit - back - bought_elsewhere, 0), ever_grants - grants)
        tax = cents((note.net + sum(each.net for each in notes)) * self.tax_rate) - sum(each.tax for each in notes)
        note.tax = max(tax, -max(sum(each.tax for each in ever), 0))
        return note

    def _notes(self, number):
        return [each for each in self.documents.values() if each.corrects == number]

    def enter(self, number, document, total):
        """`total` is as printed, so that a cent of rounding does not decide whether an invoice is paid."""
        self.documents[number] = document
        if document.lot and document.corrects:
            self.refunds.append((self.now, -document.subtotal, document.lot))
        if total < 0:
            self.booked_at[number] = self.now
            self.owed.pay(number, -total, document.corrects)
        elif not document.corrects:
            due = datetime.fromtimestamp(self.now // 1000, ZONE) + timedelta(days=PAYMENT_DAYS)
            self.owed.charge(number, total, int(due.timestamp()) * 1000)

    # Receivables

    def status(self, number):
        debt = self.owed.debts.get(number)
        if debt and debt.due:
            return "overdue" if day_of(debt.due_at) < day_of(self.now) else "open"
        return "written_off" if debt and debt.written_off else "paid"

    def after_step(self):
        if self.subscriptions or self.lots_can_end:
            self.late_first_from = min(self.late_first_from, self.open)
        for number, document in self.documents.items():
            if document.kind == "credit_purchase":
                debt = self.owed.debts[number]
                status = "written_off" if debt.written_off else "unpaid" if debt.due else "paid"
                if status != document.lot.status(self.now + 1):
                    paid_at = max((self.booked_at[name] for name, part in debt.paid_by.items() if part), default=0)
                    earliest = max([start_of(self.open), *(at for at, _ in document.lot.statuses)])
                    document.lot.statuses.append((max(paid_at, earliest) if status == "paid" else self.now, status))
