"""Imports a bank's file, after a preview.

Nothing is stored between the steps: the preview carries the file and the options, for the forms that follow.
"""

from collections.abc import Sequence
from decimal import Decimal

from msgspec.structs import replace

from metering.bank.options import FileOptions
from metering.bank.statement import text_of
from metering.bank.views import BankImportView, BankRowView
from metering.billing.store import get_invoice
from metering.core.errors import Invalid, Refusal
from metering.core.text import MAX_REASON_CHARS
from metering.dashboard import display, pickers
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
    Row,
    Rows,
    Stat,
    Stats,
    Table,
    Tone,
)
from metering.dashboard.form_data import CONFIRMED, FormData, carrying
from metering.dashboard.page_request import BLANK, PageRequest, Unconfirmed, url
from metering.dashboard.posted_tables import paged
from metering.dashboard.routing import screen
from metering.operations.bank_import import BankFile, import_payments
from metering.operations.payments import NewPayment, add_payment

_ENCODING = Field(
    "encoding",
    "Encoding",
    choices={"": "UTF-8", "windows-1252": "Windows-1252"},
    hint="Many German and French banks write Windows-1252.",
)
_CHOICES = {
    "date_order": {
        "": "As the file shows",
        "day-first": "Day first: 30/11/2026",
        "month-first": "Month first: 11/30/2026",
    },
    "decimal_mark": {"": "As the file shows", "point": "Point: 1,250.50", "comma": "Comma: 1.250,50"},
}
_HINTS = {
    "direction_column": "It says debit or credit.",
    "reference_columns": "Several, with commas between them.",
    "customer_column": "It has a customer's id or name.",
    "booked_status": "The bank's word for a row that is final.",
}
_OPTIONS = (_ENCODING.name, *FileOptions.__struct_fields__, "customer_id")
_BY_HAND = ("row", "invoice", "payer_id", "amount")
_RESULTS: dict[str, tuple[str, Tone]] = {
    "refused": ("Refused", "bad"),
    "returned": ("Returned?", "warn"),
    "unmatched": ("Unmatched", "warn"),
    "duplicate": ("Duplicate?", "info"),
    "new": ("New", "good"),
    "known": ("Recorded", "quiet"),
    "skipped": ("Skipped", "quiet"),
}
_FOR_A_PERSON = ("refused", "returned", "unmatched", "duplicate")


@screen("/bank-import", "admin")
def bank_import(request: PageRequest) -> Page:
    hint = "CSV, with a date, an amount and a reference that names the invoice."
    form = Form(
        "Upload a file",
        [Field("file", "The bank's export", kind="files", hint=hint, required=True), _ENCODING],
        {"preview": "Preview"},
        "You see what each row comes to before anything is recorded. No transfer is recorded twice.",
        folded=False,
    )
    return Page("Bank import", [form], "Payments from a bank's CSV file", parent=Link("Payments", url("payments")))


@bank_import.action("preview")
@bank_import.action("again")
def preview(request: PageRequest, form: FormData) -> Page:
    return _shown(request, form)


@bank_import.action("import")
def record_all(request: PageRequest, form: FormData) -> Page:
    try:
        result = request.run(import_payments, _file(form)).result
    except Refusal as refusal:
        return _shown(request, form, Notice(refusal.message, "bad"))
    done = f"Recorded {request.money(result.amount)} from {display.counted(result.recorded, 'row')}."
    # The second click of a double click finds the work done.
    return _shown(request, form, Notice(done if result.recorded else "Every row that matches is recorded.", "good"))


