"""The command that imports a bank's file."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from metering.bank.options import DateOrder, DecimalMark
from metering.bank.statement import MAX_BYTES, Encoding, text_of
from metering.bank.views import BankImportView, BankRowView
from metering.cli.shell import Shell, command
from metering.core.phrases import counted
from metering.operations.bank_import import BankFile, import_payments
from metering.operations.inputs import read_typed


def _column(what: str, *names: str) -> Any:
    return typer.Option(*names, metavar="COLUMN", help=f"{what}, by heading or number.")


@command("payments import", previews=True)
def import_bank_file(
    shell: Shell,
    file: Annotated[Path, typer.Argument(help="A bank's CSV export.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List every row's result, and record nothing.")] = False,
    skip_refused: Annotated[
        bool, typer.Option("--skip-refused", help="Record the other rows, although some are refused.")
    ] = False,
    customer_id: Annotated[str | None, typer.Option("--customer", help="Every credit is from this customer.")] = None,
    encoding: Annotated[Encoding, typer.Option(case_sensitive=False, help="Of the file.")] = "utf-8",
    date_order: Annotated[DateOrder | None, typer.Option(help="How to read 01/02/2026.")] = None,
    decimal_mark: Annotated[DecimalMark | None, typer.Option(help="How to read 1,250 and 1.250.")] = None,
    date_column: Annotated[str | None, _column("The booking date")] = None,
    amount_column: Annotated[str | None, _column("The amount")] = None,
    credit_column: Annotated[str | None, _column("Money in")] = None,
    debit_column: Annotated[str | None, _column("Money out")] = None,
    direction_column: Annotated[str | None, _column("Debit or credit")] = None,
    reference_columns: Annotated[list[str] | None, _column("Each part of the reference", "--reference-column")] = None,
    currency_column: Annotated[str | None, _column("The currency")] = None,
    status_column: Annotated[str | None, _column("Booked or pending")] = None,
    payer_column: Annotated[str | None, _column("The payer's name")] = None,
    customer_column: Annotated[str | None, _column("The customer's id or name")] = None,
    booked_status: Annotated[str | None, typer.Option(help="The bank's word for a row that is final.")] = None,
) -> None:
    """Record the payments in a bank's CSV file. The whole file is checked first, and nothing is added twice."""
    given = {name: value for name, value in locals().items() if name in BankFile.__struct_fields__ and value}
    with file.open("rb") as stream:
        text = text_of(stream.read(MAX_BYTES + 1), file.name, encoding)
    shell.require_ledger()
    result = shell.run(import_payments, read_typed(BankFile, given | {"name": file.name, "text": text}))
    if shell.json:
        shell.show(result)
    else:
        _report(shell, result, dry_run)


def _report(shell: Shell, result: BankImportView, dry_run: bool) -> None:
    for row in result.rows:
        if dry_run or row.result not in ("new", "known") or (row.result == "known" and row.note):
            _report_row(shell, row)
    others = {
        "known": result.known,
        "like a recorded payment": result.duplicates,
        "unmatched": result.unmatched,
        "returned": result.returned,
        "refused": result.refused,
        "skipped as debits, pending or no transaction": result.skipped,
    }
    rest = ", ".join(f"{count:,} {what}" for what, count in others.items() if count)
    done = f"{'Would record' if dry_run else 'Recorded'} {result.amount} {result.currency}"
    shell.say(f"{done} from {counted(result.recorded, 'row')}." + (f" Other rows: {rest}." if rest else ""))


def _report_row(shell: Shell, row: BankRowView) -> None:
    amount = row.amount and f"{row.amount} {row.currency}"
    facts = filter(None, (row.received_on, amount, row.payer, row.reference and f'"{row.reference[:140]}"'))
    paid = f" Pays {', '.join(row.invoices) or row.customer_id}." if row.result == "new" else ""
    shell.say(f"Row {row.row}, {row.result}: {', '.join(facts)}.{paid} {row.note}".rstrip())
    if row.id and row.result in ("unmatched", "duplicate", "refused"):
        options = {
            "--id": row.id,
            "--customer": row.customer_id or "CUSTOMER",
            "--amount": row.amount if row.currency == shell.ledger.currency else "AMOUNT",
            "--received-on": row.received_on,
            "--invoice": row.invoices[0] if row.result == "duplicate" and row.invoices else None,
            "--reference": row.reference[:140],
        }
        words = [word for option, value in options.items() if value for word in (option, value)]
        lead = "If it is another transfer" if row.result == "duplicate" else "To record it"
        shell.say(f"    {lead}: metering payments add {shlex.join(words)}")
