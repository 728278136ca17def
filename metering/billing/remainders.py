"""What is left of each invoice's charges, at each of its tax rates.

Whatever takes a charge back counts against the invoice that billed the charge, whichever document it is printed on.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import msgspec
import sqlalchemy as sa

from metering.billing.corrections import Months, Trace, corrections_of, traced
from metering.billing.documents import Invoice, Tax
from metering.billing.periods import closed_until_ms
from metering.billing.store import list_invoices, usage_documents
from metering.billing.taxes import sums_by_rate
from metering.billing.terms import draft_terms
from metering.core.currency import round_minor
from metering.core.times import month_bounds, month_of
from metering.ledger.entries import Entry, entry_of
from metering.ledger.posting import Ledger
from metering.ledger.tables import entries
from metering.plans.terms import TERMS


class Part(msgspec.Struct, kw_only=True, eq=False):
    """What one invoice charged at one tax rate, and what has become of it."""

    number: str
    tax: Tax
    charged_nanos: int
    """The invoice's subtotal at this rate, without the lines that count against earlier invoices."""
    corrected_nanos: int = 0
    """Taken back by later corrections, whether or not they have been invoiced yet."""
    credited_nanos: int = 0
    """Taken back by credit notes, less what adjustments have charged again."""

    @property
    def left_nanos(self) -> int:
        return self.charged_nanos - self.corrected_nanos - self.credited_nanos

    @property
    def excess_nanos(self) -> int:
        """What both a credit note and a correction have given back."""
        return max(min(-self.left_nanos, self.credited_nanos), 0)


_PartOf = Callable[[str, str], Part | None]


class Account(msgspec.Struct, frozen=True):
    """One customer's documents, oldest first, and the parts of its invoices."""

    documents: list[Invoice]
    parts: list[Part]
    charged_again: dict[int, Part]
    """The adjustments, by entry id, that charge an excess again and are on no invoice yet."""

    def part_to_charge_again(self, adjustment: Entry) -> Part | None:
        """An adjustment charges an excess again if its reason names the invoice. Its amount tells the rates apart."""
        nanos = adjustment.amount_nanos or 0
        named = [part for part in self.parts if part.excess_nanos and part.number in (adjustment.reason or "")]
        return min(named, key=lambda part: part.excess_nanos != nanos) if named and nanos > 0 else None


class Remainder(msgspec.Struct, frozen=True):
    """How much a credit note can take back of an invoice."""

    documents: list[Invoice]
    """The invoice and its credit notes."""
    parts: list[Part]
    history: list[Invoice]
    """All of the customer's documents."""

    @property
    def corrected_nanos(self) -> int:
        return sum(part.corrected_nanos for part in self.parts)

    @property
    def nanos_by_rate(self) -> list[int]:
        """For each of `parts`. It is no more than is left of all that the customer was charged at that rate."""
        ever = sums_by_rate(self.history, "subtotal_nanos")
        return [max(min(part.left_nanos, ever[part.tax.percent]), 0) for part in self.parts]

    @property
    def of_invoice_nanos(self) -> int:
        """Regardless of what the customer has got back in other ways."""
        uncredited = sum(document.subtotal_nanos for document in self.documents)
        return max(min(sum(max(part.left_nanos, 0) for part in self.parts), uncredited), 0)

    @property
    def nanos(self) -> int:
        ever = sum(document.subtotal_nanos for document in self.history)
        return max(min(self.of_invoice_nanos, sum(self.nanos_by_rate), ever), 0)


def remainder_of(ledger: Ledger, connection: sa.Connection, invoice: Invoice) -> Remainder:
    account = account_of(ledger, connection, invoice.customer_id)
    notes = [document for document in account.documents if document.corrects == invoice.number]
    parts = [part for part in account.parts if part.number == invoice.number]
    return Remainder([invoice, *notes], parts, account.documents)


