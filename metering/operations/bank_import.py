"""Recording the payments in a bank's file."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import Annotated

import sqlalchemy as sa
from msgspec import Meta

from metering.accounts import get_customer
from metering.bank.duplicates import payment_ids
from metering.bank.matching import Match, Result, match_rows
from metering.bank.options import FileOptions
from metering.bank.statement import Statement, read_statement
from metering.bank.store import read_books
from metering.bank.views import BankImportView, import_view, new_nanos
from metering.billing.payments import record_checked_payments
from metering.core.errors import Invalid
from metering.core.phrases import counted, money
from metering.core.text import quoted_names
from metering.core.times import now_ms, to_datetime
from metering.ledger.posting import Ledger
from metering.operations.receivable_previews import OLD_PAYMENT_DAYS
from metering.operations.runner import Context, Preview, operation

_MOST_NAMED_ROWS = 20
_LEFT_OUT: dict[Result, str] = {
    "refused": "Refused, and not recorded",
    "unmatched": "Matched to no invoice, and not recorded",
    "duplicate": "Not recorded, since the ledger has a payment like it",
    "returned": "Money that may have gone back, for you to look at",
}


class ImportOptions(FileOptions, frozen=True, kw_only=True):
    customer_id: Annotated[str, Meta(description="Every credit in the file is from this customer.")] | None = None
    skip_refused: Annotated[bool, Meta(description="Record the other rows, although some are refused.")] = False
    dry_run: Annotated[bool, Meta(description="Give the result, and record nothing.")] = False


class BankFile(ImportOptions, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1, max_length=255, description="What messages call the file.")] = "The file"
    text: Annotated[str, Meta(description="The CSV.")]


@operation("payments import", "POST /payments/import")
def import_payments(context: Context, body: BankFile) -> BankImportView:
    """Record the payments in a bank's CSV file, all or none. It is idempotent."""
    ledger = context.ledger
    statement = _read(ledger, body)
    if body.dry_run:
        with ledger.db.read() as connection:
            matches = _match(ledger, connection, statement, body)
    else:
        # Under the ledger's lock, no other import or person can record the same transfer in between.
        matches = _match(ledger, context.txn.connection, statement, body)
        record_checked_payments(
            context.txn, [payment for each in matches if each.result == "new" for payment in each.payments]
        )
    if statement.rows_above:
        context.notes.append(f"Skipped {counted(statement.rows_above, 'line')} above the header.")
    context.warnings += _warnings(body.name, matches)
    return import_view(statement, matches, ledger.currency)


@import_payments.on_preview
def _(ledger: Ledger, body: BankFile) -> Preview:
    if body.dry_run:
        return Preview()
    with ledger.db.read() as connection:
        matches = _match(ledger, connection, _read(ledger, body), body)
    new = [each for each in matches if each.result == "new"]
    effect = (
        f"Records {money(new_nanos(new), ledger.currency)} from {counted(len(new), 'row')}, for "
        f"{quoted_names({each.customer_id or '' for each in new})}. A payment can be reversed, but not deleted."
    )
    return Preview([effect if new else "No row becomes a payment."], list(_warnings(body.name, matches)))


def _read(ledger: Ledger, body: BankFile) -> Statement:
    return read_statement(body.text.encode(), body.name, ledger.currency, body)


def _match(ledger: Ledger, connection: sa.Connection, statement: Statement, body: BankFile) -> list[Match]:
    if body.customer_id is not None:
        get_customer(connection, body.customer_id)
    rows = statement.transactions
    ids = payment_ids(rows)
    matches = match_rows(rows, ids, read_books(ledger, connection, rows, ids), body.customer_id)
    refused = [each for each in matches if each.result == "refused"]
    if refused and not body.skip_refused:
        raise Invalid(
            f"{_causes(body.name, refused)} Nothing was recorded. To record the other rows, skip the refused ones "
            "(--skip-refused).",
            "rows_refused",
        )
    return matches


def _warnings(name: str, matches: Sequence[Match]) -> Iterator[str]:
    for result, what in _LEFT_OUT.items():
        if rows := [each.transaction.row for each in matches if each.result == result]:
            more = f" and {len(rows) - _MOST_NAMED_ROWS:,} more" if len(rows) > _MOST_NAMED_ROWS else ""
            yield f"{what}: row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:_MOST_NAMED_ROWS]))}{more}."
    if doubtful := [each for each in matches if each.result == "new" and each.note]:
        yield _causes(name, doubtful)
    long_ago = to_datetime(now_ms()).date() - timedelta(OLD_PAYMENT_DAYS)
    if old := [
        each.transaction for each in matches if each.result == "new" and (each.transaction.day or date.max) < long_ago
    ]:
        yield (
            f"Rows are dated over {OLD_PAYMENT_DAYS} days ago ({len(old):,}), "
            f"such as row {old[0].row}, on {old[0].day}. Check the year."
        )
    if all(each.transaction.kind == "other" for each in matches):
        yield f"{name} holds no transactions."


def _causes(name: str, matches: Sequence[Match]) -> str:
    """Of the first few rows. One option may settle thousands."""
    named = [f"row {each.transaction.row}: {each.note}" for each in matches[:_MOST_NAMED_ROWS]]
    more = f" And {counted(len(matches) - len(named), 'more row')}." if len(matches) > len(named) else ""
    return " ".join(f"{name}, {each}" for each in named) + more
