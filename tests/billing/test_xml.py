"""Documents as UBL, checked against the published rules of EN 16931."""

import io
import re
from datetime import UTC
from decimal import Decimal

import iso4217
import pypdf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from metering.accounts.customers import CustomerChange, update_customer
from metering.billing.documents import Buyer, Invoice, Line, Tax
from metering.billing.pdf import render_pdf
from metering.billing.ubl import render_xml
from metering.billing.ubl.document import write_document
from metering.billing.ubl.obstacles import obstacles_to
from metering.billing.ubl.parties import ibans_in
from metering.core.config import Seller
from metering.core.countries import country_names
from metering.core.currency import minor_nanos, tax_on
from metering.core.errors import Conflict
from metering.core.money import NANOS, parse_amount
from tests.support import en16931
from tests.support.billing import SELLER, Office
from tests.support.changes import write
from tests.support.databases import sqlite_only

IBAN = "DE89370400440532013000"
US = SELLER | {"country": "DE", "payment_details": "Example Bank\nIBAN DE89 3704 0044 0532 0130 00 BIC COBADEFFXXX"}
THEM = {"name": "Acme Ltd", "address": "2 Quay Road\nDublin", "country": "IE", "tax_id": "IE0000000A"}


@pytest.fixture
def office(new_ledger):
    return Office(new_ledger(seller=US, currency="EUR"), **THEM, tax_percent="19")


def line(amount, **fields):
    fields = {"kind": "adjustment", "description": "Support", **fields}
    return Line(amount_nanos=parse_amount(amount, "amount"), **fields)


def taxed(*taxes, lines, currency="EUR", seller=(), buyer=()):
    def total(figure):
        return sum(getattr(tax, figure) for tax in taxes)

    return Invoice(
        number="INV-000001",
        customer_id="acme",
        period="2025-11",
        issued_at_ms=1_764_752_400_000,
        due_at_ms=1_767_344_400_000,
        currency=currency,
        seller=Seller(**US | dict(seller)),
        buyer=Buyer(**THEM | dict(buyer)),
        lines=tuple(lines),
        exact_nanos=total("subtotal_nanos"),
        subtotal_nanos=total("subtotal_nanos"),
        credit_applied_nanos=total("credit_applied_nanos"),
        grants_applied_nanos=0,
        tax_percent=taxes[0].percent,
        tax_nanos=total("tax_nanos"),
        tax_note=taxes[0].note,
        total_nanos=total("net_nanos") + total("tax_nanos"),
        taxes=taxes,
    )


def rate(percent, lines, credit_nanos=0, note=None, currency="EUR"):
    subtotal = sum(each.amount_nanos for each in lines)
    tax = Tax(percent=Decimal(percent), note=note, subtotal_nanos=subtotal, credit_applied_nanos=credit_nanos)
    return replace(tax, tax_nanos=tax_on(tax.net_nanos, tax.percent, currency))


def document(*lines, percent="19", note=None, currency="EUR", **parties):
    lines = lines or [line("100")]
    return taxed(rate(percent, lines, note=note, currency=currency), lines=lines, currency=currency, **parties)


def checked(invoice, zone=UTC):
    """Besides the rules: the sums are the document's, and each line is its quantity at its price."""
    root = en16931.valid(render_xml(invoice, zone))
    scale = NANOS if root.tag == "Invoice" else -NANOS
    assert [Decimal(each) * scale for each in sums(root)] == [invoice.net_nanos, invoice.tax_nanos, invoice.total_nanos]
    for quantity, price, per, amount in lines_of(root):
        error = Decimal(quantity) * Decimal(price) / Decimal(per or 1) - Decimal(amount)
        assert abs(error) * NANOS * 2 <= minor_nanos(invoice.currency)
    return root


def sums(root):
    return [root.findtext(path) for path in ("*/TaxExclusiveAmount", "TaxTotal/TaxAmount", "*/PayableAmount")]


