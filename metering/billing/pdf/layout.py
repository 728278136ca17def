"""The pages of a document: who bills whom, the lines, the totals and the notes."""

import io
from datetime import tzinfo
from decimal import Decimal
from typing import Any

from reportlab.lib.colors import HexColor
from reportlab.lib.enums import TA_RIGHT
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.units import mm
from reportlab.pdfbase.pdfmetrics import stringWidth
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import (
    BaseDocTemplate,
    Flowable,
    Frame,
    KeepTogether,
    LongTable,
    PageTemplate,
    Paragraph,
    Spacer,
)

from metering.billing import wording
from metering.billing.documents import Buyer, Invoice, Line
from metering.billing.pdf.typeface import BOLD, REGULAR, Typeface
from metering.billing.remarks import remarks_on
from metering.core.config import Seller
from metering.core.currency import format_minor, minor_digits
from metering.core.money import EXACT, format_decimal
from metering.core.times import month_bounds, to_datetime

_MARGIN = 20 * mm
_WIDTH = A4[0] - 2 * _MARGIN
_TABLE_ROWS = 500
_FINEST_PRICE = Decimal("1e-12")
_INK, _GREY, _RULE, _BAND = map(HexColor, ("#1a2233", "#5f6b7a", "#d9dee5", "#f1f4f8"))

_TEXT = ParagraphStyle("text", fontName=REGULAR, fontSize=9, leading=12.5, textColor=_INK)
_NOTE = ParagraphStyle("note", _TEXT, fontSize=8.5, leading=12, textColor=_GREY, spaceAfter=2)
_LABEL = ParagraphStyle("label", _TEXT, fontName=BOLD, fontSize=7.5, textColor=_GREY, spaceAfter=2)
_NAME = ParagraphStyle("name", _TEXT, fontName=BOLD, fontSize=10.5, leading=14.5)
_BRAND = ParagraphStyle("brand", _NAME, fontSize=13, leading=17, alignment=TA_RIGHT)
_TITLE = ParagraphStyle("title", _NAME, fontSize=22, leading=26)

_PLAIN: list[Any] = [
    ("FONT", (0, 0), (-1, -1), REGULAR, 9, 12.5),
    ("TEXTCOLOR", (0, 0), (-1, -1), _INK),
    ("VALIGN", (0, 0), (-1, -1), "TOP"),
]
_FLUSH: list[Any] = [*_PLAIN, ("LEFTPADDING", (0, 0), (-1, -1), 0), ("RIGHTPADDING", (-1, 0), (-1, -1), 0)]


def texts_of(invoice: Invoice) -> list[str]:
    """All of the document's text that users chose."""
    texts = [invoice.customer_id, *wording.tax_notes_of(invoice), invoice.seller and invoice.seller.payment_details]
    for party in (invoice.seller, invoice.buyer):
        texts += [party.name, *_contact_details(party)] if party else []
    return [text for text in (*texts, *(line.description for line in invoice.lines)) if text]


def lay_out(invoice: Invoice, zone: tzinfo, typeface: Typeface) -> bytes:
    title = f"Draft {invoice.title.lower()}" if invoice.is_draft else invoice.title
    heading = f"{title} {invoice.number}".strip()

    def footer(canvas: Canvas, _: object) -> None:
        canvas.setFont(REGULAR, 8)
        canvas.setFillColor(_GREY)
        canvas.drawString(_MARGIN, 12 * mm, heading)
        canvas.doForm(f"page{canvas.getPageNumber()}")

    file = io.BytesIO()
    frame = Frame(_MARGIN, _MARGIN, _WIDTH, A4[1] - 2 * _MARGIN, 0, 0, 0, 0)
    document = BaseDocTemplate(
        file,
        pagesize=A4,
        pageTemplates=[PageTemplate(frames=[frame], onPageEnd=footer)],
        title=heading,
        author=invoice.seller.name if invoice.seller else "",
        subject=invoice.period,
        creator="metering",
        invariant=True,
        initialFontName=REGULAR,
    )
    brand = Paragraph(typeface.markup(invoice.seller.name if invoice.seller else ""), _BRAND)
    document.build(
        [
            _table(
                [[Paragraph(title, _TITLE), brand]], [_WIDTH / 2] * 2, [*_FLUSH, ("TOPPADDING", (1, 0), (1, 0), 11)]
            ),
            Spacer(0, 5 * mm),
            _facts(invoice, zone, typeface),
            Spacer(0, 7 * mm),
            _parties(invoice, typeface),
            Spacer(0, 8 * mm),
            *_lines(invoice, typeface),
            KeepTogether([Spacer(0, 3 * mm), _totals(invoice)]),
            Spacer(0, 8 * mm),
            *_notes(invoice, zone, typeface),
        ],
        canvasmaker=_CountingCanvas,
    )
    return file.getvalue()


