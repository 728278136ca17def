"""Takes each step in the product and in the model, and compares the two."""

import csv
import io
from collections import Counter
from datetime import date
from decimal import Decimal
from fractions import Fraction

from metering.accounts.access import OPERATOR
from metering.api.credits import CreditQuery, get_balance, list_credits
from metering.api.receivables import CustomerQuery, ReceivableQuery, get_aging, list_receivables
from metering.api.routing import Call
from metering.billing.closing import close_period
from metering.billing.issuing import issue_invoices
from metering.billing.store import get_invoice
from metering.core.errors import Conflict, Invalid
from metering.core.times import format_known_time, format_time
from metering.credits.cache import spendable
from metering.credits.expiry import refresh_balances
from metering.db.changes import read_versions
from metering.integrations.accounting_journal.export import journal_export
from metering.ledger.rerate import rerate
from metering.operations.credits import void_credit
from metering.operations.payments import NewPayment, Reversal, add_payment, reverse_payment
from metering.operations.receivables import WriteOff, write_off
from metering.verify.run import verify
from tests.reselling.model.books import PAYMENT_DAYS, Books
from tests.reselling.model.calendar import NEVER, first_day, midnight, month_of, start_of
from tests.reselling.model.lots import Lot
from tests.reselling.model.terms import TERMS
from tests.reselling.steps import MINUTE_MS, PLANS, PRICES
from tests.support.billing import Office
from tests.support.changes import run

START = start_of(2025 * 12 + 8) + 600 * MINUTE_MS
"""On 1 September 2025. The clocks go back in October, and forward in March."""