def account_of(
    ledger: Ledger, connection: sa.Connection, customer_id: str, unposted: Mapping[Months, int] | None = None
) -> Account:
    """`unposted` are corrections to count as if they were in the ledger."""
    documents = usage_documents(connection, customer_id)
    invoices = {document.period: document for document in documents if document.kind == "invoice"}
    if not invoices:
        return Account(documents, [], {})
    parts = {
        (invoice.number, tax.percent): Part(number=invoice.number, tax=tax, charged_nanos=tax.subtotal_nanos)
        for invoice in invoices.values()
        for tax in invoice.tax_breakdown
    }
    corrections = corrections_of(connection, customer_id, min(invoices), ledger.zone)
    corrections.update(unposted or {})
    first_open = month_of(closed_until_ms(connection), ledger.zone)
    for entry in draft_terms(connection, first_open, ledger.zone, [customer_id]):
        if (started := month_of(entry.started_at_ms, ledger.zone)) < first_open:
            corrections[Months(started, started, first_open)] += entry.amount_nanos or 0
    for document in documents:
        for line in document.lines:
            percent = document.tax_percent_of(line)
            if document.corrects:
                parts[document.corrects, percent].credited_nanos -= line.amount_nanos
            elif line.charges_again:
                parts[line.corrects or "", percent].credited_nanos -= line.amount_nanos
                parts[document.number, percent].charged_nanos -= line.amount_nanos

    def part_of(month: str, started: str) -> Part | None:
        """The part of a month's invoice, if it is issued, that has the requests of the month `started`."""
        if not (invoice := invoices.get(month)):
            return None
        lines = (
            line
            for line in invoice.lines
            if (line.unit or line.category in TERMS) and (line.concerns or month) == started
        )
        return parts[invoice.number, next(map(invoice.tax_percent_of, lines), invoice.tax_percent)]

    traces = traced(corrections)
    _count_reductions(traces, part_of, ledger.currency)
    for trace in traces:
        _offset_excesses(trace, part_of, ledger.currency)
    account = Account(documents, list(parts.values()), {})
    if any(part.excess_nanos for part in account.parts):
        for adjustment in _uninvoiced_adjustments(ledger, connection, customer_id, invoices):
            if part := account.part_to_charge_again(adjustment):
                part.credited_nanos -= round_minor(adjustment.amount_nanos or 0, ledger.currency)
                account.charged_again[adjustment.id] = part
    return account


def excess_credits(
    ledger: Ledger, connection: sa.Connection, customers: Mapping[str, Mapping[Months, int]]
) -> list[tuple[str, Part]]:
    """Each part with an excess, and its customer. `customers` has the unposted corrections of each."""
    return [
        (customer_id, part)
        for customer_id in sorted(customers)
        if has_credit_notes(connection, customer_id)
        for part in account_of(ledger, connection, customer_id, customers[customer_id]).parts
        if part.excess_nanos
    ]


def has_credit_notes(connection: sa.Connection, customer_id: str) -> bool:
    return bool(list_invoices(connection, customer_id=customer_id, kind="credit_note", limit=1))


def corrected_customers(ledger: Ledger, connection: sa.Connection, months: Collection[tuple[str, str]]) -> set[str]:
    """Of these customers and months, the customers whose month has a correction of an earlier one."""
    return {
        customer_id
        for month in {month for _, month in months}
        for customer_id in connection.scalars(
            sa.select(entries.c.customer_id)
            .filter_by(kind="reversal", booked_at_ms=month_bounds(month, ledger.zone)[0])
            .distinct()
        )
        if (customer_id, month) in months
    }


def _count_reductions(traces: Iterable[Trace], part_of: _PartOf, currency: str) -> None:
    """Moves each reduction from the invoice on which it is printed to the one that it lowers."""
    printed: Counter[Part] = Counter()
    lowered: Counter[Part] = Counter()
    for trace in traces:
        for reduction in trace.reductions:
            for sums, month in ((printed, reduction.booked), (lowered, reduction.billed)):
                if part := part_of(month, trace.started):
                    sums[part] += reduction.nanos
    for part in {*printed, *lowered}:
        part.charged_nanos += round_minor(printed[part], currency)
        part.corrected_nanos += round_minor(lowered[part], currency)


def _offset_excesses(trace: Trace, part_of: _PartOf, currency: str) -> None:
    """A later rise of the same requests charges an excess again, so that much of it cannot be credited."""
    rises = {month: round_minor(nanos, currency) for month, nanos in trace.rises.items()}
    for reduction in trace.reductions:
        if not (lowered := part_of(reduction.billed, trace.started)):
            continue
        excess = min(lowered.excess_nanos, round_minor(reduction.nanos, currency))
        for month in (month for month in rises if month > reduction.booked):
            offset = min(excess, rises[month])
            excess -= offset
            rises[month] -= offset
            lowered.corrected_nanos -= offset
            if raised := part_of(month, trace.started):
                raised.corrected_nanos += offset


def _uninvoiced_adjustments(
    ledger: Ledger, connection: sa.Connection, customer_id: str, invoiced: Iterable[str]
) -> Sequence[Entry]:
    """In the order of their invoices. Months are invoiced in order, so these come after the last."""
    query = entries.select().filter_by(customer_id=customer_id, kind="adjustment")
    query = query.where(entries.c.booked_at_ms >= month_bounds(max(invoiced), ledger.zone)[1])
    found = (entry for entry in map(entry_of, connection.execute(query)) if entry.category not in TERMS)
    return sorted(found, key=lambda entry: (month_of(entry.booked_at_ms, ledger.zone), entry.id))
