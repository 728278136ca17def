"""What the Xero and QuickBooks exports share: splitting whole documents among files within an importer's limits."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import tzinfo

import msgspec

from metering.billing.documents import Invoice, Tax
from metering.billing.store import newest_positions, read_documents
from metering.core.config import AccountCodes
from metering.core.currency import format_minor
from metering.core.errors import Conflict, NotFound
from metering.core.money import format_decimal
from metering.core.times import to_datetime
from metering.db import Database
from metering.integrations.accounting.options import DateOrder, Options, defaults_from
from metering.integrations.accounting.outlines import Outline
from metering.integrations.accounting.readiness import exportable
from metering.ledger.posting import Ledger
from metering.tabular.writer import Cell, Verbatim, csv_lines

Render = Callable[[Sequence[int]], bytes]
"""Gives the documents at these positions as CSV with no header."""

_DATE_FORMATS = {"dmy": "%d/%m/%Y", "mdy": "%m/%d/%Y", "ymd": "%Y-%m-%d"}


class Part(msgspec.Struct, frozen=True):
    """Some whole documents. They are read only for a file, since a page lists just the totals."""

    positions: tuple[int, ...]
    rows: int
    total_nanos: int
    render: Render

    @property
    def lines(self) -> bytes:
        """As CSV with no header."""
        return self.render(self.positions)

    @property
    def documents(self) -> int:
        return len(self.positions)


class SalesExport(msgspec.Struct, frozen=True):
    header: tuple[str, ...]
    parts: list[Part]
    """Each is a file that the importer's limits allow. There is at least one."""
    final: bool
    """False for an open month, which may still get credit notes and credit invoices, and then its invoices."""
    name: str = "sales"
    """For its file, without the extension."""
    warning: str | None = None

    @property
    def whole(self) -> Part:
        return joined(self.parts)

    def part(self, number: int) -> Part:
        if not 1 <= number <= len(self.parts):
            raise NotFound(f"There is no part {number}: the export has {len(self.parts)}.")
        return self.parts[number - 1]

    def file(self, part: Part) -> bytes:
        return csv_lines([[Verbatim(name) for name in self.header]]) + part.lines


def lines_of(db: Database, rows_of: Callable[[Invoice], Iterable[Sequence[Cell]]], positions: Sequence[int]) -> bytes:
    return b"".join(csv_lines(list(rows_of(each))) for each in read_documents(db, positions))


def is_final(ledger: Ledger, month: str, customer_id: str | None) -> bool:
    """Whether the month is closed. It refuses one that has nothing to export yet."""
    documents = newest_positions(period=month, customer_id=customer_id)
    with ledger.db.read() as connection:
        period = exportable(ledger, connection, month, customer_id)
        if not period.is_closed and connection.scalar(documents.limit(1)) is None:
            problem = f"{month} is open, so it has no invoices yet. Close it and issue them."
            raise Conflict(problem, "invoices_not_issued")
    return period.is_closed


def part_of(document: Outline, rows: int, render: Render) -> Part:
    return Part((document.position,), rows, document.total_nanos, render)


def joined(parts: Sequence[Part]) -> Part:
    return Part(
        tuple(position for part in parts for position in part.positions),
        sum(part.rows for part in parts),
        sum(part.total_nanos for part in parts),
        parts[0].render if parts else lambda positions: b"",
    )


def within_limits(documents: Iterable[Part], max_rows: int, max_documents: int) -> Iterator[Part]:
    batch: list[Part] = []
    rows = 0
    for document in documents:
        if rows + document.rows > max_rows or len(batch) == max_documents:
            yield joined(batch)
            batch, rows = [], 0
        batch.append(document)
        rows += document.rows
    if batch:
        yield joined(batch)


def reference(invoice: Invoice, final: bool) -> str:
    """An importer takes no line of comment, so this is where each row of an open month's file says what it is."""
    words = f"Credits {invoice.corrects}" if invoice.corrects else f"{invoice.period} {invoice.customer_id}"
    return words if final else f"{words} (provisional export: {invoice.period} is open)"


def date_cell(at_ms: int, zone: tzinfo, order: DateOrder | None, currency: str) -> str:
    """The importer reads dates as its region writes them, and the currency is the best sign of that region."""
    return to_datetime(at_ms, zone).strftime(_DATE_FORMATS[order or ("mdy" if currency == "USD" else "dmy")])


def amount_cell(nanos: int, currency: str) -> Verbatim:
    return Verbatim(format_minor(nanos, currency))


def tax_name(tax: Tax, taxed: str, untaxed: str) -> str:
    """What the importer calls a rate."""
    return taxed.replace("{percent}", format_decimal(tax.percent)) if tax.percent else untaxed


def one_name_for_several_rates(documents: Iterable[Outline], what: str, name: str | None) -> str | None:
    """A warning, if the importer would book different rates of tax under one name."""
    rates = sorted({tax.percent for each in documents for tax, _ in each.by_rate if tax.percent})
    if name is None or "{percent}" in name or len(rates) < 2:
        return None
    listed = ", ".join(f"{format_decimal(rate)}%" for rate in rates)
    return f"The {what} is the same for tax at {listed}. Put {{percent}} in it, to give each rate a name of its own."


def misplaced(documents: Iterable[Outline], options: Options, codes: AccountCodes) -> Iterator[str]:
    """What the importer would book to the wrong account. It goes in a header, so it quotes no text of a user's."""
    for name, code in defaults_from(codes, type(options)).items():
        if getattr(options, name) != code:
            yield f"The option {name} is used in place of {options.accounts[name]} of [accounts]."
    if not codes.customer_credit and any(each.sells_credit for each in documents):
        yield (
            "Credit invoices are booked like usage, and deducted from it when the credit is used. "
            "To hold them as a liability, set customer_credit under [accounts]."
        )


def warning_of(of_rates: str | None, of_accounts: Iterable[str], customer_id: str | None) -> str | None:
    """One customer's file may be read by that customer, who has nothing to do with your accounts."""
    return " ".join(filter(None, [of_rates, *(of_accounts if customer_id is None else ())])) or None


def tax_shares(tax_nanos: int, amounts: Sequence[int], minor_nanos: int) -> list[int]:
    """Each amount's share of the tax in whole minor units. Running totals are rounded, so the shares add up."""
    net, running, shares, given = sum(amounts), 0, [], 0
    for amount in amounts:
        running += amount
        due = (2 * tax_nanos * running + net * minor_nanos) // (2 * net * minor_nanos) * minor_nanos if net else 0
        shares.append(due - given)
        given = due
    shares[-1] += tax_nanos - given
    return shares