@bank_import.action("record")
def record_one(request: PageRequest, form: FormData) -> Page:
    try:
        outcome = request.run(add_payment, _payment(request, form))
    except Unconfirmed as asked:
        typed = [
            Field(name, value=text, kind="hidden") for name, text in form.fields.items() if name.startswith(_BY_HAND)
        ]
        fields = [*_carried(form), *typed, Field(CONFIRMED, value="yes", kind="hidden")]
        blocks: list[Block] = [
            *(Notice(warning, "warn") for warning in asked.preview.warnings),
            Items("What will follow", [Item("", effect, "info") for effect in asked.preview.effects]),
            Form("Confirm", fields, {"again": "Go back", "record": "Record"}, "Nothing has changed yet.", folded=False),
        ]
        return replace(bank_import.page(request), title=f"Record row {form.text('row')}?", blocks=blocks)
    except Refusal as refusal:
        return _shown(request, form, Notice(refusal.message, "bad"))
    payment = outcome.result
    payer = request.name_of("customer_id", payment.customer_id)
    done = Notice(f"Recorded {request.money(payment.amount)} from {payer}.", "good")
    anew = replace(form, fields={name: text for name, text in form.fields.items() if name not in _BY_HAND})
    return _shown(request, anew, done, *(Notice(each, "warn") for each in outcome.warnings))


def _upload(form: FormData) -> tuple[str, bytes]:
    if len(form.files) != 1:
        raise Invalid("Choose one file.")
    return form.files[0]


def _file(form: FormData, **given: bool) -> BankFile:
    name, content = _upload(form)
    text = text_of(content, name, "windows-1252" if form.text(_ENCODING.name) else "utf-8")
    return form.read(BankFile, name=name[:255], text=text, **given)


def _foreseen(request: PageRequest, form: FormData) -> BankImportView:
    return request.run(import_payments, _file(form, dry_run=True, skip_refused=True)).result


def _payment(request: PageRequest, form: FormData) -> NewPayment:
    """The row's payment, under the id by which a later import knows it."""
    picked = pickers.pick([_payer_field(request, form)], form.fields, guesses=False)
    if picked.problem:
        raise Invalid(picked.problem)
    row = next((each for each in _foreseen(request, form).rows if str(each.row) == form.text("row")), None)
    if row is None or row.id is None:
        raise Invalid("Give the number of a row that is a credit, and whose date and amount could be read.")
    customer_id, invoice = picked.values.get("payer_id"), form.text("invoice") or None
    if invoice and not customer_id:
        with request.ledger.db.read() as connection:
            customer_id = get_invoice(connection, invoice).customer_id
    if not customer_id:
        raise Invalid("Give the invoice or the customer.")
    amount = form.text("amount") or (row.amount if row.currency == request.currency else None)
    if not amount:
        raise Invalid(f"Row {row.row} is in {row.currency}. Give its amount in {request.currency}.")
    reference = row.reference[:MAX_REASON_CHARS]
    return NewPayment(
        id=row.id,
        customer_id=customer_id,
        amount=amount,
        received_on=row.received_on,
        reference=reference,
        invoice=invoice,
    )


def _shown(request: PageRequest, form: FormData, *notices: Notice) -> Page:
    page = replace(bank_import.page(request), subtitle=_upload(form)[0], links=[Link("Another file", request.path)])
    try:
        result = _foreseen(request, form)
    except Refusal as refusal:
        blocks = [Notice(refusal.message, "bad"), _options(form, folded=False)]
        return replace(page, blocks=blocks, status=refusal.status)
    by_result = {name: [row for row in result.rows if row.result == name] for name in _RESULTS}
    to_look_at = [row for name in _FOR_A_PERSON for row in by_result[name]]
    # A note on a new row is a doubt, so those come first.
    new = sorted(by_result["new"], key=lambda row: not row.note)
    read = {display.label(role): ", ".join(headings) for role, headings in result.columns.items()}
    return replace(
        page,
        blocks=[
            *notices,
            _stats(request, result, len(to_look_at)),
            _import_form(request, form, result),
            *_table(request, "open", "For you to look at", to_look_at),
            _by_hand(request, form) if any(row.id for row in to_look_at) else None,
            *_table(request, "new", "What would be recorded", new),
            *_table(request, "others", "Recorded or skipped", by_result["known"] + by_result["skipped"]),
            Facts("The columns that were read", read),
            _options(form, folded=not any(row.id is None for row in by_result["refused"])),
        ],
        status=400 if any(each.tone == "bad" for each in notices) else 200,
    )


