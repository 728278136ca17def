"""The month end with only the pages."""

import io

import pypdf
import pytest
import sqlalchemy as sa
from msgspec.structs import asdict
from playwright.sync_api import expect

from metering.accounts.customers import Customer
from metering.accounts.tables import ACCOUNTS, customers
from metering.core.times import parse_time
from metering.db import changed
from metering.ledger import segments, settled_records
from metering.ledger.adjustments import Adjustment, post_adjustments
from metering.ledger.deferred_records import Deferred
from metering.ledger.tables import set_aside
from tests.support.billing import Office
from tests.support.databases import sqlite_only
from tests.support.month_end import LACKS, MONTH, open_record

pytestmark = sqlite_only

PAGE = f"/dashboard/periods/{MONTH}"
AT_MS = parse_time(f"{MONTH}-20", "")


@pytest.fixture
def office(ledger):
    return Office(ledger, name="Acme GmbH", address="2 Example Road", tax_percent="19")


def press(tab, button):
    """Confirms it too, if that is asked."""
    tab.get_by_role("button", name=button, exact=True).click()
    tab.wait_for_load_state()
    if tab.locator("#confirmation").count():
        tab.get_by_role("button", name=button, exact=True).click()
        tab.wait_for_load_state()


def add_customers(ledger, numbers):
    ids = [f"c{number:04}" for number in numbers]
    with ledger.transaction() as txn:
        txn.connection.execute(customers.insert(), [asdict(Customer(id=id, name=f"Firm {id}")) for id in ids])
        changed(txn.connection, ACCOUNTS)
        fees = [Adjustment(customer_id=id, reason="Fee", amount_nanos=10**9, booked_at_ms=AT_MS) for id in ids]
        post_adjustments(txn, fees)


def test_what_the_documents_will_lack_is_listed_and_its_link_leads_to_an_invoice_fit_to_send(office, tab):
    office.spend(f"{MONTH}-10", "100")
    tab.goto(PAGE)
    expect(tab.locator("main")).to_contain_text("No seller is set")
    tab.get_by_role("button", name="Close the month").click()
    expect(tab.locator("#confirmation")).to_contain_text("2025-11: 1 request, revenue 100.00 USD")
    tab.get_by_role("button", name="Close the month").click()
    tab.get_by_role("button", name="Issue invoices").click()
    expect(tab.locator("#confirmation")).to_contain_text("This issues 1 statement, INV-000001.")
    expect(tab.locator("#confirmation")).to_contain_text("no seller's tax id is set")
    tab.get_by_role("button", name="Go back").click()

    tab.get_by_role("link", name="Set the seller").first.click()
    details = {
        "name": "Example Ltd",
        "address": "1 Example Street",
        "tax_id": "PL000",
        "payment_details": "IBAN PL00",
    }
    for name, text in details.items():
        tab.locator(f"[name={name}]").fill(text)
    press(tab, "Save seller")
    tab.goto(PAGE)
    expect(tab.locator("main")).not_to_contain_text("will lack")
    tab.get_by_role("button", name="Issue invoices").click()
    expect(tab.locator("#confirmation")).to_contain_text("119.00 USD in all, with 19.00 USD of tax")
    expect(tab.locator("#confirmation [role=alert]")).to_have_count(0)
    tab.get_by_role("button", name="Issue invoices").click()
    expect(tab.locator("main")).to_contain_text("The month has 1 invoice.")
    assert tab.request.get(tab.get_by_role("link", name="All PDFs").get_attribute("href")).body().startswith(b"PK")
    assert tab.request.get(tab.get_by_role("link", name="Stripe").get_attribute("href")).ok
    pdf = pypdf.PdfReader(io.BytesIO(tab.request.get("/dashboard/invoices/INV-000001/pdf").body()))
    assert all(text in pdf.pages[0].extract_text() for text in ("Invoice", *details.values()))


