import io
import re
from pathlib import Path

import pypdf
import pytest

from metering.billing.issuing import draft_invoice
from metering.billing.pdf import render_pdf
from metering.core.errors import Invalid
from tests.conftest import missing
from tests.support.billing import SELLER, Office
from tests.support.databases import sqlite_only

pytestmark = sqlite_only


def pages(ledger, document):
    reader = pypdf.PdfReader(io.BytesIO(render_pdf(ledger, document).content))
    return [" ".join(page.extract_text().split()) for page in reader.pages]


def font(name):
    return str(next(Path("/usr/share/fonts").rglob(name), None) or missing(f"the font {name} is not installed"))


def test_an_invoice_and_its_credit_note_carry_what_vat_rules_ask_for(new_ledger):
    buyer = {"name": "Acme Ltd", "address": "2 Quay Road\nDublin", "tax_id": "IE000", "tax_note": "Cash accounting"}
    office = Office(new_ledger(seller=SELLER, currency="EUR"), tax_percent="19", **buyer)
    office.credit("2025-11-01", "100")
    office.spend("2025-11-10", "1200")
    office.spend("2025-11-11", "34.5", usage_source="counted")
    invoice = office.invoice("2025-11")
    (text,) = pages(office.ledger, invoice)
    for expected in (
        "Number INV-000001 Date of issue 3 December 2025 Period of supply 1 to 30 November 2025",
        "Example GmbH 1 Example Street 10115 Berlin Germany billing@example.com Tax ID: DE000000000",
        "Acme Ltd 2 Quay Road Dublin Tax ID: IE000",
        "m, input tokens 617,250,000 2.00 / 1M 19% 1,234.50",
        "Credit applied -100.00 Net 1,134.50 Tax at 19% 215.56 Total due (EUR) 1,350.06 Cash accounting",
        "by 2 January 2026, quoting INV-000001. Example Bank",
        "EUR 34.50 is estimated",
    ):
        assert expected in text
    (text,) = pages(office.ledger, office.note(invoice, "100"))
    assert re.search("^Credit note .*CN-000001 .*Corrects invoice INV-000001 .*Total .EUR. -119.00", text)
    assert "Please pay" not in text


def test_a_statement_and_a_draft_say_what_they_are(office):
    office.spend("2025-11-10", "1")
    assert pages(office.ledger, draft_invoice(office.ledger, "acme", "2025-11"))[0].startswith("Draft statement")
    assert re.search("^Statement .*not a tax invoice", pages(office.ledger, office.invoice("2025-11"))[0])


def test_a_long_table_repeats_its_heading_and_loses_no_line(office):
    office.price("*", input="1", output="1")
    for number in range(40):
        office.use("2025-11-10", 10**6, 10**6, model=f"model-{number:02}")
    texts = pages(office.ledger, office.invoice("2025-11"))
    assert [re.findall("Description|Page . of .", text) for text in texts] == [
        ["Description", f"Page {page} of 3"] for page in (1, 2, 3)
    ]
    assert len(set(re.findall(r"model-\d\d, \w+ tokens", " ".join(texts)))) == 80


def test_users_text_stays_text_however_long(ledger):
    name = '<img src="logo.png"/> &amp; <b>Co\x1b'
    office = Office(ledger, name=name, address="x\n" * 500, tax_note="W" * 1_000)
    office.price("m", input="0.123456789012345678", output="0")
    office.price("m", side="sell", markup_percent="33.333333333333333333")
    office.use("2025-11-10", 10**8)
    office.adjust("2025-11-10", "1", "y\n" * 200 + "end")
    text = " ".join(pages(ledger, office.invoice("2025-11")))
    assert name[:-1] in text
    assert "0.164609052016 / 1M" in text
    assert [len(re.findall(mark, text)) for mark in (r"\bx\b", r"\by\b", "W", " end ")] == [500, 200, 1_000, 1]


def test_configured_fonts_set_other_scripts_and_give_the_same_bytes_each_time(new_ledger, clock):
    fonts = [font("DejaVuSans.ttf"), font("NotoSansCJK-Regular.ttc") + "#1"]
    office = Office(
        new_ledger(invoices={"fonts": fonts}), name="株式会社サンプル", address="Łódź, Ромашка, 서울\nشركة אור"
    )
    office.spend("2025-11-10", "1")
    invoice = office.invoice("2025-11")
    first = render_pdf(office.ledger, invoice)
    assert first.warning is None
    assert "株式会社サンプル Łódź, Ромашка, 서울" in pages(office.ledger, invoice)[0]
    clock("2027-01-01")
    assert render_pdf(office.ledger, invoice) == first


@pytest.mark.parametrize(("path", "cause"), [("absent.ttf", "cannot read absent.ttf"), (__file__, "is not a .ttf")])
def test_a_font_that_cannot_be_used_is_named(new_ledger, path, cause):
    office = Office(new_ledger(invoices={"fonts": [path]}), name="東京")
    with pytest.raises(Invalid, match=f"invoices.fonts: .*{cause}"):
        render_pdf(office.ledger, draft_invoice(office.ledger, "acme"))
