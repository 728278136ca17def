"""The command that writes documents as XML."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from metering.billing.documents import Invoice
from metering.billing.pdf.archive import documents_of
from metering.billing.store import get_invoice
from metering.billing.ubl import render_xml, xml_filename
from metering.cli.exports import write_whole
from metering.cli.interruption import resumable
from metering.cli.invoices import PeriodOption
from metering.cli.shell import Shell, command
from metering.core.errors import Conflict, Invalid
from metering.core.phrases import counted


@command("invoices xml")
def xml(
    shell: Shell,
    number: Annotated[str | None, typer.Argument(metavar="[NUMBER]", help="Such as INV-000012.")] = None,
    period: PeriodOption = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder, or a .xml file for one document.")] = Path(),
) -> None:
    """Write a document, or all of a month's, as UBL 2.1 that passes EN 16931.

    If some of a month's cannot pass, it writes the others, says what each of those lacks, and fails.
    """
    is_file = output.suffix.lower() == ".xml"
    if number is not None and period is None:
        with shell.ledger.db.read() as connection:
            document = get_invoice(connection, number)
        shell.show([_write(shell, document, output if is_file else output / xml_filename(document))], "number", "file")
    elif period is not None and number is None and not is_file:
        _write_all(shell, documents_of(shell.ledger, period), output)
    else:
        raise Invalid("Give either a document's number, or --period with a folder as --output.")


def _write_all(shell: Shell, documents: Iterable[Invoice], folder: Path) -> None:
    written, refused = [], 0
    with resumable("Not every document was written. Run the command again."), shell.progress("Writing"):
        for document in documents:
            try:
                written.append(_write(shell, document, folder / xml_filename(document)))
            except Conflict as refusal:
                shell.warn(refusal.message)
                refused += 1
    shell.show(written, "number", "file")
    if refused:
        raise Conflict(f"{counted(refused, 'document')} of {refused + len(written):,} could not be written as XML.")


def _write(shell: Shell, document: Invoice, path: Path) -> dict[str, str]:
    content = render_xml(document, shell.ledger.zone)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, [content])
    return {"number": document.number, "file": str(path)}