def lines_of(root):
    paths = "InvoicedQuantity|CreditedQuantity", "Price/PriceAmount", "Price/BaseQuantity", "LineExtensionAmount"
    return [tuple(each.xpath(f"string({path})") for path in paths) for each in root.iterfind(f"{root.tag}Line")]


def texts(root, path):
    return [each.text for each in root.xpath(path)]


def refusal(invoice):
    with pytest.raises(Conflict) as caught:
        render_xml(invoice, UTC)
    assert caught.value.code == "xml_unavailable"
    return caught.value.message


def test_the_rules_report_a_tampered_total_and_a_missing_country():
    xml = render_xml(document(), UTC)
    assert en16931.findings(xml) == []
    assert en16931.findings(xml.replace(b"119.00</cbc:Payable", b"119.01</cbc:Payable")) == ["BR-CO-16"]
    assert en16931.findings(write_document(document(buyer={"country": None}), UTC)) == ["BR-11"]


@sqlite_only
def test_an_invoice_and_its_credit_note(office):
    office.use("2025-11-10", 1_234_567, 2_000_000)
    invoice = office.invoice("2025-11")
    root = checked(invoice)
    assert (root.tag, root.findtext("InvoiceTypeCode"), sums(root)) == ("Invoice", "380", ["22.47", "4.27", "26.74"])
    assert lines_of(root) == [("1234567", "2", "1000000", "2.47"), ("2000000", "10", "1000000", "20.00")]
    assert texts(root, "IssueDate|DueDate|InvoicePeriod/*") == ["2025-12-03", "2026-01-02", "2025-11-01", "2025-11-30"]
    assert texts(root, "*/Party/PartyTaxScheme/CompanyID") == ["DE000000000", "IE0000000A"]
    assert texts(root, "PaymentMeans//*[not(*)]") == ["30", "INV-000001", IBAN]

    root = checked(office.note(invoice, "10"))
    assert (root.tag, root.findtext("CreditNoteTypeCode"), sums(root)) == (
        "CreditNote",
        "381",
        ["10.00", "1.90", "11.90"],
    )
    assert lines_of(root) == [("1", "10", "", "10.00")]
    assert texts(root, "BillingReference/*/ID") == ["INV-000001"]
    assert not root.xpath("InvoicePeriod|PaymentMeans|PaymentTerms")


@sqlite_only
def test_credit_comes_off_before_tax_and_a_note_gives_it_back(office):
    office.credit("2025-11-01", "60")
    office.spend("2025-11-10", "100")
    invoice = office.invoice("2025-11")
    root = checked(invoice)
    assert sums(root) == ["40.00", "7.60", "47.60"]
    assert texts(root, "AllowanceCharge/*[not(*)]") == ["false", "Credit applied", "60.00"]

    root = checked(office.note(invoice, "50"))
    assert sums(root) == ["40.00", "7.60", "47.60"]
    assert texts(root, "AllowanceCharge/*[not(*)]") == ["false", "Returned as credit", "10.00"]
    root = checked(office.note(invoice, "5"))
    assert (root.tag, sums(root)) == ("CreditNote", ["0.00", "0.00", "0.00"])


@sqlite_only
@pytest.mark.parametrize(("credit", "kind", "total"), [("100", "Invoice", "0.00"), ("1", "CreditNote", "35.70")])
def test_a_month_below_zero_goes_back_as_credit_or_is_a_credit_note(office, credit, kind, total):
    office.credit("2025-10-01", credit)
    office.spend("2025-10-10", "100")
    checked(office.invoice("2025-10"))
    office.adjust("2025-11-10", "-30")
    root = checked(office.invoice("2025-11"))
    assert (root.tag, sums(root)[2], root.find("DueDate")) == (kind, total, None)
    assert texts(root, "AllowanceCharge/ChargeIndicator") == ["true"] * (kind == "Invoice")


