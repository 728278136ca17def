import csv
import io
import json
from decimal import Decimal

import pytest
from pypdf import PdfReader

from metering.billing.closing import close_period
from metering.billing.disputes import entries_of_line
from metering.billing.issuing import issue_invoices
from metering.core.errors import NotFound
from metering.ledger.rerate import rerate
from tests.support.billing import Office, figures, rows
from tests.support.databases import sqlite_only


def behind(office, invoice):
    """The ids of the entries behind each line."""
    with office.ledger.db.read() as connection:
        conditions = [entries_of_line(connection, line.id) for line in invoice.lines]
    return [[entry.id for entry in office.entries(condition)] for condition in conditions]


def test_usage_has_a_line_for_each_model_unit_and_rate(office):
    office.price("m", "2025-11-15", input="3", output="10", cache_read="0.2", output_audio="80", web_search="0.01")
    office.use("2025-11-01", 1_000_000, 100_000)
    office.use("2025-11-20", 2_000_000, 600_000, details={"output_audio_tokens": 500_000, "web_searches": 2})
    office.use("2025-11-21", cache_read_tokens=5_000_000)
    invoice = office.invoice("2025-11")
    assert rows(invoice) == [
        ("m, input tokens", 1_000_000, "2", "2.00"),
        ("m, input tokens", 2_000_000, "3", "6.00"),
        ("m, cache read tokens", 5_000_000, "0.2", "1.00"),
        ("m, output tokens", 200_000, "10", "2.00"),
        ("m, audio output tokens", 500_000, "80", "40.00"),
        ("m, web searches", 2, "0.01", "0.02"),
    ]
    assert figures(invoice) == ("51.02", "0.00", "0.00", "51.02")
    assert behind(office, invoice) == [[1], [2], [3], [1, 2], [2], [2]]


@sqlite_only
def test_ten_thousand_tiny_calls_are_rounded_once_and_the_lines_add_up(office, api):
    for model, times in (("a", 3_334), ("b", 3_333), ("c", 3_333)):
        office.price(model, input="2", output="10")
        office.use("2025-11-10", 7, model=model, times=times)
    invoice = office.invoice("2025-11")
    assert invoice.exact_nanos == 140_000_000
    assert [amount for *_, amount in rows(invoice)] == ["0.05", "0.05", "0.05", "-0.01"]
    assert (invoice.lines[-1].kind, figures(invoice)[0]) == ("rounding", "0.14")
    as_csv, as_json = (api.get(f"/exports/entries.{kind}?period=2025-11").iter_lines() for kind in ("csv", "jsonl"))
    for exported in (csv.DictReader(as_csv), map(json.loads, as_json)):
        assert sum(Decimal(entry["amount"]) for entry in exported) == Decimal("0.14")


@pytest.mark.parametrize(
    ("currency", "expected"),
    [("JPY", ("1235", "1000", "24", "259")), ("KWD", ("1234.568", "1000.750", "23.382", "257.200"))],
)
def test_currencies_with_no_and_three_decimals(new_ledger, currency, expected):
    office = Office(new_ledger(currency=currency), tax_percent="10")
    office.credit("2025-11-01", "1000.75")
    office.spend("2025-11-10", "1234.5675")
    assert figures(office.invoice("2025-11")) == expected
    assert office.differences() == []


def test_a_total_beyond_64_bits_of_billionths_is_exact(new_ledger):
    office = Office(new_ledger(currency="IDR"))
    office.price("m", input="90000000", output="0")
    office.use("2025-11-10", 100_000_000, times=3)
    assert figures(office.invoice("2025-11"))[0] == "27000000000.00"


def test_late_usage_and_corrections_have_lines_that_name_their_month(office):
    office.use("2025-09-10", 1_000_000, 100_000)
    office.invoice("2025-09")
    close_period(office.ledger, "2025-10")
    office.price("m", input="3", output="10")
    rerate(office.ledger)
    for day in ("2025-09-30T23:59:59.999", "2025-10-01", "2025-11-01"):
        office.use(day, 2_000_000)
    invoice = office.invoice("2025-11")
    assert rows(invoice) == [
        ("m, input tokens", 2_000_000, "3", "6.00"),
        ("Correction to 2025-09: m, input tokens", -1_000_000, "2", "-2.00"),
        ("Correction to 2025-09: m, input tokens", 1_000_000, "3", "3.00"),
        ("Late usage for 2025-09: m, input tokens", 2_000_000, "3", "6.00"),
        ("Late usage for 2025-10: m, input tokens", 2_000_000, "3", "6.00"),
    ]
    assert behind(office, invoice) == [[6], [2], [3], [4], [5]]


def test_a_mistake_corrected_within_the_month_leaves_no_line(office):
    office.use("2025-11-10", 1_000_000)
    office.price("m", input="3", output="10")
    rerate(office.ledger)
    assert rows(office.invoice("2025-11")) == [("m, input tokens", 1_000_000, "3", "3.00")]


def test_unpriced_and_free_requests_are_visible_and_distinct(office):
    office.price("gift", input="0", output="0")
    office.use("2025-10-10", 1_000, model="new", times=2)
    office.use("2025-10-10", 1_000, model="gift")
    office.use("2025-10-10", status=500, usage_source="none", outcome="upstream_error", times=3)
    invoice = office.invoice("2025-10", force=True)
    assert rows(invoice) == [
        ("gift, input tokens", 1_000, "0", "0.00"),
        ("new, unpriced requests", 2, None, "0.00"),
        ("Requests with nothing to charge", 3, None, "0.00"),
    ]
    assert (invoice.unpriced_requests, behind(office, invoice)) == (2, [[3], [1, 2], [4, 5, 6]])

    office.price("new", input="500", output="0")
    rerate(office.ledger)
    later = office.invoice("2025-11")
    assert rows(later) == [
        ("Correction to 2025-10: new, input tokens", 2_000, "500", "1.00"),
        ("Correction to 2025-10: new, unpriced requests", -2, None, "0.00"),
    ]
    assert later.unpriced_requests == 0


