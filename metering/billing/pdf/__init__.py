"""An invoice or a credit note as a PDF.

What always holds: the same document and fonts give the same bytes, users' text is never read as markup, and a
character that no font has is shown by its code point, never as a box.
"""

import threading
from collections.abc import Iterable

import msgspec

from metering.billing.documents import Invoice
from metering.ledger.posting import Ledger

# ReportLab keeps its fonts in one registry for the whole process.
_FONT_LOCK = threading.Lock()
_MOST_NAMED = 5


class Pdf(msgspec.Struct, frozen=True):
    content: bytes
    filename: str
    warning: str | None
    """In ASCII. It names the characters that are not shown as they should be."""


class Misprints(msgspec.Struct, frozen=True):
    missing: str
    """The characters that no font has."""
    unshaped: str
    """Marks, such as the vowel signs of Devanagari, whose place depends on shaping that is not done here."""


def render_pdf(ledger: Ledger, invoice: Invoice) -> Pdf:
    from metering.billing.pdf.layout import lay_out, texts_of
    from metering.billing.pdf.typeface import Typeface

    with _FONT_LOCK, Typeface(ledger.config.invoices.fonts, texts_of(invoice)) as typeface:
        content = lay_out(invoice, ledger.zone, typeface)
    warnings = []
    if typeface.missing:
        warnings.append(
            f"No font has {code_points(typeface.missing)}, so the PDF shows code points in their place. "
            "Install a font that has them, or add its file to the setting invoices.fonts."
        )
    if typeface.unshaped:
        warnings.append(f"The PDF may misplace the marks {code_points(typeface.unshaped)}. Read it before you send it.")
    return Pdf(content, f"{invoice.number or f'draft-{invoice.period}'}.pdf", " ".join(warnings) or None)


def misprints(ledger: Ledger, texts: Iterable[str]) -> Misprints:
    """What a PDF would get wrong of these texts."""
    # The bundled font has all of ASCII, and the typesetting libraries take long to import.
    if not (texts := [text for text in texts if not text.isascii()]):
        return Misprints("", "")
    from metering.billing.pdf.typeface import Typeface

    with _FONT_LOCK:
        typeface = Typeface(ledger.config.invoices.fonts, texts)
    return Misprints(typeface.missing, typeface.unshaped)


def printed(text: str) -> str:
    """The characters that a PDF has for a text: composed, and with Arabic in its joined forms."""
    from metering.billing.pdf.typeface import lines_of

    return "".join(lines_of(text))


def code_points(characters: str) -> str:
    """The first few, for a message."""
    named = ", ".join(f"U+{ord(char):04X}" for char in characters[:_MOST_NAMED])
    return named + (" and more" if characters[_MOST_NAMED:] else "")
