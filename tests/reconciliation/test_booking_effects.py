import pytest

from tests.reconciliation.test_comparison import HEADER, amounts, compare
from tests.reconciliation.test_overtaken import BILL, cost, plant, price_and_rerate
from tests.support.databases import sqlite_only

pytestmark = sqlite_only


def body(text):
    return {"files": [{"name": "bill.csv", "text": text}]}


def test_the_api_books_unpriced_requests_only_if_asked_and_then_warns(office, api):
    plant(office)
    preview = api.post("/reconciliations/book?preview=true", json=body(BILL)).json()
    assert preview["effects"] == [
        "Another rate, upstream u: a cost of +2.50 USD is booked in 2025-11.",
        "In all, cost changes by +2.50 USD and margin by -2.50 USD. No customer's bill changes.",
    ]
    assert "10.00 USD is not booked unless" in api.made("/reconciliations/book", **body(BILL))["warnings"][0]
    assert cost(office) == 52.5
    assert "would count twice" in api.made("/reconciliations/book", **body(BILL), causes=["unpriced"])["warnings"][0]
    price_and_rerate(office)
    assert api.made("/reconciliations/take-back", period="2025-11")["cost_change"] == "-10.000000000"
    assert (cost(office), api.post("/reconciliations/take-back", json={"period": "soon"}).status_code) == (62.5, 400)


def test_the_command_books_then_a_rerate_brings_the_cost_to_the_bill(office, cli, tmp_path):
    plant(office)
    (path := tmp_path / "bill.csv").write_text(BILL)
    assert "Unpriced models: 10.00 USD is not booked" in cli("reconcile", path, "--book").err
    price_and_rerate(office)
    assert cost(office) == 62.5
    assert "No booking of 2025-11 counts twice." in cli("reconcile", "--take-back", "--period", "2025-11").out
    assert "goes with --period alone" in cli("reconcile", path, "--take-back", code=1).err


def test_an_absurd_cost_is_warned_of_and_taking_it_back_is_not(office, cli, tmp_path):
    plant(office)
    (path := tmp_path / "bill.csv").write_text(BILL.replace("52.50", "5250"))
    for more in (["--preview"], []):
        warnings = cli("reconcile", path, "--book", "--cause", "rate", *more).err
        assert "makes the cost of upstream u 5,250.00 USD, where its requests in the ledger come to 50.00" in warnings
        assert cost(office) == (50 if more else 5250)
    path.write_text(BILL)
    assert (cli("reconcile", path, "--book", "--cause", "rate").err, cost(office)) == ("", 52.5)


@pytest.mark.parametrize("model", ["m", ""])
def test_openais_cost_with_no_line_items_leaves_its_gap_unexplained(ledger, office, model):
    office.use("2025-11-13", 1_000_000, upstream="openai")
    usage = f"start_time,model,num_model_requests,input_tokens\n1762992000,{model},1,1000000"
    result = compare(ledger, usage, "start_time,amount_value,line_item\n1762992000,2.75,")
    assert amounts(result.total.parts) == {"unexplained": "0.75"}
    assert "grouped by line item" in result.notes[1] and "left unexplained" in result.notes[2]


def test_skipped_rows_and_other_columns_of_money_are_named(ledger, office):
    office.spend("2025-11-13", "2")
    text = f"November\n{HEADER.strip()},Tax amount\n2025-11-13,m,1000000,0,2,0.38\nTotal,,,,2,0.38"
    assert compare(ledger, text).notes[:3] == (
        '0.csv, row 1 ("November") is above the header, and is skipped.',
        '0.csv, row 4 ("Total") is a total, and is skipped.',
        '0.csv: the column "tax_amount" seems to hold money, in 1 row, and is not compared. '
        "Check whether the cost includes it.",
    )