class _CountingCanvas(Canvas):
    """Fills in each page's number at the end, when the count is known."""

    def save(self) -> None:
        pages = self.getPageNumber() - 1
        for page in range(1, pages + 1):
            self.beginForm(f"page{page}")
            self.setFont(REGULAR, 8)
            self.drawRightString(A4[0] - _MARGIN, 12 * mm, f"Page {page} of {pages}")
            self.endForm()
        super().save()


def _table(rows: list[list[Any]], widths: list[float], style: list[Any], **options: Any) -> LongTable:
    return LongTable(rows, widths, style=style, splitInRow=1, **{"hAlign": "LEFT", **options})


def _day(at_ms: int, zone: tzinfo) -> str:
    day = to_datetime(at_ms, zone)
    return f"{day.day} {day:%B %Y}"


def _asks_for_payment(invoice: Invoice) -> bool:
    return bool(invoice.seller) and invoice.total_nanos > 0 and not invoice.is_draft


def _facts(invoice: Invoice, zone: tzinfo, typeface: Typeface) -> Flowable:
    end_ms = month_bounds(invoice.period, zone)[1]
    facts = {
        "Number": invoice.number,
        "As of" if invoice.is_draft else "Date of issue": _day(invoice.issued_at_ms, zone),
        "Period of supply": f"1 to {_day(end_ms - 1, zone)} ({zone})" if invoice.kind == "invoice" else None,
        "Corrects invoice" if invoice.corrects else "Corrections to": ", ".join(wording.corrected_by(invoice)),
        "Date due": _day(invoice.due_at_ms, zone) if _asks_for_payment(invoice) else None,
        "Customer": invoice.customer_id,
    }
    rows = [[label, Paragraph(typeface.markup(fact), _TEXT)] for label, fact in facts.items() if fact]
    tight = [("TOPPADDING", (0, 0), (-1, -1), 1), ("BOTTOMPADDING", (0, 0), (-1, -1), 1)]
    return _table(rows, [30 * mm, _WIDTH - 30 * mm], [*_FLUSH, *tight, ("TEXTCOLOR", (0, 0), (0, -1), _GREY)])


def _contact_details(party: Seller | Buyer) -> list[str]:
    country, tax_id = party.country and f"Country: {party.country}", party.tax_id and f"Tax ID: {party.tax_id}"
    return [text for text in (party.address, country, party.email, tax_id) if text]


def _parties(invoice: Invoice, typeface: Typeface) -> Flowable:
    cells = [
        [
            Paragraph(label, _LABEL),
            Paragraph(typeface.markup(party.name), _NAME),
            *(Paragraph(typeface.markup(text), _TEXT) for text in _contact_details(party)),
        ]
        for label, party in (("FROM", invoice.seller), ("TO", invoice.buyer))
        if party
    ]
    return _table([[*cells]], [_WIDTH / 2] * len(cells), _FLUSH)


def _unit_price(line: Line, currency: str) -> str:
    if line.unit_price is None:
        is_one_item = line.kind in ("adjustment", "credit_note", "credit_purchase")
        return format_minor(line.amount_nanos, currency, grouped=True) if is_one_item else ""
    # A markup on a price in another currency can have more places than a page has room for.
    whole, _, places = format_decimal(EXACT.quantize(line.unit_price, _FINEST_PRICE)).partition(".")
    price = f"{int(whole):,}.{places.ljust(minor_digits(currency), '0')}".rstrip(".")
    return f"{price} / 1M" if line.per == 1_000_000 else price