def _stats(request: PageRequest, result: BankImportView, to_look_at: int) -> Stats:
    return Stats(
        [
            Stat("New", request.money(result.amount), f"From {display.counted(result.recorded, 'row')}"),
            Stat("To look at", display.count(to_look_at), f"{result.refused:,} refused"),
            Stat("Recorded", display.count(result.known), "In the ledger already"),
            Stat("Skipped", display.count(result.skipped), "Debits, pending rows and balances"),
        ]
    )


def _carried(form: FormData) -> list[Field]:
    options = [Field(name, value=form.text(name), kind="hidden") for name in _OPTIONS if form.text(name)]
    return [*options, carrying(form.files)]


def _import_form(request: PageRequest, form: FormData, result: BankImportView) -> Form:
    # This page is the confirmation, so the import asks for no other.
    fields = [*_carried(form), Field(CONFIRMED, value="yes", kind="hidden")]
    buttons, note = {"again": "Preview again"}, "No row of this file would become a payment."
    if result.recorded:
        buttons["import"] = f"Record {request.money(result.amount)}"
        note = "The new rows are not recorded yet. A payment can be reversed, but not deleted."
    if result.recorded and result.refused:
        label = f"Skip {display.counted(result.refused, 'refused row')}, and record the others"
        fields.append(Field("skip_refused", label, kind="check"))
    return Form("Record the payments", fields, buttons, note, folded=False)


def _payer_field(request: PageRequest, form: FormData) -> Field:
    choices = {"": "The invoice's"} | request.customer_choices
    return Field("payer_id", "Customer", form.text("payer_id"), choices=choices)


def _by_hand(request: PageRequest, form: FormData) -> Form:
    fields = [
        Field("row", "Row", form.text("row"), hint="Its number in the table above.", required=True),
        Field("invoice", "Invoice", form.text("invoice"), hint="If empty, the oldest due is paid."),
        _payer_field(request, form),
        Field("amount", f"Amount in {request.currency}", form.text("amount"), "decimal", hint="By default the row's."),
    ]
    note = "Later imports will know the row."
    return Form("Record a row by hand", [*fields, *_carried(form)], {"record": "Record the row"}, note, folded=False)


def _options(form: FormData, *, folded: bool) -> Form:
    fields = [
        Field(name, display.label(name), form.text(name), choices=_CHOICES.get(name), hint=_HINTS.get(name, ""))
        for name in FileOptions.__struct_fields__
    ]
    only = Field("customer_id", "Customer's id", form.text("customer_id"), hint="If every credit is from one customer.")
    return Form(
        "How to read the file",
        [replace(_ENCODING, value=form.text(_ENCODING.name)), *fields, only, carrying(form.files)],
        {"preview": "Preview with these"},
        "Name a column by its heading or its number. What you leave empty is taken from the file.",
        folded=folded,
    )


def _table(request: PageRequest, name: str, title: str, rows: Sequence[BankRowView]) -> list[Block]:
    def make(some: Sequence[BankRowView]) -> list[Row]:
        return [_row(request, each) for each in some]

    headings = ["Row", "Result", "Date", "Payer", "Reference", "Customer", "Invoice", "Note", "#Amount"]
    return paged(request, Table(name, title, headings, Rows(rows, str, make), csv_form="again")) if rows else []


def _row(request: PageRequest, row: BankRowView) -> Row:
    label, tone = _RESULTS[row.result]
    invoices = Cell(", ".join(row.invoices), url("invoices", row.invoices[0])) if row.invoices else BLANK
    return [
        str(row.row),
        Cell(label, exact=row.result, tone=tone),
        row.received_on or BLANK,
        Cell(row.payer[:140], exact=row.payer),
        Cell(row.reference[:280], exact=row.reference),
        request.customer(row.customer_id) if row.customer_id else BLANK,
        invoices,
        row.note,
        _amount(request, row),
    ]


def _amount(request: PageRequest, row: BankRowView) -> Cell:
    if row.amount and row.currency != request.currency:
        return Cell(f"{row.amount} {row.currency}")
    return request.exact(Decimal(row.amount) if row.amount else None)
