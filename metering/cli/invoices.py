"""Commands for invoices, drafts and credit notes."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from metering.api.invoices import list_line_entries
from metering.billing import issuing, store
from metering.billing.documents import Invoice
from metering.billing.omissions import omissions
from metering.billing.pdf import archive, render_pdf
from metering.billing.views import InvoiceView, invoice_view
from metering.cli.exports import write_whole
from metering.cli.generated import generate, generate_reader
from metering.cli.interruption import resumable
from metering.cli.shell import Shell, command
from metering.core.errors import Invalid
from metering.core.times import month_bounds, month_of, now_ms
from metering.operations.invoices import create_credit_note
from metering.operations.periods import issue_invoices

Number = Annotated[str, typer.Argument(metavar="NUMBER", help="Such as INV-000012.")]
PeriodOption = Annotated[str | None, typer.Option("--period", metavar="MONTH", help="Such as 2026-11.")]
CustomerOption = Annotated[str | None, typer.Option("--customer", metavar="ID", help="Only this customer.")]


@command("invoices draft")
def draft(shell: Shell, period: PeriodOption = None, customer: CustomerOption = None) -> None:
    """Show invoices as they would be issued now, by default for the present month."""
    month = month_of(now_ms(), shell.ledger.zone) if period is None else period
    if customer is None:
        drafts = issuing.draft_invoices(shell.ledger, month)
        _list(shell, map(invoice_view, drafts))
    else:
        drafts = [issuing.draft_invoice(shell.ledger, customer, month)]
        _show(shell, invoice_view(drafts[0]))
    for omission in omissions(shell.ledger, (each for each in drafts if each.is_draft)):
        shell.warn(f"{omission.problem} {omission.remedy}")


@command("invoices issue", previews=True)
def issue(shell: Shell, month: Annotated[str, typer.Argument(metavar="MONTH", help="Such as 2026-11.")]) -> None:
    """Issue a closed month's invoices, after any that earlier months lack. It is idempotent."""
    advice = f"The invoices issued so far stand. Run `metering invoices issue {month}` again for the rest."
    with resumable(advice), shell.progress(f"Issuing {month}"):
        issued = shell.run(issue_invoices, month)
    if issued.data or issued.earlier or shell.json:
        _list(shell, issued.data if shell.json else issued.earlier + issued.data)


@command("invoices list")
def list_invoices(
    shell: Shell,
    period: PeriodOption = None,
    customer: CustomerOption = None,
    search: Annotated[
        str | None, typer.Option(metavar="WORDS", help="In the number, month, or customer's id or name.")
    ] = None,
) -> None:
    """List invoices and credit notes, in the order of issue."""
    if period is not None:
        month_bounds(period, shell.ledger.zone)
    with shell.ledger.db.read() as connection:
        found = store.list_invoices(connection, period=period, customer_id=customer, search=search)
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
        Path, typer.Option("--output", "-o", help="A folder, a .pdf file for one document, or a .zip file.")
    ] = Path(),
) -> None:
    """Write a document, or all of a month's, as PDF or in one zip file."""
    is_file = output.suffix.lower() == ".pdf"
    documents: Iterable[Invoice]
    if number is not None and period is None:
        documents, count = [_get(shell, number)], 1
    elif period is not None and number is None and not is_file:
        documents = archive.documents_of(shell.ledger, period)
        with shell.ledger.db.read() as connection:
            count = len(connection.execute(store.newest_positions(period=period)).all())
    else:
        raise Invalid("Give either a document's number, or --period with a folder or a .zip file as --output.")
    is_zip = output.suffix.lower() == ".zip"
    warnings: list[str] = []
    written = []
    with resumable("Not every PDF was written. Run the command again."), shell.progress("Writing", count) as advance:
        if is_zip:
            _write_archive(shell, _counting(documents, advance), output, warnings)
        else:
            written = [_write_pdf(shell, each, output, is_file) for each in _counting(documents, advance)]
    if is_zip:
        shell.warn(*warnings)
        shell.show({"file": str(output)}, "file")
    else:
        shell.show(written, "number", "file", *(["warning"] if any(row["warning"] for row in written) else []))


def _counting(documents: Iterable[Invoice], advance: Callable[[int], None]) -> Iterator[Invoice]:
    for document in documents:
        yield document
        advance(1)


def _write_pdf(shell: Shell, document: Invoice, output: Path, is_file: bool) -> dict[str, str | None]:
    rendered = render_pdf(shell.ledger, document)
    path = output if is_file else output / rendered.filename
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, [rendered.content])
    return {"number": document.number, "file": str(path), "warning": rendered.warning}


def _write_archive(shell: Shell, documents: Iterable[Invoice], path: Path, warnings: list[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, archive.archive_of(shell.ledger, documents, warnings))


def _get(shell: Shell, number: str) -> Invoice:
    with shell.ledger.db.read() as connection:
        return store.get_invoice(connection, number)


def _list(shell: Shell, documents: Iterable[InvoiceView]) -> None:
    views = list(documents)
    number = ("number",) if any(view.number for view in views) else ()
    columns = *number, "title", "period", "customer_id", "subtotal", "credit_applied", "tax", "total", "currency"
    shell.show(views, *columns)


def _show(shell: Shell, view: InvoiceView) -> None:
    if shell.json:
        shell.show(view)
        return
    shell.say(f"{view.title} {view.number or '(draft)'} for {view.buyer.name}, {view.period}, in {view.currency}")
    shell.say("")
    several = len(view.taxes) > 1
    shell.show(view.lines, "id", "description", "quantity", "unit_price", *["tax_percent"] * several, "amount")
    shell.say("")
    if several:
        shell.show(view.taxes, "percent", "subtotal", "credit_applied", "taxable_amount", "tax")
        shell.say("")
    shell.show(view, "subtotal", "credit_applied", *["tax_percent"] * (not several), "tax", "total", "estimated_amount")
    if view.what_goes_back:
        shell.say("")
        shell.say(view.what_goes_back)


generate(create_credit_note, show=_show)
generate_reader(
    "invoices line", list_line_entries, "entry_id", "request_id", "kind", "started_at", "quantity", "amount"
)
