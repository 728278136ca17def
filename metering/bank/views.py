"""An import's result, as the API and the command line give it."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated

import msgspec
from msgspec import Meta

from metering.bank.matching import Match, Result
from metering.bank.statement import Statement
from metering.core.currency import format_minor
from metering.core.money import format_decimal, format_nanos


class BankRowView(msgspec.Struct, frozen=True, kw_only=True):
    row: int
    result: Result
    id: Annotated[str, Meta(description="Record the row by hand with this id, and later imports know it.")] | None
    received_on: str | None
    amount: Annotated[str, Meta(description="Negative for a debit, and null if it could not be read.")] | None
    currency: str
    payer: str
    reference: str
    customer_id: Annotated[str, Meta(description="Of an unmatched row, the one that the payer's name suggests.")] | None
    invoices: list[str]
    payment_ids: Annotated[list[str], Meta(description="The payments that stand for the row.")]
    note: str


class BankImportView(msgspec.Struct, frozen=True, kw_only=True):
    recorded: Annotated[int, Meta(description="How many rows became payments, or in a dry run would.")]
    amount: Annotated[str, Meta(description="The sum of those.")]
    currency: str
    known: int
    duplicates: int
    unmatched: int
    returned: int
    refused: int
    skipped: int
    columns: Annotated[dict[str, list[str]], Meta(description="The headings that were read, by what they hold.")]
    rows: Annotated[list[BankRowView], Meta(description="All but the debits that name no invoice.")]


def new_nanos(matches: Sequence[Match]) -> int:
    return sum(each.transaction.nanos or 0 for each in matches if each.result == "new")


def import_view(statement: Statement, matches: Sequence[Match], currency: str) -> BankImportView:
    counts = Counter(each.result for each in matches)
    return BankImportView(
        recorded=counts["new"],
        amount=format_minor(new_nanos(matches), currency),
        currency=currency,
        known=counts["known"],
        duplicates=counts["duplicate"],
        unmatched=counts["unmatched"],
        returned=counts["returned"],
        refused=counts["refused"],
        skipped=counts["skipped"],
        columns=statement.columns,
        rows=[_row_view(each, currency) for each in matches if each.result != "skipped" or each.note],
    )


def _row_view(match: Match, currency: str) -> BankRowView:
    row = match.transaction
    nanos = (row.nanos or 0) * (-1 if row.kind == "debit" else 1)
    # Another currency may be known only by its sign, and so not its minor unit.
    amount = format_decimal(Decimal(format_nanos(nanos))) if row.currency else format_minor(nanos, currency)
    return BankRowView(
        row=row.row,
        result=match.result,
        id=match.id,
        received_on=row.day.isoformat() if row.day else None,
        amount=amount if nanos else None,
        currency=row.currency or currency,
        payer=row.payer,
        reference=row.reference,
        customer_id=match.customer_id,
        invoices=list(match.invoices),
        payment_ids=[each.id for each in match.payments],
        note=match.note,
    )
