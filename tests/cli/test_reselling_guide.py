"""The commands and files of docs/reselling.md, taken from the page and run on an empty ledger."""

import csv
import re
import shlex
from pathlib import Path

from tests.support.databases import sqlite_only
from tests.support.mail_server import EMAIL, URL_ENV, mail_server

GUIDE = (Path(__file__).parents[2] / "docs" / "reselling.md").read_text()


@sqlite_only
def test_the_guide_leads_from_a_plan_to_a_paid_invoice(new_ledger, cli_for, clock, tmp_path, monkeypatch):
    clock("2026-12-02T09:00:00Z")
    monkeypatch.chdir(tmp_path)
    for name, text in re.findall(r"`(\w+\.csv)`:\n\n```csv\n(.*?)```", GUIDE, re.DOTALL):
        Path(name).write_text(text)
    cli = cli_for(new_ledger(email=EMAIL))
    with mail_server() as server:
        monkeypatch.setenv(URL_ENV, server.url)
        for line in "".join(re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)).splitlines():
            cli(*shlex.split(line)[1:])

    invoice = cli.json("invoices", "show", "INV-000001")
    printed = [line["amount"] for line in invoice["lines"]]
    printed += [invoice["subtotal"], f"-{invoice['credit_applied']}", invoice["tax"], invoice["total"]]
    assert sorted(printed) == sorted(re.findall(r"\| (-?\d+\.\d\d) \|$", GUIDE, re.MULTILINE))
    assert [sorted(each.files) for each in server.received] == [["INV-000001.pdf", "INV-000001.xml"]]
    assert [each["status"] for each in cli.json("receivables", "list")] == ["paid", "paid"]
    assert cli.json("credits", "balance", "acme")["available"] == "12050.000000000"
    with Path("journal.csv").open(newline="") as file:
        assert [row["debit"] for row in csv.DictReader(file) if row["account"] == "receivable"] == ["148.16"]
