"""Checks that closed months have not changed, and that invoices and credit notes agree with their entries."""

from collections.abc import Iterator
from contextlib import nullcontext

import sqlalchemy as sa

from metering.billing.digest import digest_of
from metering.billing.documents import Invoice
from metering.billing.lines import IS_INVOICED
from metering.billing.numbering import number_of
from metering.billing.periods import booked_between, closed_periods, closed_until_ms
from metering.billing.store import list_invoices, position_of, usage_documents
from metering.billing.tables import invoices
from metering.billing.taxes import tax_after, within_tax_charged
from metering.core.currency import format_minor, round_minor
from metering.core.money import format_nanos
from metering.core.times import month_bounds, month_of
from metering.credits.tables import credits
from metering.db import exact_sum
from metering.ledger.archived import archives_in
from metering.ledger.posting import Ledger
from metering.ledger.rollups.removed import removed_nanos
from metering.ledger.rollups.tables import key_days, model_days
from metering.ledger.tables import entries
from metering.verify.batches import entry_batches


def digests(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Each closed month's entries have the digest that was stored at its close."""
    periods = closed_periods(connection, ledger.zone)
    if periods and periods[-1].end_ms != closed_until_ms(connection):
        yield f"The last closed month is {periods[-1].month}, but the ledger is closed up to another time."
    if periods and connection.scalar(sa.select(entries.c.id).where(booked_between(0, periods[0].start_ms)).limit(1)):
        yield f"An entry has been booked before {periods[0].month}, the first month that was closed."
    archives = {each.period: each for each in archives_in(connection)}
    for period in periods:
        # A close that is still running has no digest yet. Issuing invoices completes it.
        if period.digest is None and period.status == "closing":
            continue
        count, sha256 = digest_of(lambda: nullcontext(connection), period.start_ms, period.end_ms)
        if archive := archives.get(period.month):
            # While entries are on their way, only their number is known.
            if count + archive.removed != period.entries or archive.kept_digest not in (None, sha256):
                yield f"The entries of {period.month} that are in the database have changed since it was archived."
        elif (count, sha256) != (period.entries, period.digest):
            yield (
                f"{period.month} has changed since it was closed: {count:,} entries with digest {sha256}, "
                f"against {period.entries} with {period.digest}."
            )


def invoiced_entries(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Each entry of an invoiced month is on one invoice or credit note, whose subtotal is their sum rounded once."""
    periods = {period.month: period for period in closed_periods(connection, ledger.zone)}
    is_invoice = invoices.c.kind == "invoice"
    for number in connection.scalars(sa.select(invoices.c.number).where(is_invoice, invoices.c.period.not_in(periods))):
        yield f"{number} is for a month that is not closed."
    for period in periods.values():
        by_customer = sa.select(entries.c.customer_id, exact_sum(entries.c.amount_nanos)).group_by("customer_id")
        booked = by_customer.where(booked_between(period.start_ms, period.end_ms), IS_INVOICED)
        owed = dict(connection.execute(booked).all())
        stated = sa.select(invoices.c.number, invoices.c.customer_id, invoices.c.exact_nanos)
        for archive in archives_in(connection, period.start_ms, period.end_ms):
            # Usage that comes to nothing has an invoice too.
            with_usage = sa.select(model_days.c.customer_id).filter_by(kind="usage").distinct()
            in_month = model_days.c.start_ms.between(archive.start_ms, archive.end_ms - 1)
            owed = dict.fromkeys(connection.scalars(with_usage.where(in_month)), 0) | owed
            for (_, customer_id), nanos in removed_nanos(connection, archive, key_days, ["customer_id"]).items():
                if nanos:
                    owed[customer_id] = owed.get(customer_id, 0) + nanos
        for number, customer_id, nanos in connection.execute(stated.where(is_invoice).filter_by(period=period.month)):
            if (found := owed.pop(customer_id, None)) != nanos:
                yield f"{number} is for {format_nanos(nanos)}, but its entries come to {format_nanos(found or 0)}."
        for customer_id in owed if period.status == "invoiced" else ():
            yield f'The entries of "{customer_id}" in {period.month} are on no invoice.'

    notes = {
        line.entry_id: (note.number, note.customer_id, note.period, _amount_of_entry(note, line.category))
        for note in _documents(connection)
        if note.kind == "credit_note" and not note.credit_id
        for line in note.lines
    }
    for batch in entry_batches(connection, entries.c.kind == "credit_note"):
        for entry in batch:
            number, *figures = notes.pop(entry.id, (None,))
            if number is None:
                yield f"Entry {entry.id} is on no credit note."
            elif figures != [entry.customer_id, month_of(entry.booked_at_ms, ledger.zone), entry.amount_nanos]:
                yield f"{number} differs from its entry, {entry.id}, in customer, month or amount."
    for number, *_ in notes.values():
        yield f"{number} has no entry."


def _amount_of_entry(note: Invoice, category: str | None) -> int:
    return note.fee_nanos if category == "plan_fee" else note.exact_nanos - note.fee_nanos


def invoice_totals(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Each document's lines add up to its subtotal, its tax and total follow, and its number leaves no gap."""
    for document in _documents(connection):
        for name, stated, found in _figures(connection, document):
            if stated != found:
                yield f"{document.number}: the {name} should come to {format_nanos(found)}, not {format_nanos(stated)}."
        if (first := document.tax_breakdown[0].percent) != document.tax_percent:
            yield f"{document.number}: its first tax rate is {first}%, not {document.tax_percent}%."
    last: dict[str, int] = {}
    numbers = sa.select(invoices.c.series, invoices.c.number).order_by(invoices.c.position)
    for series, number in connection.execute(numbers):
        last[series] = last.get(series, 0) + 1
        if number != number_of(series, last[series]):
            yield f"{number} is out of sequence: {number_of(series, last[series])} was expected."
            return


def _figures(connection: sa.Connection, document: Invoice) -> Iterator[tuple[str, int, int]]:
    """Each figure's name, what the document states, and what follows from its other figures."""
    currency, taxes = document.currency, document.tax_breakdown
    notes = list_invoices(connection, corrects=document.corrects) if document.corrects else []
    earlier = [note for note in notes if note.position < document.position]
    due = [tax_after(earlier, tax.net_nanos, tax.percent, currency) for tax in taxes]
    # Earlier releases did not hold a note within the tax that was charged, so either figure is right.
    if document.corrects and sum(due) != document.tax_nanos:
        documents = usage_documents(connection, document.customer_id)
        history = [each for each in documents if each.position < document.position]
        due = [within_tax_charged(nanos, tax.percent, history) for tax, nanos in zip(taxes, due, strict=True)]
    yield "lines", sum(line.amount_nanos for line in document.lines), document.subtotal_nanos
    yield "subtotal", document.subtotal_nanos, round_minor(document.exact_nanos, currency)
    fees = (line.amount_nanos for line in document.lines if line.category == "plan_fee")
    yield "plan fee", document.fee_nanos, sum(fees)
    yield "tax", document.tax_nanos, sum(due)
    yield "total", document.total_nanos, document.net_nanos + document.tax_nanos
    if document.taxes:
        yield "credit at all rates", sum(tax.credit_applied_nanos for tax in taxes), document.credit_applied_nanos
        yield "subtotals at all rates", sum(tax.subtotal_nanos for tax in taxes), document.subtotal_nanos
        for tax, tax_nanos in zip(taxes, due, strict=True):
            lines = (line for line in document.lines if document.tax_percent_of(line) == tax.percent)
            yield f"subtotal at {tax.percent}%", tax.subtotal_nanos, sum(line.amount_nanos for line in lines)
            yield f"tax at {tax.percent}%", tax.tax_nanos, tax_nanos


def applied_credit(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """No credit is applied twice, nothing is credited twice, and each balance has moved by what was billed in money."""
    billed = sa.select(credits.c.id, credits.c.customer_id, credits.c.amount_nanos).where(credits.c.kind == "billed")
    moves = {(number, customer_id): nanos for number, customer_id, nanos in connection.execute(billed)}
    for document in _documents(connection):
        number, customer_id, currency = document.number, document.customer_id, document.currency
        if (moved := moves.pop((number, customer_id), 0)) != document.settled_nanos:
            yield f"{number} settles {format_nanos(document.settled_nanos)}, but moved {format_nanos(moved)}."
        if document.credit_applied_nanos > 0:
            end_ms = month_bounds(document.period, ledger.zone)[1]
            position = position_of(connection, customer_id, document.period, end_ms)
            if (excess := position.applied_nanos - position.credit_nanos) > 0:
                yield f'{number}: "{customer_id}" has used {format_minor(excess, currency)} more credit than it had.'
        notes = list_invoices(connection, corrects=number)
        if notes and -sum(note.subtotal_nanos for note in notes) > document.subtotal_nanos:
            yield f"The credit notes on {number} come to more than its subtotal."
    for number, customer_id in moves:
        yield f'The balance of "{customer_id}" has moved for {number}, which is not one of its documents.'


def _documents(connection: sa.Connection) -> Iterator[Invoice]:
    after = 0
    while page := list_invoices(connection, after=after, limit=200):
        yield from page
        after = page[-1].position


checks = [digests, invoiced_entries, invoice_totals, applied_credit]
