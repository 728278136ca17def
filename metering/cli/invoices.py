"""Commands for invoices, drafts and credit notes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from metering.billing import issuing, store
from metering.billing.documents import Invoice
from metering.billing.pdf import render_pdf
from metering.billing.views import InvoiceView, invoice_view
from metering.cli.generated import generate
from metering.cli.shell import Shell, command
from metering.core.errors import Invalid, NotFound
from metering.core.times import month_bounds, month_of, now_ms
from metering.operations.invoices import create_credit_note
from metering.operations.periods import Issued, issue_invoices

Number = Annotated[str, typer.Argument(metavar="NUMBER", help="Such as INV-000012.")]
PeriodOption = Annotated[str | None, typer.Option("--period", metavar="MONTH", help="Such as 2026-11.")]
CustomerOption = Annotated[str | None, typer.Option("--customer", metavar="ID", help="Only this customer.")]


@command("invoices draft")
def draft(shell: Shell, period: PeriodOption = None, customer: CustomerOption = None) -> None:
    """Show invoices as they would be issued now, by default for the present month."""
    month = month_of(now_ms(), shell.ledger.zone) if period is None else period
    if customer is None:
        _list(shell, map(invoice_view, issuing.draft_invoices(shell.ledger, month)))
    else:
        _show(shell, invoice_view(issuing.draft_invoice(shell.ledger, customer, month)))


@command("invoices list")
def list_invoices(shell: Shell, period: PeriodOption = None, customer: CustomerOption = None) -> None:
    """List invoices and credit notes, in the order of issue."""
    if period is not None:
        month_bounds(period, shell.ledger.zone)
    with shell.ledger.db.read() as connection:
        found = store.list_invoices(connection, period=period, customer_id=customer)
    _list(shell, map(invoice_view, found))


@command("invoices show")
def show(shell: Shell, number: Number) -> None:
    """Show an invoice or a credit note, with its lines."""
    _show(shell, invoice_view(_get(shell, number)))


@command("invoices pdf")
def pdf(
    shell: Shell,
    number: Annotated[str | None, typer.Argument(metavar="[NUMBER]", help="Such as INV-000012.")] = None,
    period: PeriodOption = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A folder, or for one document a file whose name ends in .pdf.")
    ] = Path(),
) -> None:
    """Write a document, or all of a month's, as PDF."""
    is_file = output.suffix.lower() == ".pdf"
    documents: Iterable[Invoice]
    if number is not None and period is None:
        documents = [_get(shell, number)]
    elif period is not None and number is None and not is_file:
        month_bounds(period, shell.ledger.zone)
        documents = store.invoices_of(shell.ledger.db, period)
    else:
        raise Invalid("Give either a document's number, or --period with a folder as --output.")
    written = []
    for document in documents:
        rendered = render_pdf(shell.ledger, document)
        path = output if is_file else output / rendered.filename
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(rendered.content)
        written.append({"number": document.number, "file": str(path), "warning": rendered.warning})
    if not written:
        raise NotFound(f"{period} has no invoices or credit notes. Issue them: metering invoices issue {period}")
    shell.show(written, "number", "file", *(["warning"] if any(row["warning"] for row in written) else []))


def _get(shell: Shell, number: str) -> Invoice:
    with shell.ledger.db.read() as connection:
        return store.get_invoice(connection, number)


def _list(shell: Shell, documents: Iterable[InvoiceView]) -> None:
    views = list(documents)
    number = ("number",) if any(view.number for view in views) else ()
    shell.show(
        views, *number, "title", "period", "customer_id", "subtotal", "credit_applied", "tax", "total", "currency"
    )


def _list_issued(shell: Shell, issued: Issued) -> None:
    if issued.data or issued.earlier or shell.json:
        _list(shell, issued.data if shell.json else issued.earlier + issued.data)


def _show(shell: Shell, view: InvoiceView) -> None:
    if shell.json:
        shell.show(view)
        return
    shell.say(f"{view.title} {view.number or '(draft)'} for {view.buyer.name}, {view.period}, in {view.currency}")
    shell.say("")
    shell.show(view.lines, "id", "description", "quantity", "unit_price", "amount")
    shell.say("")
    shell.show(view, "subtotal", "credit_applied", "tax_percent", "tax", "total", "estimated_amount")


generate(issue_invoices, show=_list_issued, arguments="MONTH")
generate(create_credit_note, show=_show)
