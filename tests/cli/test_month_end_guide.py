"""The commands of docs/month-end.md, taken from the page and run on the demo's data."""

import re
import shlex
from pathlib import Path

from metering.accounts.customers import CustomerChange, update_customer
from metering.demo.history import seed
from tests.support.billing import SELLER, Office
from tests.support.changes import write
from tests.support.databases import sqlite_only
from tests.support.fake_stripe import KEY, FakeStripe
from tests.support.sockets import serving

pytestmark = sqlite_only

GUIDE = Path(__file__).parents[2] / "docs" / "month-end.md"
UPSTREAMS = [
    {"name": name, "base_url": "http://127.0.0.1:9/v1", "provider": provider}
    for name, provider in (("openai", "openai"), ("anthropic", "anthropic"), ("in-house", None))
]


def commands():
    blocks = re.findall(r"```sh\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    return [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]


def test_the_guide_runs_from_top_to_bottom_on_the_demos_data(new_ledger, cli_for, clock, tmp_path, monkeypatch):
    clock("2026-12-02T09:00:00Z")
    ledger = new_ledger(seller=SELLER, upstreams=UPSTREAMS)
    (tmp_path / "openai-2026-11.csv").write_bytes(seed(ledger).provider_bill)
    for customer_id in ("default", "placeholder-law"):
        write(ledger.db, update_customer, customer_id, CustomerChange(email="ap@example.com"))
    monkeypatch.chdir(tmp_path)
    cli, said = cli_for(ledger), {}
    with serving(FakeStripe()) as url:
        monkeypatch.setenv("STRIPE_API_KEY", KEY)
        monkeypatch.setenv("STRIPE_API_BASE", url)
        for program, *words in commands():
            assert program == "metering"
            if words[-1] == "ID":
                words[-1] = re.search(r"^ *([0-9]+) ", said["invoices line"], re.MULTILINE)[1]
            said[" ".join(words[:2])] = cli(*words).out

    assert "Blocks the close: Requests are unpriced" in said["periods show"]
    assert "Issued now: 5." in said["invoices issue"]
    assert "No differences" in said["verify"]
    assert said["stripe push"].count(" sent ") == 5
    assert "INV-000008 for Example Corp, 2026-11" in said["invoices show"]
    assert len({text.split()[-1] for name, text in said.items() if re.match("export [^j]", name)}) == 1
    assert sorted(path.stem for path in tmp_path.glob("invoices/*.pdf")) == [
        "CN-000002",
        *(f"INV-{number:06}" for number in range(6, 11)),
    ]


def test_an_id_from_the_list_of_entries_shows_its_request_or_its_adjustment(ledger, cli):
    office = Office(ledger)
    office.spend("2025-11-10", "1.25")
    office.adjust("2025-11-11", "3", "Support plan")
    assert cli.json("entries", "show", "1") == cli.json("entries", "show", "req_1")
    assert cli("entries", "show", "2").out.endswith(
        "adjustment of 3.000000000 USD, at a cost of 0.000000000: Support plan\n"
    )
    assert 'no entry for "3"' in cli("entries", "show", "3", code=1).err