@sqlite_only
def test_late_usage_keeps_its_month_and_its_rate(office):
    office.spend("2025-10-10", "100")
    office.invoice("2025-10")
    write(office.ledger.db, update_customer, "acme", CustomerChange(tax_percent="0", tax_note="Reverse charge"))
    office.credit("2025-11-01", "15")
    office.spend("2025-10-20", "10")
    office.spend("2025-11-10", "20")
    root = checked(office.invoice("2025-11"))
    assert texts(root, "TaxTotal/TaxSubtotal/TaxCategory/ID") == ["AE", "S"]
    assert texts(root, "TaxTotal/TaxSubtotal/TaxableAmount") == ["10.00", "5.00"]
    assert texts(root, "InvoiceLine/InvoicePeriod/*") == ["2025-10-01", "2025-10-31"]


@sqlite_only
def test_a_credit_invoice_and_its_note_cover_no_month_of_usage(office):
    invoice = office.sell("12000", expires_at="2026-12-01")
    root = checked(invoice)
    assert (root.tag, sums(root)) == ("Invoice", ["12000.00", "2280.00", "14280.00"])
    assert root.findtext("InvoiceLine/Item/Name").startswith("Prepaid credit")
    assert (root.find("InvoicePeriod"), root.findtext("DueDate")) == (None, "2026-01-02")
    printed = pypdf.PdfReader(io.BytesIO(render_pdf(office.ledger, invoice).content)).pages[0].extract_text()
    assert "1 12,000.00 19% 12,000.00" in " ".join(printed.split())
    assert "Please pay EUR 14,280.00" in printed and "Period of supply" not in printed
    root = checked(office.note(invoice, "2000"))
    assert (root.tag, sums(root)) == ("CreditNote", ["2000.00", "380.00", "2380.00"])


@sqlite_only
def test_a_plans_terms_are_lines_and_credit_leaves_its_fee_to_pay(office):
    office.plan(name="Pro", fee="99", included="50", minimum="200", discounts=[{"above": "1000", "percent": "10"}])
    office.subscribe("2025-10-01")
    office.credit("2025-10-01", "5000")
    office.spend("2025-10-10", "2050")
    invoice = office.invoice("2025-10")
    root = checked(invoice)
    assert sorted(lines_of(root)[1:]) == [
        ("-1", "100", "", "-100.00"),
        ("-1", "50", "", "-50.00"),
        ("1", "99", "", "99.00"),
    ]
    assert sums(root) == ["99.00", "18.81", "117.81"]
    assert sums(checked(office.note(invoice, "1999"))) == sums(root)
    assert sorted(amount for *_, amount in lines_of(checked(office.invoice("2025-11")))) == ["200.00", "99.00"]


@sqlite_only
def test_every_kind_of_line(office):
    office.price("fine", input="0.123456789", output="0.0467", units={"audio_seconds": "0.0001"})
    office.use("2025-11-10", 987_654_321, 1_000_000, model="fine", units={"audio_seconds": Decimal("140.5")})
    office.use("2025-11-10", 2_400, 440)
    office.use("2025-11-10", 5, model="unknown", times=2)
    office.use("2025-11-10", times=3)
    office.adjust("2025-11-10", "-1.50", "Goodwill")
    root = checked(office.invoice("2025-11", force=True))
    assert lines_of(root) == [
        ("987654321", "0.123456789", "1000000", "121.93"),
        ("1000000", "0.0467", "1000000", "0.05"),
        ("140.5", "0.0001", "", "0.01"),
        ("2400", "2", "1000000", "0.00"),
        ("440", "10", "1000000", "0.00"),
        ("2", "0", "", "0.00"),
        ("3", "0", "", "0.00"),
        ("-1", "1.5", "", "-1.50"),
        ("1", "0.01", "", "0.01"),
    ]
    assert root.xpath("InvoiceLine[3]/InvoicedQuantity/@unitCode") == ["SEC"]
    assert "#AAI#Unpriced requests cost nothing here, and may be charged in a later month." in texts(root, "Note")


