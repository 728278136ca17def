"""Commands that export a month as FOCUS, as an accounting journal, or for Xero and QuickBooks."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from metering.accounts.access import OPERATOR
from metering.cli.exports import exporting, write_whole
from metering.cli.interruption import resumable
from metering.cli.shell import Shell, command
from metering.core.errors import Invalid
from metering.core.money import format_nanos
from metering.integrations import accounting
from metering.integrations.accounting import DateOrder, FocusVersion, QuickBooksOptions, SalesExport, XeroOptions
from metering.integrations.accounting.focus import Focus
from metering.integrations.accounting.options import Change, Options, QuickBooksChange, XeroChange, changed
from metering.integrations.accounting_journal.export import JournalExport, journal_export
from metering.operations.export import remember_from_export, usual_options

Period = Annotated[str, typer.Option(metavar="YYYY-MM", help="The month.")]
CustomerId = Annotated[str | None, typer.Option("--customer", help="Only this customer's.")]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output", "--out", "-o", metavar="PATH", help="A file, or a folder to name it in. By default stdout."
    ),
]
Dates = Annotated[DateOrder | None, typer.Option(help="At first mdy for a ledger in USD, else dmy.")]


@command("export focus.csv")
def focus(
    shell: Shell,
    period: Period,
    customer_id: CustomerId = None,
    output: Output = None,
    version: Annotated[FocusVersion, typer.Option(help="The version of FOCUS.")] = "1.2",
) -> None:
    """A month's charges as FOCUS."""
    _write_file(shell, accounting.focus_export(shell.ledger, period, customer_id, version), output)


@command("export journal.csv")
def journal(shell: Shell, period: Period, output: Output = None) -> None:
    """A month's accounting journal, in double entry."""
    export = journal_export(shell.ledger, period)
    _write_file(shell, export, output)
    if export.warning:
        shell.warn(export.warning)


@command("export xero.csv")
def xero(
    shell: Shell,
    period: Period,
    customer_id: CustomerId = None,
    output: Output = None,
    account_code: Annotated[str | None, typer.Option(help="The account for usage.")] = None,
    tax_type: Annotated[str | None, typer.Option(help="The tax rate's name. It may hold {percent}.")] = None,
    no_tax_type: Annotated[str | None, typer.Option(help="The same, for lines with no tax.")] = None,
    date_order: Dates = None,
) -> None:
    """A month's invoices and credit notes for Xero. Without --customer, the options are remembered."""
    given = _given(account_code=account_code, tax_type=tax_type, no_tax_type=no_tax_type, date_order=date_order)
    _export_sales(shell, period, customer_id, output, XeroOptions, XeroChange(**given))


@command("export quickbooks.csv")
def quickbooks(
    shell: Shell,
    period: Period,
    customer_id: CustomerId = None,
    output: Output = None,
    item: Annotated[str | None, typer.Option(help="The product or service.")] = None,
    tax_item: Annotated[str | None, typer.Option(help="The product for a line of tax.")] = None,
    tax_code: Annotated[str | None, typer.Option(help="For VAT editions, or empty. It may hold {percent}.")] = None,
    no_tax_code: Annotated[str | None, typer.Option(help="The same, for lines with no tax.")] = None,
    negative_lines: Annotated[bool | None, typer.Option(help="Keep them as lines of their own.")] = None,
    date_order: Dates = None,
) -> None:
    """A month's invoices and credit notes for QuickBooks Online. Without --customer, the options are remembered."""
    names = _given(item=item, tax_item=tax_item, tax_code=tax_code, no_tax_code=no_tax_code)
    change = QuickBooksChange(**names, **_given(negative_lines=negative_lines, date_order=date_order))
    _export_sales(shell, period, customer_id, output, QuickBooksOptions, change)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _path(output: Path | None, name: str) -> Path | None:
    """A file keeps the name that it was given, since a script will look for it there."""
    return output / f"{name}.csv" if output and output.is_dir() else output


def _write_file(shell: Shell, export: Focus | JournalExport, output: Path | None) -> None:
    path = _path(output, export.name)
    with exporting(shell, export.name, path) as write:
        write(export.pieces)
    _report(shell, [{"file": path and str(path), "control_total": format_nanos(export.total_nanos)}], export.final)


def _export_sales(
    shell: Shell, period: str, customer_id: str | None, output: Path | None, kind: type[Options], change: Change
) -> None:
    usual, codes = usual_options(shell.ledger, OPERATOR, kind), shell.ledger.config.accounts
    export = accounting.sales_export(shell.ledger, period, changed(usual, change, codes), customer_id, codes)
    _write_parts(shell, export, _path(output, export.name))
    if export.warning:
        shell.warn(export.warning)
    if remember_from_export(shell.ledger, shell.actor, usual, change, customer_id):
        print("These options are remembered for later exports.", file=sys.stderr)


def _write_parts(shell: Shell, export: SalesExport, output: Path | None) -> None:
    """Several parts become `xero-1.csv`, `xero-2.csv` and so on."""
    count = len(export.parts)
    if output is None and count > 1:
        raise Invalid(
            f"The importer's limits call for {count} files. Name the first part of their names with --output."
        )
    paths = [output] if output else []
    if output and count > 1:
        paths = [output.with_stem(f"{output.stem}-{number}") for number in range(1, count + 1)]
    if paths:
        advice = "Not all the files were written. Run the command again."
        with resumable(advice), shell.progress(f"Exporting {export.name}", count) as advance:
            for path, part in zip(paths, export.parts, strict=True):
                write_whole(path, [export.file(part)])
                advance(1)
    else:
        sys.stdout.buffer.write(export.file(export.whole))
    names: list[str | None] = [*map(str, paths)] if paths else [None]
    files = [
        {"file": name, "documents": part.documents, "rows": part.rows, "control_total": format_nanos(part.total_nanos)}
        for name, part in zip(names, export.parts, strict=True)
    ]
    _report(shell, files, export.final)
    if count > 1:
        shell.say(f"All {count} files: {format_nanos(export.whole.total_nanos)} {shell.ledger.currency}")


def _report(shell: Shell, files: list[dict[str, Any]], final: bool) -> None:
    if files[0]["file"]:
        shell.show(files)
    else:
        print(f"Control total: {files[0]['control_total']} {shell.ledger.currency}", file=sys.stderr)
    if not final:
        print("The month is open, so this is not its final export.", file=sys.stderr)
