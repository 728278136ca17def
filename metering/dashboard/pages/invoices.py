"""Invoices, drafts and credit notes, and the way from a line back to its entries."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa
from msgspec.structs import replace
from starlette.responses import Response

from metering.api.downloads import download, warning_header
from metering.billing import wording
from metering.billing.credit_invoices import creditable_nanos
from metering.billing.documents import Buyer, Invoice, Line
from metering.billing.issuing import customers_to_invoice, draft_invoice, draft_invoices
from metering.billing.omissions import Omission, omissions
from metering.billing.pdf import archive, render_pdf
from metering.billing.receivables import receivables_of
from metering.billing.remainders import Remainder, remainder_of
from metering.billing.store import documents_at, get_invoice, list_invoices, newest_positions, with_labels
from metering.billing.tables import invoices as invoice_rows
from metering.core.config import Seller
from metering.core.currency import format_minor
from metering.core.money import format_decimal
from metering.core.times import month_bounds
from metering.dashboard import display
from metering.dashboard.blocks import (
    Block,
    Cell,
    Facts,
    Field,
    Form,
    Item,
    Items,
    Link,
    Notice,
    Page,
    Rows,
    Search,
    Table,
)
from metering.dashboard.credit_blocks import lot_facts
from metering.dashboard.mail_blocks import document_mail
from metering.dashboard.page_request import BLANK, PageRequest, idempotency_key, number, url
from metering.dashboard.pages.invoice_xml import why_no_xml, xml_links
from metering.dashboard.payment_blocks import pay_invoice
from metering.dashboard.plan_blocks import document_plans
from metering.dashboard.receivable_blocks import STATUS_HEADINGS, invoice_payments, invoice_standing, status_cells
from metering.dashboard.routing import screen
from metering.dashboard.stored_rows import Condition, Found, Word, stored_rows
from metering.operations.invoices import create_credit_note
from metering.operations.receivables import write_off
from metering.plans.terms import TERMS
from metering.tabular.writer import Verbatim

_NONE_YET = "None yet. Invoices are issued once a month is closed."
_FOR_CREDIT = "Prepaid credit"
_HEADINGS = ["Number", "Customer", "Month", "Due", "#Subtotal", "#Credit", "#Tax", "#Total"]


@screen("/invoices", "token")
def invoices(request: PageRequest) -> Page:
    customer_id, month = request.principal.narrow(request.get("customer_id"))[0], request.get("period")
    if month:
        month_bounds(month, request.zone)
    fields = [Field("period", "Month, as 2030-01", month or "")]
    if request.principal.customer_id is None:
        fields.insert(
            0,
            Field(
                "customer_id", "Customer", customer_id or "", choices={"": "All customers"} | request.customer_choices
            ),
        )
    links = (
        [Link("Draft for this month", url("customers", customer_id, "drafts", request.this_month))]
        if customer_id
        else []
    )
    links += [Link("Export", url("exports", month))] if month else []
    table = invoice_table(request, "Invoices and credit notes", customer_id=customer_id, period=month)
    return Page("Invoices", [Search(fields), table], links=links)


@screen("/invoices/{number}", "token")
def invoice(request: PageRequest, number: str) -> Page:
    found = _issued(request, number)
    blocks: list[Block | None] = [*invoice_standing(request, found), *_document(request, found)]
    blocks += invoice_payments(request, found)
    if request.principal.customer_id is None:
        misprinted = [each for each in omissions(request.ledger, [found]) if each.is_of_fonts]
        blocks.insert(0, omission_items(request, "What its PDF lacks", misprinted))
    blocks += document_mail(request, number)
    blocks.append(why_no_xml(request, found))
    if found.kind == "invoice":
        with request.ledger.db.read() as connection:
            left = remainder_of(request.ledger, connection, found)
        notes = left.documents[1:]
        blocks.append(document_table(request, "credit-notes", "Credit notes", notes) if notes else None)
        blocks.append(_credit_form(request, left))
    elif found.kind == "credit_purchase":
        blocks += _lot_notes(request, found)
    links, parent = [Link("Download PDF", url("invoices", number, "pdf"))], Link("Invoices", url("invoices"))
    links += xml_links(found)
    badge = Cell(_FOR_CREDIT, tone="info") if found.credit_id else None
    return Page(f"{found.title} {number}", blocks, _subtitle(request, found), links, parent, badge)


invoice.runs("credit", create_credit_note, "Issued {number}.", "invoices/{number}")
invoice.runs("write_off", write_off, "Wrote off what was due on {number}.")
invoice.action("pay")(pay_invoice)


@screen("/invoices/{number}/pdf", "token")
def invoice_pdf(request: PageRequest, number: str) -> Response:
    return _pdf(request, _issued(request, number))


@screen("/periods/{month}/invoices.zip", "token")
def invoice_pdfs(request: PageRequest, month: str) -> Response:
    documents = archive.documents_of(request.ledger, month, request.principal.customer_id)
    return download(archive.archive_of(request.ledger, documents), archive.CONTENT_TYPE, archive.archive_name(month))


@screen("/customers/{id}/drafts/{month}", "token")
def draft(request: PageRequest, id: str, month: str) -> Page:
    request.principal.narrow(id)
    found = draft_invoice(request.ledger, id, month)
    if not found.is_draft:
        return invoice.page(request, number=found.number)
    links, parent = [Link("Download PDF", f"{request.path}/pdf")], Link(found.buyer.name, url("customers", id))
    title, badge = f"Draft {found.title.lower()}", Cell("Not issued", tone="warn")
    # A customer sees its draft too, but not the operator's list of things to put right.
    lacking = omissions(request.ledger, [found]) if request.principal.customer_id is None else []
    blocks = [
        omission_items(request, "What it will lack", lacking),
        *_document(request, found),
        why_no_xml(request, found),
    ]
    return Page(title, blocks, _subtitle(request, found), links, parent, badge)


@screen("/customers/{id}/drafts/{month}/pdf", "token")
def draft_pdf(request: PageRequest, id: str, month: str) -> Response:
    request.principal.narrow(id)
    return _pdf(request, draft_invoice(request.ledger, id, month))


def invoice_table(
    request: PageRequest, title: str, *, customer_id: str | None = None, period: str | None = None, most_rows: int = 100
) -> Table:
    """Newest first. Only the documents that are shown are read."""

    def make(shown: Sequence[Found]) -> list[list[Cell]]:
        with request.ledger.db.read() as connection:
            documents = documents_at(connection, [row.position for row in shown])
            due = receivables_of(connection, [each.number for each in documents])
        return [_row(request, each) + status_cells(request, due.get(each.number)) for each in documents]

    ordered = newest_positions(customer_id=customer_id, period=period)
    rows = stored_rows(request.ledger.db, ordered, with_labels(ordered), make, None if customer_id else _may_have)
    # The archive has all of the month that the visitor may see, so it is not offered beside a narrower list.
    is_whole_month = period and len(rows.items) and customer_id == request.principal.customer_id
    links = [Link("All PDFs (zip)", url("periods", period, "invoices.zip"))] if period and is_whole_month else []
    return Table(
        "invoices",
        title,
        _HEADINGS + STATUS_HEADINGS,
        rows,
        _NONE_YET,
        links=links,
        most_rows=most_rows,
    )


def _may_have(word: Word) -> Condition:
    row, own = invoice_rows.c, invoice_rows.alias().c
    labelled = sa.select(own.position).where(word.in_text(own.number, own.period))
    return row.position.in_(labelled) | row.customer_id.in_(word.in_customers())


def draft_table(request: PageRequest, month: str) -> Table:
    """A month's drafts. Only those that are shown are worked out."""
    rows = Rows(
        customers_to_invoice(request.ledger, month),
        lambda customer_id: f"{customer_id} {request.name_of('customer_id', customer_id)}",
        lambda shown: [_row(request, each) for each in draft_invoices(request.ledger, month, shown)],
    )
    return Table("drafts", "Draft invoices", _HEADINGS, rows, "Nobody has anything to be invoiced for.")