@pytest.mark.parametrize(
    "lack",
    [
        "a price in an earlier open month",
        "a price in a closed month",
        "an exchange rate",
        "a unit's rate",
        "a cost under a markup",
    ],
)
def test_following_the_link_of_an_unpriced_request_clears_the_blocker(office, tab, lack):
    case = LACKS[lack]
    case.arrange(office)
    tab.goto(PAGE)
    expect(tab.locator("main")).to_contain_text(case.problem)
    is_rate = case.code == "no_exchange_rate"
    tab.get_by_role("link", name="Add the exchange rate" if is_rate else "Add the price").click()
    form = tab.locator("form.entry:visible", has=tab.locator("[name=rate]" if is_rate else "[name=units]"))
    for name, value in case.supply.items():
        form.locator(f"[name={name}]").fill("pages=2" if name == "units" else value)
    press(tab, form.get_by_role("button").last.inner_text())
    press(tab, "Price them")
    expect(tab.locator("main")).to_contain_text(f"Corrected 1 request: revenue changes by ${case.amount}.00")
    expect(tab.locator("main")).not_to_contain_text("What blocks the close")


def test_records_set_aside_and_work_that_is_not_charged_are_dealt_with_on_the_page(office, tab):
    work = Deferred("openai-batch", "batch_1", "/v1/batches/batch_1", "/v1/chat/completions")
    settled_records.enter(office.ledger, [open_record(AT_MS, outcome="completed", deferred=work)], [])
    lines = [segments.encode(open_record(AT_MS, "req_good", outcome="completed")), b"unreadable"]
    with office.ledger.db.write() as connection:
        for at, line in enumerate(lines):
            connection.execute(
                set_aside.insert(), {"id": f"r{at}", "set_aside_at_ms": at, "reason": "x", "record": line}
            )
    tab.goto(PAGE)
    expect(tab.locator("main")).not_to_contain_text("`metering")
    press(tab, "Retry")
    press(tab, "Retry")
    expect(tab.locator("main")).to_contain_text("Record r1 is still rejected")
    press(tab, "Ask now")
    for button, consequence in ("Drop it", "never charged"), ("Give it up", "will not be charged"):
        tab.get_by_role("button", name=button).click()
        expect(tab.locator("#confirmation")).to_contain_text(consequence)
        tab.get_by_role("button", name=button).click()
    expect(tab.locator("main")).to_contain_text("Gave up batch_1.")
    expect(tab.locator("main")).not_to_contain_text("What blocks the close")
    assert [entry.request_id for entry in office.entries()] == ["req_good", "req_open"]


def test_a_booking_that_a_rerate_has_overtaken_is_shown_and_can_be_taken_back(office, api, tab):
    office.use(f"{MONTH}-10", 1_000_000, model="new", upstream="host")
    bill = {"name": "bill.csv", "text": f"date,model,input_tokens,output_tokens,cost\n{MONTH}-10,new,1000000,0,10\n"}
    api.made("/reconciliations/book", files=[bill], upstream="host", period=MONTH, causes=["unpriced"])
    office.price("new", input="10", output="10")
    tab.goto(PAGE)
    press(tab, "Price them")
    expect(tab.locator("main")).to_contain_text("A cost of 10.00 USD counts twice.")
    tab.get_by_role("link", name="Take it back").click()
    press(tab, "Take back")
    tab.goto(PAGE)
    expect(tab.locator("main")).not_to_contain_text("counts twice")
    assert api.get(f"/periods/{MONTH}").json()["totals"]["cost"] == "10.000000000"


def test_the_months_page_does_no_more_work_for_500_customers_than_for_50(ledger, admin):
    def queries():
        admin.page(PAGE)
        ran.clear()
        assert len(admin.page(PAGE).content) < 200_000
        return len(ran)

    ran = []
    sa.event.listen(ledger.db.engine, "before_cursor_execute", lambda *_: ran.append(1))
    add_customers(ledger, range(50))
    few = queries()
    add_customers(ledger, range(50, 500))
    assert 0 < queries() < few + 50
    found = admin.words(f"{PAGE}?drafts_search=c0499")
    assert "Firm c0499" in found and "Firm c0001" not in found
