"""Commands for invoices, drafts and credit notes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from metering.billing import issuing, store
from metering.billing.credit_notes import write_credit_note
from metering.billing.documents import Invoice
from metering.billing.pdf import render_pdf
from metering.billing.views import invoice_view
from metering.cli.periods import Month
from metering.cli.shell import Shell, command
from metering.core.errors import Invalid, NotFound
from metering.core.money import parse_amount
from metering.core.times import month_bounds, month_of, now_ms

Number = Annotated[str, typer.Argument(metavar="NUMBER", help="Such as INV-000012.")]
PeriodOption = Annotated[str | None, typer.Option("--period", metavar="MONTH", help="Such as 2026-11.")]
CustomerOption = Annotated[str | None, typer.Option("--customer", metavar="ID", help="Only this customer.")]


@command("invoices draft")
def draft(shell: Shell, period: PeriodOption = None, customer: CustomerOption = None) -> None:
    """Show invoices as they would be issued now, by default for the present month."""
    month = month_of(now_ms(), shell.ledger.zone) if period is None else period
    if customer is None:
        _list(shell, issuing.draft_invoices(shell.ledger, month))
    else:
        _show(shell, issuing.draft_invoice(shell.ledger, customer, month))


@command("invoices issue")
def issue(shell: Shell, month: Month) -> None:
    """Issue a closed month's invoices, after any that earlier months lack. It is idempotent."""
    new: list[Invoice] = []
    with shell.progress(f"Issuing {month}"):
        issued = issuing.issue_invoices(shell.ledger, month, new.append)
    earlier = [invoice for invoice in new if invoice.period != month]
    if issued or earlier or shell.json:
        _list(shell, issued if shell.json else earlier + issued)
    if new:
        shell.say(f"Issued now: {len(new):,}" + (f", with {len(earlier):,} for earlier months." if earlier else "."))
    else:
        shell.say("These were already issued. Nothing has changed." if issued else f"{month} has nothing to invoice.")


@command("invoices list")
def list_invoices(shell: Shell, period: PeriodOption = None, customer: CustomerOption = None) -> None:
    """List invoices and credit notes, in the order of issue."""
    if period is not None:
        month_bounds(period, shell.ledger.zone)
    with shell.ledger.db.read() as connection:
        found = store.list_invoices(connection, period=period, customer_id=customer)
    _list(shell, found)


@command("invoices show")
def show(shell: Shell, number: Number) -> None:
    """Show an invoice or a credit note, with its lines."""
    _show(shell, _get(shell, number))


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


@command("invoices credit")
def credit(
    shell: Shell,
    number: Number,
    amount: Annotated[str, typer.Option(help="What the customer gets back, before tax.")],
    reason: Annotated[str, typer.Option(help="It is printed on the credit note.")],
    note_id: Annotated[str | None, typer.Option("--id", help="Your own id, which makes it idempotent.")] = None,
) -> None:
    """Write a credit note against an invoice."""
    note, is_new = write_credit_note(shell.ledger, number, parse_amount(amount, "--amount"), reason, note_id)
    _show(shell, note)
    if not is_new:
        shell.say("This credit note was already written. Nothing has changed.")


def _get(shell: Shell, number: str) -> Invoice:
    with shell.ledger.db.read() as connection:
        return store.get_invoice(connection, number)


def _list(shell: Shell, documents: list[Invoice]) -> None:
    number = () if all(document.is_draft for document in documents) else ("number",)
    columns = ("title", "period", "customer_id", "subtotal", "credit_applied", "tax", "total", "currency")
    shell.show([invoice_view(document) for document in documents], *number, *columns)


def _show(shell: Shell, document: Invoice) -> None:
    view = invoice_view(document)
    if shell.json:
        shell.show(view)
        return
    shell.say(f"{view.title} {view.number or '(draft)'} for {view.buyer.name}, {view.period}, in {view.currency}")
    shell.say("")
    shell.show(view.lines, "id", "description", "quantity", "unit_price", "amount")
    shell.say("")
    shell.show(view, "subtotal", "credit_applied", "tax_percent", "tax", "total", "estimated_amount")