class Trial:
    def __init__(self, ledger, clock, tax_percent, tolerance=0):
        clock(format_time(START))
        self.ledger, self.clock, self.tolerance = ledger, clock, tolerance
        self.office = Office(ledger, tax_percent=tax_percent, payment_days=PAYMENT_DAYS, prepaid=True)
        self.books, self.call = Books(START, tax_percent, PRICES), Call(ledger, OPERATOR)
        self.files, self.refusals = {}, 0
        for plan in PLANS.values():
            tiers = [{"above": str(above), "percent": str(percent)} for above, percent in plan.discounts]
            amounts = {name: str(getattr(plan, name)) for name in ("fee", "included", "minimum")}
            self.office.plan(plan.id, discounts=tiers, **amounts)
        for (model, plan_id), price in PRICES.items():
            self._price(model, plan_id, price)

    def take(self, name, *values):
        """Each step has a minute of its own, since the product's clock runs on while the model's stands."""
        getattr(self, name)(*values)
        self.books.after_step()
        self._compare_credit()
        self._compare_receivables()
        self._compare_journal()
        self.wait(self.books.now + MINUTE_MS)

    def verify(self):
        differences = verify(self.ledger).examples
        assert not differences, f"verify: {differences}"

    def wait(self, until):
        self.books.now = max(self.books.now, until)
        self.clock(format_time(self.books.now))

    def use(self, at, model, tokens):
        self.office.use(format_time(at), tokens, model=model)
        self.books.use(at, model, tokens)

    def rerate(self, model, plan_id, price, start, end):
        self._price(model, plan_id, price)
        rerate(self.ledger, start, end)
        self.books.rerate(start, end)

    def subscribe(self, day, plan_id):
        first = date.fromisoformat(day)
        if self._done(first >= first_day(self.books.open), self.office.subscribe, day, plan_id):
            self.books.subscriptions += ((first, PLANS.get(plan_id)),)

    def credit(self, id, kind, amount, at, expires_at):
        lot = Lot(id, kind == "grant", Fraction(amount), at or self.books.now, expires_at or NEVER)
        fields = {"id": id, "expires_at": format_known_time(expires_at)}
        allowed = start_of(self.books.open) <= lot.booked_at < lot.expires_at
        before = self.office.available()
        if self._done(allowed, self.office.credit, format_time(lot.booked_at), amount, kind, **fields):
            self.books.lots[id] = lot
            assert at or self.office.available() - before == Decimal(amount), "a new lot must add its whole amount"

    def void(self, id):
        lot = self.books.lots[id]
        if self._done(lot.is_grant, run, self.ledger, void_credit, "acme", id) and lot.ends_at > self.books.now:
            lot.voided_at = self.books.now

    def refund(self, amount, at):
        books = self.books
        allowed = self._within(amount, books.standing()[0]["refundable"]) if self._has_plan_or_end else None
        if at is not None and allowed is not False:
            # How much less a backdated refund may be is left to tests/credits.
            allowed = None if at >= start_of(books.open) else False
        if self._done(allowed, self.office.credit, format_time(at or books.now), amount, "refund"):
            books.refunds.append((at or books.now, Fraction(amount), None))

    def sell(self, id, amount, expires_at, credit_on):
        lot = Lot(id, False, Fraction(amount), self.books.now, expires_at or NEVER, credit_on=credit_on)
        fields = {"id": id, "expires_at": format_known_time(expires_at), "credit_on": credit_on}
        if sold := self._done(lot.booked_at < lot.expires_at, self.office.sell, amount, **fields):
            self.books.lots[id] = lot
            self._enter(sold, self.books.credit_invoice(lot))

    def adjust(self, at, amount):
        at = at or self.books.now
        if self._done(at >= start_of(self.books.open), self.office.adjust, format_time(at), amount):
            self.books.adjustments.append((at, Fraction(amount)))

    def close(self, month):
        if self._done(month < month_of(self.books.now), close_period, self.ledger, _name(month)):
            self.books.open = max(self.books.open, month + 1)

    def issue(self, month):
        issued = []
        self._done(month < self.books.open, issue_invoices, self.ledger, _name(month), issued.append)
        while self.books.uninvoiced <= month < self.books.open:
            if expected := self.books.next_invoice():
                assert issued, "an invoice is missing"
                self._enter(issued.pop(0), expected)
        assert not issued, "an invoice too many"

    def note(self, number, amount):
        books = self.books
        if any(books.charges_left(each.corrects) < 0 for each in books.of_usage("credit_note")):
            # What was credited twice, and may be charged again, is left to tests/billing.
            return
        if not books.lots_can_end and books.uninvoiced < month_of(books.now):
            # An earlier month's invoice could then count as granted what this note gives back, which no lot can follow.
            return
        with self.ledger.db.read() as connection:
            invoice = get_invoice(connection, number)
        if note := self._done(self._within(amount, books.creditable(number)), self.office.note, invoice, amount):
            self._enter(note, books.credit_note(number, Fraction(amount)))

    def pay(self, id, amount, day, invoice):
        new = NewPayment(id=id, customer_id="acme", amount=amount, received_on=day, invoice=invoice)
        run(self.ledger, add_payment, new)
        self.books.booked_at[id] = max(midnight(date.fromisoformat(day)), start_of(self.books.open))
        self.books.owed.pay(id, Fraction(amount), invoice)

    def pay_back(self, id, amount):
        new = NewPayment(id=id, customer_id="acme", amount=amount, kind="refund")
        if self._done(Fraction(amount) <= self.books.owed.unapplied, run, self.ledger, add_payment, new):
            self.books.owed.charge(id, Fraction(amount), self.books.now, is_refund=True)

    def reverse(self, id):
        run(self.ledger, reverse_payment, id, Reversal(reason="Chargeback"))
        self.books.owed.reverse(id, self.books.now)

    def write_off(self, number):
        debt = self.books.owed.debts[number]
        if self._done(bool(debt.due or debt.written_off), run, self.ledger, write_off, number, WriteOff(reason="Lost")):
            self.books.owed.write_off(number)

    @property
    def _has_plan_or_end(self):
        """With no plan and no lot that can end, `refundable` has a rule of its own, which tests/credits covers."""
        return self.books.subscriptions or self.books.lots_can_end

    def _price(self, model, plan_id, price):
        self.office.price(model, input=str(price), output="1", side="sell", plan_id=plan_id)
        self.books.prices[model, plan_id] = price

    def _within(self, amount, limit):
        """None if it is too close to call."""
        return None if abs(Fraction(amount) - limit) < self.tolerance else Fraction(amount) <= limit

    def _done(self, allowed, action, *values, **fields):
        """The action's result, or None if it was refused. If `allowed` is None, either will do."""
        try:
            result = action(*values, **fields)
        except (Conflict, Invalid) as error:
            assert not allowed, f"refused: {error}"
            self.refusals += 1
            return None
        assert allowed is not False, "not refused"
        return result

    def _same(self, what, found, expected):
        wrong = {
            name: (float(found.get(name, 0)), float(expected.get(name, 0)))
            for name in {*found, *expected}
            if abs(Fraction(found.get(name, 0)) - expected.get(name, 0)) > self.tolerance
        }
        assert not wrong, f"{what}, in the product and in the model: {wrong}"

    def _enter(self, document, expected):
        assert (document.kind, document.period) == (expected.kind, _name(expected.month))
        names = {"credit": "credit_applied", "grants": "grants_applied"}
        names |= {name: name for name in ("subtotal", "fee", "tax", "total")}
        found = {name: Fraction(getattr(document, f"{field}_nanos"), 10**9) for name, field in names.items()}
        self._same("document", found, {name: getattr(expected, name) for name in names})
        terms = Counter()
        for line in document.lines:
            if line.kind == "adjustment" and line.category in TERMS:
                terms[line.concerns or document.period, line.category] += Fraction(line.amount_nanos, 10**9)
        self._same("terms", terms, {(_name(month), name): each for (month, name), each in expected.terms.items()})
        self.books.enter(document.number, expected, found["total"])

    def _compare_credit(self):
        expected, remaining = self.books.standing()
        if not self._has_plan_or_end:
            del expected["refundable"]
        balance = get_balance(self.call, "acme")
        self._same("balance", {name: getattr(balance, name) for name in expected}, expected)
        lots = list_credits(self.call, "acme", CreditQuery()).data
        self._same("remaining", {lot.id: lot.remaining for lot in lots if lot.remaining}, remaining)
        assert self._admission() == Fraction(balance.available), "admission"
        # Not after each step, so that some steps meet a cached balance that is out of date.
        if self.books.now // MINUTE_MS % 3:
            refresh_balances(self.ledger)
            assert self._admission() == Fraction(balance.available), "admission after the job"

    def _admission(self):
        with self.ledger.db.read() as connection:
            return Fraction(spendable(connection, self.ledger.db, read_versions(connection), ["acme"])["acme"], 10**9)

    def _compare_receivables(self):
        books, debts = self.books, self.books.owed.debts
        rows = list_receivables(self.call, ReceivableQuery()).data
        found = {row.number: (Fraction(row.amount_due), row.status) for row in rows}
        numbers = [number for number, each in books.documents.items() if not each.corrects]
        expected = {number: (debts[number].due if number in debts else 0, books.status(number)) for number in numbers}
        assert found == expected, "receivables"
        (aging,) = get_aging(self.call, CustomerQuery(customer_id="acme")).data
        assert Fraction(aging.unapplied) == books.owed.unapplied, "unapplied"

    def _compare_journal(self):
        books, accounts, references = self.books, Counter(), Counter()
        for month in range(books.first, month_of(books.now) + 1):
            if books.uninvoiced <= month < books.open:
                # It has no file until its invoices are issued.
                continue
            file = b"".join(journal_export(self.ledger, _name(month)).pieces)
            if month < books.open:
                assert self.files.setdefault(month, file) == file, "a closed month's file has changed"
            for row in csv.DictReader(io.StringIO(file.decode("utf-8-sig"))):
                amount = Fraction(row["debit"] or 0) - Fraction(row["credit"] or 0)
                accounts[row["account"]] += amount
                references[month, row["reference"]] += amount
        assert not any(references.values()), "a reference does not balance"
        if books.uninvoiced == books.open:
            # Usage lowers `customer_credit` only when it is invoiced, but what it draws on a lot does not expire.
            due = sum(debt.due for debt in books.owed.debts.values() if not debt.is_refund)
            assert accounts["receivable"] == due - books.owed.unapplied, "receivable"
            self._same("journal", {"credit": -accounts["customer_credit"]}, {"credit": books.bought_credit()})
            if not books.bought_credit() and all(
                lot.is_grant or lot.ends_at < start_of(books.open) for lot in books.lots.values()
            ):
                assert accounts["customer_credit"] == 0, "the journal keeps a cent of lots that have all ended"


def _name(month):
    return first_day(month).isoformat()[:7]