def _lines(invoice: Invoice, typeface: Typeface) -> list[Flowable]:
    figures = [["Quantity", "Unit price", "Tax", f"Amount ({invoice.currency})"]] + [
        [
            line.printed_quantity if line.kind != "rounding" else "",
            _unit_price(line, invoice.currency),
            f"{format_decimal(invoice.tax_percent_of(line))}%",
            format_minor(line.amount_nanos, invoice.currency, grouped=True),
        ]
        for line in invoice.lines
    ]
    if not wording.shows_tax(invoice):
        figures = [[quantity, price, amount] for quantity, price, _, amount in figures]
    widths = [max(stringWidth(cell, REGULAR, 9) for cell in column) + 16 for column in zip(*figures, strict=True)]
    rows: list[list[Any]] = [["#", "Description", *figures[0]]]
    for place, line in enumerate(invoice.lines, 1):
        rows.append([str(place), Paragraph(typeface.markup(line.description), _TEXT), *figures[place]])
    place_width = stringWidth(str(len(rows)), REGULAR, 9) + 10
    style = [
        *_PLAIN,
        ("ALIGN", (2, 0), (-1, -1), "RIGHT"),
        ("TOPPADDING", (0, 0), (-1, -1), 3.5),
        ("BOTTOMPADDING", (0, 0), (-1, -1), 2.5),
        ("TEXTCOLOR", (0, 0), (0, -1), _GREY),
        ("FONT", (0, 0), (-1, 0), BOLD, 8, 11),
        ("BACKGROUND", (0, 0), (-1, 0), _BAND),
        ("LINEBELOW", (0, 0), (-1, -1), 0.4, _RULE),
    ]
    widths = [place_width, _WIDTH - place_width - sum(widths), *widths]
    # ReportLab measures the rest of a table again for each page, so a very long one is given to it in parts.
    parts = (rows[at : at + _TABLE_ROWS] for at in range(1, len(rows), _TABLE_ROWS))
    return [_table([rows[0], *part], widths, style, repeatRows=1) for part in parts]


def _totals(invoice: Invoice) -> Flowable:
    what = " due" if _asks_for_payment(invoice) else " in money" if invoice.credit_applied_nanos < 0 else ""
    totals = [*wording.sums_of(invoice), (f"Total{what} ({invoice.currency})", invoice.total_nanos)]
    style = [
        *_PLAIN,
        ("ALIGN", (1, 0), (1, -1), "RIGHT"),
        ("FONT", (0, -1), (-1, -1), BOLD, 10.5, 14),
        ("BACKGROUND", (0, -1), (-1, -1), _BAND),
        ("LINEABOVE", (0, -1), (-1, -1), 0.8, _INK),
        ("TOPPADDING", (0, -1), (-1, -1), 5),
    ]
    rows = [[label, format_minor(nanos, invoice.currency, grouped=True)] for label, nanos in totals]
    return _table([*map(list, rows)], [_WIDTH * 0.42, _WIDTH * 0.22], style, hAlign="RIGHT")


def _notes(invoice: Invoice, zone: tzinfo, typeface: Typeface) -> list[Flowable]:
    notes: list[Flowable] = []
    if goes_back := wording.what_goes_back(invoice):
        notes += [KeepTogether([Paragraph("WHAT GOES BACK", _LABEL), Paragraph(goes_back, _TEXT)]), Spacer(0, 4 * mm)]
    for note in wording.tax_notes_of(invoice):
        notes += [Paragraph(typeface.markup(note), _TEXT), Spacer(0, 4 * mm)]
    if invoice.seller and _asks_for_payment(invoice):
        total = wording.money(invoice.total_nanos, invoice.currency)
        terms = f"Please pay {total} by {_day(invoice.due_at_ms, zone)}, quoting {invoice.number}."
        details = typeface.markup(invoice.seller.payment_details or "")
        payment = [Paragraph("PAYMENT", _LABEL), Paragraph(terms, _TEXT), Paragraph(details, _TEXT)]
        notes += [KeepTogether([*payment]), Spacer(0, 4 * mm)]
    small = list(remarks_on(invoice))
    if typeface.missing:
        small.append("Characters that could not be printed are shown by their Unicode code points.")
    return notes + [Paragraph(text, _NOTE) for text in small]