def test_a_correction_has_a_negative_quantity_and_requests_at_their_own_prices_one_price_for_all():
    tokens = {"kind": "correction", "unit": "input", "per": 1_000_000, "concerns": "2025-10", "corrects": "INV-0"}
    lines = [
        line("-4", quantity=-2_000_000, unit_price=Decimal(2), **tokens),
        line("2", quantity=2_000_000, unit_price=Decimal(1), **tokens),
        line("1", quantity=3, unit="usage"),
        line("0.50", quantity=0, unit="usage"),
    ]
    root = checked(document(*lines))
    assert (root.tag, texts(root, "BillingReference/*/ID")) == ("CreditNote", ["INV-0"])
    assert lines_of(root) == [
        ("2000000", "2", "1000000", "4.00"),
        ("-2000000", "1", "1000000", "-2.00"),
        ("-3", "1", "3", "-1.00"),
        ("-1", "0.5", "", "-0.50"),
    ]


NO_ID = {"tax_id": None}


@pytest.mark.parametrize(
    ("note", "parties", "category"),
    [
        (None, {}, ["Z", "0"]),
        ("Zero-rated export", {}, ["Z", "0"]),
        ("Reverse-Charge, Art. 196", {}, ["AE", "0", "Reverse-Charge, Art. 196"]),
        ("Reverse charge", {"buyer": {"tax_id": "0000000A"}}, ["AE", "0", "Reverse charge"]),
        ("Exempt under § 19 UStG", {"buyer": NO_ID}, ["E", "0", "Exempt under § 19 UStG"]),
        ("Outside the scope of VAT", {}, ["O", "Outside the scope of VAT"]),
        (None, {"seller": NO_ID, "buyer": NO_ID}, ["O", "No tax is charged."]),
        ("Small business", {"seller": NO_ID | {"email": None}}, ["O", "Small business"]),
    ],
)
def test_no_tax_has_no_reason_but_the_operators_own(note, parties, category):
    invoice = document(percent="0", note=note, **parties)
    root = checked(invoice)
    assert texts(root, "TaxTotal/*/TaxCategory/*[not(*)]") == category
    assert {invoice.seller.tax_id, invoice.buyer.tax_id} - {None} <= set(texts(root, "//CompanyID"))


@pytest.mark.parametrize(
    ("country", "tax_id", "written"),
    [
        ("DE", "de 123 456 789", ["DE123456789", "VAT"]),
        ("GR", "EL123456789", ["EL123456789", "VAT"]),
        ("AT", "ATU12345678", ["ATU12345678", "VAT"]),
        ("US", "IE0000000A", ["IE0000000A", "VAT"]),
        ("DE", "12/345/67890", ["12/345/67890", "FC"]),
        ("US", "EU372000000", ["EU372000000", "FC"]),
        ("MX", "DEL680524P76", ["DEL680524P76", "FC"]),
        ("XK", "XK600000000", ["XK600000000", "FC"]),
    ],
)
def test_only_a_tax_id_with_a_country_prefix_is_given_as_a_vat_number(country, tax_id, written):
    party = {"country": country, "tax_id": tax_id}
    root = checked(document(seller=party, buyer=party))
    assert texts(root, "AccountingSupplierParty//PartyTaxScheme//*[not(*)]") == written
    assert texts(root, "AccountingCustomerParty//CompanyID") == written[:1]


def test_yen_have_no_decimals_and_dinars_pass_only_with_two():
    assert sums(checked(document(line("1005"), percent="10", currency="JPY"))) == ["1005", "101", "1106"]
    assert sums(checked(document(line("12.5"), percent="10", currency="KWD"))) == ["12.50", "1.25", "13.75"]
    assert "two decimal places, and 1.255 KWD has more" in refusal(
        document(line("12.55"), percent="10", currency="KWD")
    )


def test_a_rate_that_the_rules_take_for_zero_is_refused_only_where_they_would_refuse_it():
    checked(document(line("100"), percent="0.25"))
    invoice = document(line("1000"), percent="0.25")
    assert en16931.findings(write_document(invoice, UTC)) == ["BR-CO-17"]
    assert "refuses 2.50 EUR as 0.25% of 1000.00" in refusal(invoice)


