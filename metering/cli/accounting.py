"""Commands that export a month as FOCUS, or for Xero and QuickBooks."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from metering.cli.exports import Output, write_whole
from metering.cli.shell import Shell, command
from metering.core.errors import Invalid
from metering.core.money import format_nanos
from metering.integrations import accounting
from metering.integrations.accounting import DateOrder, QuickBooksOptions, SalesExport, XeroOptions

Period = Annotated[str, typer.Option(metavar="YYYY-MM", help="The month.")]
CustomerId = Annotated[str | None, typer.Option("--customer", help="Only this customer's.")]
Dates = Annotated[DateOrder | None, typer.Option(help="By default mdy for a ledger in USD, else dmy.")]

_XERO, _QUICKBOOKS = XeroOptions(), QuickBooksOptions()


@command("export focus.csv")
def focus(shell: Shell, period: Period, customer_id: CustomerId = None, output: Output = None) -> None:
    """A month's charges as FOCUS 1.2."""
    export = accounting.focus_export(shell.ledger, period, customer_id)
    if output is None:
        sys.stdout.buffer.writelines(export.pieces)
    else:
        write_whole(output, export.pieces)
    _report(shell, [{"file": output and str(output), "control_total": format_nanos(export.total_nanos)}], export.final)


@command("export xero.csv")
def xero(
    shell: Shell,
    period: Period,
    customer_id: CustomerId = None,
    output: Output = None,
    account_code: Annotated[str, typer.Option(help="The revenue account.")] = _XERO.account_code,
    tax_type: Annotated[str, typer.Option(help="The tax rate's name. It may hold {percent}.")] = _XERO.tax_type,
    no_tax_type: Annotated[str, typer.Option(help="The same, for invoices with no tax.")] = _XERO.no_tax_type,
    date_order: Dates = None,
) -> None:
    """A month's invoices and credit notes for Xero."""
    options = XeroOptions(account_code=account_code, tax_type=tax_type, no_tax_type=no_tax_type, date_order=date_order)
    _write_parts(shell, accounting.xero_export(shell.ledger, period, options, customer_id), output)


@command("export quickbooks.csv")
def quickbooks(
    shell: Shell,
    period: Period,
    customer_id: CustomerId = None,
    output: Output = None,
    item: Annotated[str, typer.Option(help="The product or service.")] = _QUICKBOOKS.item,
    tax_item: Annotated[str, typer.Option(help="The product for a line of tax.")] = _QUICKBOOKS.tax_item,
    tax_code: Annotated[str | None, typer.Option(help="For VAT editions. It may hold {percent}.")] = None,
    no_tax_code: Annotated[str, typer.Option(help="The same, for invoices with no tax.")] = _QUICKBOOKS.no_tax_code,
    negative_lines: Annotated[bool, typer.Option("--negative-lines", help="Keep them as lines of their own.")] = False,
    date_order: Dates = None,
) -> None:
    """A month's invoices and credit notes for QuickBooks Online."""
    options = QuickBooksOptions(
        item=item,
        tax_item=tax_item,
        tax_code=tax_code,
        no_tax_code=no_tax_code,
        negative_lines=negative_lines,
        date_order=date_order,
    )
    _write_parts(shell, accounting.quickbooks_export(shell.ledger, period, options, customer_id), output)


def _write_parts(shell: Shell, export: SalesExport, output: Path | None) -> None:
    """Several parts become `xero-1.csv`, `xero-2.csv` and so on."""
    count = len(export.parts)
    if output is None and count > 1:
        raise Invalid(
            f"The importer's limits call for {count} files. Name the first part of their names with --output."
        )
    files = []
    for number, part in enumerate(export.parts, 1):
        path = output.with_stem(f"{output.stem}-{number}") if output and count > 1 else output
        if path is None:
            sys.stdout.buffer.write(export.file(part))
        else:
            write_whole(path, [export.file(part)])
        total = format_nanos(part.total_nanos)
        files.append(
            {"file": path and str(path), "documents": part.documents, "rows": part.rows, "control_total": total}
        )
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
