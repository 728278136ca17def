"""Which money pays which invoice. It is a state machine with no I/O: the same events always give the same account."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from metering.receivables.events import Event

Standing = Literal["open", "paid", "written_off"]


class Ref(NamedTuple):
    """A document by its number, or a payment or refund by its id."""

    kind: Literal["document", "payment"]
    id: str


class Debt(msgspec.Struct, frozen=True):
    """An invoice, or a refund. A refund is owed again if the payment that it came from is reversed."""

    total_nanos: int
    due_at_ms: int
    paid_nanos: int = 0
    """By payments, and by documents with a negative total."""
    written_off_nanos: int = 0

    @property
    def due_nanos(self) -> int:
        return max(self.total_nanos, 0) - self.paid_nanos - self.written_off_nanos

    @property
    def standing(self) -> Standing:
        return "open" if self.due_nanos else "written_off" if self.written_off_nanos else "paid"


def lot_status(credit_invoice: Debt | None) -> Literal["paid", "unpaid", "written_off"]:
    """None stands for an untracked invoice, of whose payment nothing is known."""
    if credit_invoice and credit_invoice.written_off_nanos:
        return "written_off"
    return "paid" if credit_invoice and not credit_invoice.due_nanos else "unpaid"


class Allocation(msgspec.Struct, frozen=True):
    """Part of a payment or of a negative document, and the debt that it pays."""

    source: Ref
    target: Ref
    nanos: int
    recovered_nanos: int
    """The part of `nanos` that undid a write-off."""


class Change(msgspec.Struct, frozen=True):
    """What one event did to one invoice. None stands for untracked."""

    number: str
    before: Debt | None
    after: Debt | None

    @property
    def written_off_nanos(self) -> int:
        """Negative if a write-off was undone."""
        before, after = (debt.written_off_nanos if debt else 0 for debt in (self.before, self.after))
        return after - before


class Account:
    """One customer's debts, and the money that pays them."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.debts: dict[Ref, Debt] = {}
        self.allocations: list[Allocation] = []
        self.documents: dict[str, Event] = {}
        """The tracked invoices and credit notes, by number."""
        self.lots: dict[str, str] = {}
        """The id of the lot that each credit invoice sells, by its number."""
        self.unspent: dict[Ref, int] = {}
        """What is left of each payment and negative document, if anything is."""
        self._open: set[Ref] = set()
        self._order: dict[Ref, int] = {}
        self._booked_at_ms: dict[Ref, int] = {}
        self._meant_for: dict[Ref, Ref] = {}
        self._before: dict[Ref, Debt | None] = {}
        for event in events:
            self.apply(event)

    def invoice(self, number: str) -> Debt | None:
        return self.debts.get(Ref("document", number))

    @property
    def unapplied_nanos(self) -> int:
        """Negative if money was refunded from a payment that was then reversed."""
        return sum(self.unspent.values()) - sum(self.debts[ref].due_nanos for ref in self._open_refunds())

    @property
    def unapplied_due_at_ms(self) -> int | None:
        """Since when `unapplied_nanos` has been negative."""
        return min((self.debts[ref].due_at_ms for ref in self._open_refunds()), default=None)

    def oldest_due(self) -> Ref | None:
        return min(self._open, key=lambda ref: (self.debts[ref].due_at_ms, self._order[ref]), default=None)

    def last_paid_at_ms(self, number: str) -> int:
        """When the latest of the money that pays an invoice was booked."""
        own = (each.source for each in self.allocations if each.target == Ref("document", number))
        return max(map(self._booked_at_ms.__getitem__, own), default=0)

    def involves_money(self, number: str) -> bool:
        """Whether a payment, a refund or a write-off bears on this document, also by way of other documents."""
        linked = set(self._with_credit_notes(number))
        while more := {
            ref
            for each in self.allocations
            if {each.source, each.target} & linked
            for ref in (each.source, each.target)
        }.difference(linked):
            linked |= more
        return any(ref.kind == "payment" or (ref in self.debts and self.debts[ref].written_off_nanos) for ref in linked)

    def total_with_credit_notes(self, number: str) -> int:
        return sum(self.documents[ref.id].amount_nanos for ref in self._with_credit_notes(number))

    def apply(self, event: Event) -> list[Change]:
        """Returns what it did to invoices."""
        self._before = {}
        document, payment = Ref("document", event.number or ""), Ref("payment", event.payment_id or "")
        match event.kind:
            case "issue" | "tracking":
                self._add_document(document, event)
            case "handover":
                for ref in self._with_credit_notes(document.id):
                    self._remove(ref, event.created_at_ms)
                    del self.documents[ref.id]
            case "payment":
                self._add_money(payment, event.amount_nanos, event.number, event.booked_at_ms)
            case "refund":
                self._set(payment, Debt(event.amount_nanos, event.created_at_ms))
            case "reversal":
                self._remove(Ref("payment", event.reverses or ""), event.created_at_ms)
            case "write_off":
                debt = self.debts[document]
                self._set(document, replace(debt, written_off_nanos=debt.written_off_nanos + debt.due_nanos))
        # The payment that follows a `tracking` has the first claim on the invoice that it names.
        if event.kind != "tracking":
            self._spend()
        return [
            Change(ref.id, before, self.debts.get(ref))
            for ref, before in self._before.items()
            if ref.kind == "document" and before != self.debts.get(ref)
        ]

    def _add_document(self, ref: Ref, event: Event) -> None:
        assert event.due_at_ms is not None and ref.id not in self.documents
        self.documents[ref.id] = event
        if event.credit_id and not event.corrects:
            self.lots[ref.id] = event.credit_id
        if event.corrects is None or event.amount_nanos > 0:
            self._set(ref, Debt(event.amount_nanos, event.due_at_ms))
        if event.amount_nanos < 0:
            self._add_money(ref, -event.amount_nanos, event.corrects, event.booked_at_ms)

    def _add_money(self, source: Ref, nanos: int, number: str | None, booked_at_ms: int) -> None:
        self._order.setdefault(source, len(self._order))
        self._booked_at_ms[source] = booked_at_ms
        self.unspent[source] = nanos
        if number is not None:
            target = self._meant_for[source] = Ref("document", number)
            self._allocate(source, target, min(nanos, self.debts[target].written_off_nanos))

    def _spend(self) -> None:
        """Money goes to the invoice that it was meant for, and then the oldest money to the oldest due."""
        if not (self.unspent and self._open):
            return
        sources = sorted(self.unspent, key=self._order.__getitem__)
        for source in sources:
            if (meant_for := self._meant_for.get(source)) and meant_for in self._open:
                self._allocate(source, meant_for)
        for source in sources:
            while source in self.unspent and (target := self.oldest_due()):
                self._allocate(source, target)

    def _allocate(self, source: Ref, target: Ref, recovered_nanos: int = 0) -> None:
        debt = self.debts[target]
        if not (nanos := min(self.unspent[source], debt.due_nanos + recovered_nanos)):
            return
        self.allocations.append(Allocation(source, target, nanos, recovered_nanos))
        paid, written_off = debt.paid_nanos + nanos, debt.written_off_nanos - recovered_nanos
        self._set(target, replace(debt, paid_nanos=paid, written_off_nanos=written_off))
        self.unspent[source] -= nanos
        if not self.unspent[source]:
            del self.unspent[source]

    def _remove(self, ref: Ref, at_ms: int) -> None:
        """Undoes every allocation from it or to it."""
        kept = []
        for each in self.allocations:
            if ref not in (each.source, each.target):
                kept.append(each)
                continue
            debt = self.debts[each.target]
            if each.target.kind == "payment" and not debt.due_nanos:
                debt = replace(debt, due_at_ms=at_ms)
            paid, written_off = debt.paid_nanos - each.nanos, debt.written_off_nanos + each.recovered_nanos
            self._set(each.target, replace(debt, paid_nanos=paid, written_off_nanos=written_off))
            self.unspent[each.source] = self.unspent.get(each.source, 0) + each.nanos
        self.allocations = kept
        self.unspent.pop(ref, None)
        self._set(ref, None)

    def _set(self, ref: Ref, debt: Debt | None) -> None:
        self._before.setdefault(ref, self.debts.get(ref))
        self._order.setdefault(ref, len(self._order))
        self._open.discard(ref)
        if debt is None:
            self.debts.pop(ref, None)
            return
        assert debt.due_nanos >= 0
        self.debts[ref] = debt
        if debt.due_nanos:
            self._open.add(ref)

    def _open_refunds(self) -> list[Ref]:
        return [ref for ref in self._open if ref.kind == "payment"]

    def _with_credit_notes(self, number: str) -> list[Ref]:
        return [Ref("document", key) for key, each in self.documents.items() if number in (key, each.corrects)]
