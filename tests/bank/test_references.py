"""Finding invoices' numbers in a reference."""

import pytest

from metering.bank.references import Finder

OWNERS = {
    **dict.fromkeys(["INV-000001", "INV-000012", "INV-000013", "INV-100000", "INV-1000001", "EU-INV-000012"], "acme"),
    "INV-000014": "globex",
}
FINDER = Finder(OWNERS, ["INV-", "EU-INV-"])


@pytest.mark.parametrize(
    "cells",
    [
        ["INV-000012"],
        ["inv 000012"],
        ["Thanks!inv000012."],
        ["SVWZ+RechnungINV-000012vom 01.11.2025"],
        ["I NV-0000 12 30.11.2025"],
        ["INV-\n000012"],
        ["INV–000012 2025"],
        ["Inv. No. 000012"],
        ["Rechnung INV-000", "012 danke"],
        ["ＩＮＶ－００００１２"],
        ["INV-000012", "inv-000012"],
        ["INV-000012 / 000014"],
    ],
)
def test_a_number_is_found_however_it_was_typed_and_wrapped(cells):
    assert FINDER.find(cells).certain == ["INV-000012"]


@pytest.mark.parametrize(
    "text", ["INV-0000123", "INV-00001", "INV-00001 2.12.2025", "INV-12", "PINV-000012", "Order 000012", "INV-100000 1"]
)
def test_what_only_resembles_a_number_is_none(text):
    assert FINDER.find([text]).certain == []


@pytest.mark.parametrize("number", ["INV-100000", "INV-1000001", "EU-INV-000012"])
def test_a_number_within_another_is_not_taken_for_it(number):
    assert FINDER.find([f"for {number}, thanks"]).certain == [number]


@pytest.mark.parametrize("text", ["INV-000013INV-000001", "inv 000013, 000001", "INV-000013 und 000001"])
def test_several_numbers_keep_their_order(text):
    assert FINDER.find([text]).certain == ["INV-000013", "INV-000001"]


def test_a_number_that_was_never_issued_is_named():
    assert FINDER.find(["INV-000012 INV-000099"]).unknown == ["INV-000099"]


def test_series_that_differ_by_a_hyphen_need_the_exact_spelling():
    finder = Finder({"A-000001": "acme", "A000001": "globex"}, ["A-", "A"])
    assert [finder.find([text]).certain for text in ("A-000001", "A000001", "a 000001")] == [
        ["A-000001"],
        ["A000001"],
        [],
    ]


def test_with_no_prefix_a_number_needs_a_word_for_invoice():
    finder = Finder({"000012": "acme"}, [""])
    for text in ("Invoice 000012", "Rechnungsnr. 000012", "facture n° 0000 12", "INV#000012"):
        assert finder.find([text]).certain == ["000012"], text
    for text in ("000012", "Order 000012", "Customer no. 000012", "Invoice 1000012", "DE89 000012 77", "Re: 000012"):
        assert finder.find([text]).certain == [], text
    assert finder.find(["000012"]).possible == ["000012"]
