"""What documents will lack, and the fonts that keep names from being among it."""

import io
from pathlib import Path

import pypdf
import pytest

from metering.billing.closing import close_period
from metering.billing.issuing import draft_invoice, draft_invoices, issue_invoices
from metering.billing.omissions import omissions, omissions_of_months
from metering.billing.pdf import render_pdf
from tests.conftest import missing
from tests.support.billing import SELLER, Office
from tests.support.databases import sqlite_only

BUYER = {"name": "Acme Ltd", "address": "2 Quay Road"}


@pytest.fixture(autouse=True)
def fonts(tmp_path, monkeypatch):
    """The machine's only folder of fonts, which is empty."""
    for name in ("XDG_DATA_HOME", "XDG_DATA_DIRS"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "fonts").mkdir()
    return tmp_path / "fonts"


def lacking(office):
    found = omissions_of_months(office.ledger, ["2025-11"])
    assert found == omissions(office.ledger, draft_invoices(office.ledger, "2025-11"))
    return found


def printed(office):
    pdf = render_pdf(office.ledger, draft_invoice(office.ledger, "acme", "2025-11"))
    return pypdf.PdfReader(io.BytesIO(pdf.content)).pages[0].extract_text(), pdf.warning


@sqlite_only
@pytest.mark.parametrize(
    ("seller", "buyer", "codes"),
    [
        (SELLER, BUYER, []),
        (None, {"tax_percent": "19"}, ["seller", "seller_tax_id"]),
        ({"name": "Us"}, BUYER | {"tax_percent": "19"}, ["seller_address", "seller_tax_id", "payment_details"]),
        (SELLER, {}, ["buyer_name", "buyer_address"]),
        (SELLER, BUYER | {"tax_note": "Reverse-charge, Art. 196"}, ["buyer_tax_id"]),
        (SELLER, BUYER | {"tax_id": "IE1"}, ["tax_note"]),
        (SELLER, BUYER | {"name": "भारत लिमिटेड"}, ["shaping"]),
    ],
)
def test_each_thing_that_a_document_will_lack_is_listed(new_ledger, seller, buyer, codes):
    office = Office(new_ledger(seller=seller), **buyer)
    office.spend("2025-11-10", "1")
    assert [each.code for each in lacking(office)] == codes


def test_a_customer_with_a_plan_and_no_usage_is_listed_before_and_after_the_close(new_ledger):
    office = Office(new_ledger(seller=SELLER | {"country": "DE", "payment_details": None}), **BUYER, prepaid=True)
    office.plan(name="Pro", fee="99")
    office.subscribe("2025-11-01")
    assert [each.code for each in lacking(office)] == ["payment_details", "xml_buyer"]
    close_period(office.ledger, "2025-11")
    assert [each.code for each in lacking(office)] == ["payment_details", "xml_buyer"]


def test_many_customers_make_one_item_and_issued_invoices_none(new_ledger):
    office = Office(new_ledger(seller=SELLER), **BUYER)
    for customer_id in "abcdefghijkl":
        office.customer(customer_id, name=f"Firm {customer_id}")
        office.adjust("2025-11-10", "1", "保守" if customer_id == "c" else "Support", customer_id)
    address, characters = lacking(office)
    assert (address.customer_ids, characters.customer_ids) == (tuple("abcdefghijkl"), ("c",))
    assert address.problem.endswith(" more.")
    close_period(office.ledger, "2025-11")
    issue_invoices(office.ledger, "2025-11")
    assert omissions_of_months(office.ledger, ["2025-11"]) == []


@sqlite_only
def test_latin_greek_and_cyrillic_need_no_setting_and_no_font_on_the_machine(ledger):
    names = ["Zakład Łódź", "Αθηναϊκή Ζυθοποιία", "ООО «Ромашка» ҐҚ", "Công ty Việt"]
    office = Office(ledger, name=names[0], address="\n".join([*names[1:], "شركة النور", "אור בעמ"]))
    office.spend("2025-11-10", "1")
    text, warning = printed(office)
    assert ([name for name in names if name in text], "[U+" in text, warning) == (names, False, None)


@sqlite_only
def test_another_script_is_warned_of_until_a_font_for_it_is_installed(new_ledger, fonts):
    office = Office(new_ledger(seller=SELLER), **BUYER | {"name": "東京 Ltd"})
    office.spend("2025-11-10", "1")
    (fonts / "Damaged.ttf").write_bytes(b"\x00\x01\x00\x00 is no font")
    (omission,) = lacking(office)
    assert omission.problem.startswith('No font here has U+4EAC, U+6771, so the PDFs of "acme"')
    text, warning = printed(office)
    assert "[U+6771][U+4EAC] Ltd" in text
    assert warning.startswith("No font has U+4EAC, U+6771")

    cjk = next(Path("/usr/share/fonts").rglob("NotoSansCJK-Regular.ttc"), None) or missing("Noto CJK is not installed")
    (fonts / cjk.name).symlink_to(cjk)
    text, warning = printed(office)
    assert ("東京 Ltd" in text, warning, lacking(office)) == (True, None, [])


@sqlite_only
def test_a_font_setting_that_cannot_be_used_is_listed(new_ledger):
    office = Office(new_ledger(seller=SELLER, invoices={"fonts": ["absent.ttf"]}), **BUYER | {"name": "東京"})
    office.spend("2025-11-10", "1")
    assert [(each.code, "cannot read absent.ttf" in each.problem) for each in lacking(office)] == [("fonts", True)]