def document_table(request: PageRequest, name: str, title: str, documents: Sequence[Invoice]) -> Table:
    return Table(name, title, _HEADINGS, [_row(request, each) for each in documents], _NONE_YET)


def omission_items(request: PageRequest, title: str, found: Sequence[Omission]) -> Items | None:
    """Each leads to the page on which it is put right."""

    def link(omission: Omission) -> Link:
        if omission.is_of_seller:
            return Link("Set the seller", url("seller"))
        first = omission.customer_ids[0]
        return Link(f"Open {request.name_of('customer_id', first)}", url("customers", first))

    def item(each: Omission) -> Item:
        can_remedy = request.principal.is_admin and not each.is_of_fonts
        return Item(each.problem, each.remedy, "warn", link(each) if can_remedy else None)

    return Items(title, [item(each) for each in found]) if found else None


def _row(request: PageRequest, it: Invoice) -> list[Cell]:
    sums = it.subtotal_nanos, -it.credit_applied_nanos, it.tax_nanos, it.total_nanos
    return [
        Cell(it.number or "Draft", _address(it), note=_FOR_CREDIT if it.credit_id else ""),
        Cell(it.buyer.name),
        Cell(_month(request, it), exact=it.period),
        request.day(None if it.is_draft or it.total_nanos <= 0 else it.due_at_ms),
        *(_rounded(request, nanos) for nanos in sums),
    ]


def _address(it: Invoice) -> str:
    return url("customers", it.customer_id, "drafts", it.period) if it.is_draft else url("invoices", it.number)


def _issued(request: PageRequest, number: str) -> Invoice:
    with request.ledger.db.read() as connection:
        return get_invoice(connection, number, request.principal.customer_id)


def _pdf(request: PageRequest, document: Invoice) -> Response:
    pdf = render_pdf(request.ledger, document)
    headers = {"Content-Disposition": f'attachment; filename="{pdf.filename}"', **warning_header(pdf.warning)}
    return Response(pdf.content, media_type="application/pdf", headers=headers)