def test_a_reported_cost_is_billed_by_the_request_with_no_unit_price(office):
    office.price("*", side="sell", markup_percent="50")
    office.use("2025-11-10", 10, model="routed", reported_cost="0.4", times=5)
    assert rows(office.invoice("2025-11")) == [("routed, requests, each at its own price", 5, None, "3.00")]


def test_an_adjustment_has_its_own_line_unless_it_is_of_cost_alone(office):
    office.customer("other")
    office.adjust("2025-11-05", "50", "Support plan", category="fee")
    for customer_id in ("acme", "other"):
        office.adjust("2025-11-06", "0", "The provider billed more", customer_id, cost_nanos=7)
    invoice = office.invoice("2025-11")
    assert (rows(invoice), behind(office, invoice)) == ([("Fee: Support plan", 1, None, "50.00")], [[1]])


def test_the_invoice_says_how_much_was_estimated(office):
    for source, amount in (("provider", "1"), ("counted", "2"), ("mixed", "4")):
        office.spend("2025-11-10", amount, usage_source=source)
    assert office.invoice("2025-11").estimated_nanos == 6_000_000_000


def test_the_month_ends_where_the_time_zone_says(new_ledger):
    office = Office(new_ledger(timezone="Asia/Kolkata"))
    office.spend("2025-11-30T18:29:59.999Z", "1")
    office.spend("2025-11-30T18:30:00Z", "2")
    invoice = office.invoice("2025-11")
    assert (figures(invoice)[0], behind(office, invoice)) == ("1.00", [[1]])


@sqlite_only
@pytest.mark.parametrize("line_id", ["INV-000001.9", "INV-000001", "draft.1", "INV-000002.1"])
def test_a_line_that_is_absent_or_another_customers_is_not_found(office, line_id):
    office.customer("other")
    office.spend("2025-11-10", "1")
    office.spend("2025-11-10", "1", customer_id="other")
    close_period(office.ledger, "2025-11")
    issue_invoices(office.ledger, "2025-11")
    with office.ledger.db.read() as connection, pytest.raises(NotFound, match=r"has (a|no) line"):
        entries_of_line(connection, line_id, "acme")


def test_a_named_unit_has_a_line_with_a_decimal_quantity(office, api):
    office.price("gpu", units={"gpu_seconds": "0.004", "images": "0"})
    office.use("2025-11-01", model="gpu", units={"gpu_seconds": "1212.5", "gb_hours": "0.000000001"})
    office.use("2025-11-02", model="gpu", units={"images": "2"})
    office.use("2025-11-03", model="gpu", units={"gb_hours": "0.000000002"})
    invoice = office.invoice("2025-11", force=True)
    assert rows(invoice) == [
        ("gpu, unpriced requests", 1, None, "0.00"),
        ("gpu, gb_hours, unpriced", "0.000000003", None, "0.00"),
        ("gpu, gpu_seconds", "1212.5", "0.004", "4.85"),
        ("gpu, images", "2", "0", "0.00"),
    ]
    assert (behind(office, invoice), invoice.unpriced_requests) == ([[3], [1, 3], [1], [2]], 1)
    pdf = PdfReader(io.BytesIO(api.get(f"/invoices/{invoice.number}/pdf").content)).pages[0].extract_text()
    assert {"1,212.5", "0.000000003"} <= set(pdf.split())


def test_a_rate_that_comes_after_the_close_corrects_the_units(office):
    office.use("2025-10-01", 500_000, units={"images": "2.5"})
    assert rows(office.invoice("2025-10"))[1] == ("m, images, unpriced", "2.5", None, "0.00")
    office.price("m", "2025-01-01", input="2", output="10", units={"images": "0.04"})
    rerate(office.ledger)
    office.use("2025-10-02", units={"images": "1"})
    assert rows(office.invoice("2025-11")) == [
        ("Correction to 2025-10: m, images", "2.5", "0.04", "0.10"),
        ("Correction to 2025-10: m, images, unpriced", "-2.5", None, "0.00"),
        ("Late usage for 2025-10: m, images", "1", "0.04", "0.04"),
    ]


def test_further_entries_pay_no_request_fee_and_are_shown_if_unpriced_or_waived(office):
    office.price("fee", input="2", output="10", request="0.5")
    office.use("2025-11-01", 500_000, model="fee")
    for fields in ({"model": "fee"}, {"model": "new"}, {"model": "fee", "flags": "waived"}):
        office.use("2025-11-01", 500_000, parent_request_id="req_1", **fields)
    office.use("2025-11-01", status=429, usage_source="none")
    invoice = office.invoice("2025-11", force=True)
    assert rows(invoice) == [
        ("fee, input tokens", 1_000_000, "2", "2.00"),
        ("fee, request fees", 1, "0.5", "0.50"),
        ("new, unpriced requests", 1, None, "0.00"),
        ("fee, requests that the provider waived", 1, None, "0.00"),
        ("Requests with nothing to charge", 1, None, "0.00"),
    ]
    assert behind(office, invoice) == [[1, 2], [1], [3], [4], [5]]