def test_every_country_and_currency_is_on_the_lists_of_the_rules_or_is_refused():
    def listed(member):
        return [set(each.split()) for each in re.findall(rf"'((?: \w+)* {member}(?: \w+)*) '", rules) if len(each) > 99]

    rules = en16931.RULES.read_text()
    assert all(set(country_names()) - {"XK"} <= codes for codes in listed("ZA ZM ZW")) and listed("ZA ZM ZW")
    codes, invoice = {each.code for each in iso4217.Currency}, document()
    refused = {code for code in codes if obstacles_to(replace(invoice, currency=code))}
    assert refused == codes - set.intersection(*listed("EUR FJD"))


def test_users_text_stays_text():
    text = '<b>A &amp; B</b> ]]> "#abc#" \x07\ufffe 保守 😀'
    party = {"name": text, "address": f"{text}\r\n\r\n2\n3\n4", "email": text}
    root = checked(
        document(line("1", description=text), note=text, seller=party | {"payment_details": text}, buyer=party)
    )
    kept = text.replace("\x07\ufffe", "\ufffd\ufffd")
    assert texts(root, "//RegistrationName|//Item/Name") == [kept] * 3
    assert texts(root, "AccountingCustomerParty//PostalAddress//*[not(*)]") == [kept, "2", "3, 4", "IE"]
    assert texts(root, "Note") == [f"#TXD#{kept}"]


@pytest.mark.parametrize(
    ("details", "ibans"),
    [
        (f"iban:{IBAN.lower()}.", [IBAN]),
        (f"{IBAN} GB82 WEST 1234 5698 7654 32 or {IBAN}", [IBAN, "GB82WEST12345698765432"]),
        ("BE68 5390 0754 7034 BANK", ["BE68539007547034"]),
        ("DE88 3704 0044 0532 0130 00", []),
        ("Routing 021000021, account 12345678", []),
    ],
)
def test_only_an_iban_whose_check_digits_are_right_becomes_an_account(details, ibans):
    assert ibans_in(details) == ibans
    root = checked(document(seller={"payment_details": details}))
    assert texts(root, "*/PayeeFinancialAccount/ID") == ibans
    assert root.findtext("PaymentTerms/Note").endswith(details)


@sqlite_only
def test_dates_are_those_of_the_ledgers_time_zone(new_ledger):
    zone = new_ledger(timezone="Pacific/Honolulu").zone
    assert texts(checked(document(), zone), "IssueDate|DueDate") == ["2025-12-02", "2026-01-01"]


def test_a_refusal_names_all_that_is_missing_and_where_to_add_it():
    bare = {"country": None, "tax_id": " "}
    message = refusal(document(percent="0", note="Reverse charge", seller=bare, buyer=bare | {"name": " \x0c"}))
    assert "The seller has no country and no tax_id. Set that on the Seller page" in message
    assert "The buyer has no name and no country and no tax_id." in message
    assert "metering customers update" in message
    assert "The seller has no name and no country and no tax_id." in refusal(replace(document(), seller=None))
    assert "A draft has no number" in refusal(replace(document(), number=""))


cents = st.integers(-(10**9), 10**9).map(lambda number: number * NANOS // 100)


@settings(max_examples=25)
@given(
    st.dictionaries(
        st.sampled_from(["0", "0.5", "7.7", "19", "100"]),
        st.tuples(st.lists(cents, min_size=1, max_size=3), st.just(0) | cents, st.none() | st.text(max_size=8)),
        min_size=1,
    )
)
def test_any_mix_of_rates_signs_and_credit_passes(parts):
    lines, taxes = [], []
    for percent, (amounts, credit, note) in parts.items():
        own = [replace(line("0", tax_percent=Decimal(percent)), amount_nanos=nanos) for nanos in amounts]
        lines += own
        taxes.append(rate(percent, own, credit, note))
    checked(taxed(*taxes, lines=lines))