def _month(request: PageRequest, document: Invoice) -> str:
    return display.month(month_bounds(document.period, request.zone)[0], request.zone)


def _subtitle(request: PageRequest, document: Invoice) -> str:
    return f"{document.buyer.name} · {_month(request, document)}"


def _rounded(request: PageRequest, nanos: int) -> Cell:
    return Cell(request.money(nanos), exact=Verbatim(format_minor(nanos, request.currency)))


def _party(party: Seller | Buyer | None) -> str:
    return "\n".join(filter(None, (party.name, party.address, party.country, party.tax_id))) if party else ""


def _credit_form(request: PageRequest, left: Remainder) -> Block | None:
    corrected = f"Later corrections have taken back {request.money(left.corrected_nanos)}." * bool(left.corrected_nanos)
    if left.nanos < left.of_invoice_nanos:
        corrected += " The customer has got the rest back on other documents."
    if not left.nanos:
        is_used_up = left.documents[0].subtotal_nanos > 0 and request.principal.is_admin
        return Notice(f"Nothing is left to credit. {corrected.strip()}") if is_used_up else None
    hint = f"Before tax, and at most {request.money(left.nanos)}. {corrected.strip()}".strip()
    return _note_form(hint)


def _lot_notes(request: PageRequest, sale: Invoice) -> Iterator[Block]:
    """A credit invoice's credit notes, and the form for another."""
    with request.ledger.db.read() as connection:
        notes, left = list_invoices(connection, corrects=sale.number), creditable_nanos(connection, sale)
    if notes:
        yield document_table(request, "credit-notes", "Credit notes", notes)
    if left:
        yield _note_form(f"Before tax, and at most {request.money(left)}. The customer's credit falls by as much.")
    elif request.principal.is_admin:
        yield Notice("Nothing is left to credit, since a credit note takes back only what remains of this credit.")


def _note_form(hint: str) -> Form:
    fields = [
        idempotency_key(),
        Field("amount", "Amount", kind="decimal", hint=hint, required=True),
        Field("reason", "Reason", hint="It is printed on the note.", required=True),
    ]
    return Form("Write a credit note", fields, {"credit": "Issue credit note"}, is_final=True)


def _document(request: PageRequest, it: Invoice) -> Iterator[Block]:
    if it.unpriced_requests:
        yield Notice(f"It charges nothing for {display.counted(it.unpriced_requests, 'unpriced request')}.", "warn")
    if goes_back := wording.what_goes_back(it):
        yield Notice(goes_back)
    yield Facts("Parties", {"From": _party(it.seller), "To": _party(it.buyer)}, span="half")
    corrected = wording.corrected_by(it)
    terms: dict[str, Cell | str | None] = {
        "Total": request.money(it.total_nanos),
        "Issued": None if it.is_draft else request.day(it.issued_at_ms),
        "Due": None if it.is_draft or it.total_nanos <= 0 else request.day(it.due_at_ms),
        "Credits" if it.corrects else "Corrections to": Cell(corrected[0], url("invoices", corrected[0]))
        if len(corrected) == 1
        else ", ".join(corrected),
        "Estimated part": request.money(it.estimated_nanos) if it.estimated_nanos else None,
        "Tax note": "\n".join(wording.tax_notes_of(it)),
    }
    yield Facts("Terms", terms, span="half")
    headings = ["Description", "#Quantity", "#Unit price", *["#Tax"] * (len(it.tax_breakdown) > 1), "#Amount"]
    totals = [
        [Cell(name), *[Cell("")] * (len(headings) - 2), _rounded(request, nanos)]
        for name, nanos in (*wording.sums_of(it), ("Total", it.total_nanos))
    ]
    rows = [_line(request, it, line) for line in it.lines]
    note = "Token prices are per million. " * any(line.per > 1 for line in it.lines)
    if any(line.category in TERMS and not _has_entries(line) for line in it.lines):
        note += "The plan's terms are those of the usage so far, and get their entries when the month is closed."
    elif any(map(_has_entries, it.lines)):
        note += "Each line leads to the entries that add up to it."
    yield Table("lines", "Lines", headings, rows, "Nothing to charge yet.", totals, note)
    yield from document_plans(request, it)
    if lot := lot_facts(request, it):
        yield lot


def _has_entries(line: Line) -> bool:
    return bool(line.entry_id) or line.kind in ("usage", "late_usage", "correction", "no_charge")


def _line(request: PageRequest, document: Invoice, line: Line) -> list[Cell]:
    is_rounding, percent = line.kind == "rounding", document.tax_percent_of(line)
    amount = _rounded(request, line.amount_nanos)
    return [
        Cell(line.description, url("invoice-lines", line.id) if _has_entries(line) else None),
        BLANK if is_rounding else number(line.quantity),
        request.exact(line.unit_price),
        *[Cell(f"{format_decimal(percent)}%", exact=percent)] * (len(document.tax_breakdown) > 1),
        replace(amount, note="unpriced") if line.unpriced and line.quantity > 0 else amount,
    ]
