import pytest

from tests.support.databases import sqlite_only
from tests.support.entries import book

pytestmark = sqlite_only


@pytest.fixture(autouse=True)
def _usage(ledger):
    book(
        ledger,
        {"model": "large", "amount": "8", "tags": {"team": "a"}, "end_user": "ann"},
        {"model": "[red]\x1b[2J", "amount": "2", "at": "2026-03-10T20:00:00Z"},
        {"model": "new", "amount": None, "cost": None},
    )


def test_usage_is_a_table_with_bars_in_proportion(cli):
    out = cli("usage", "--group-by", "model", "--bucket", "day", "--tz", "Asia/Tokyo").out
    large, new, odd, total, note, _ = out.splitlines()[2:]
    assert large.split() == ["2026-03-10", "large", "1", "0", "0", "0.7500", "8.0000", "█" * 20]
    assert odd.split() == ["2026-03-11", r"[red]\x1b[2J", "1", "0", "0", "0.7500", "2.0000", "█" * 5]
    assert ("█" in new, total.split()[-1], "no price" in note) == (False, "10.0000", True)


def test_a_small_amount_beside_large_ones_is_not_shown_as_free(cli, ledger):
    book(ledger, {"model": "tiny", "amount": "0.00001"})
    assert cli("usage", "--group-by", "model").out.split("tiny")[1].split()[4] == "<0.0001"


def test_the_command_line_gives_what_the_api_gives(cli, api, tmp_path):
    assert cli.json("usage", "--by", "tag:team") == api.get("/usage?group_by=tag:team").json()
    assert cli("usage", "--bucket", "month", "--csv").out == api.get("/usage?bucket=month&format=csv").text
    assert cli.json("entries", "list", "--tag", "team:a") == api.get("/entries?tag=team:a").json()["data"]
    assert cli("export", "entries.csv", "--period", "2026-03").out == api.get("/exports/entries.csv").text
    cli("export", "entries.parquet", "--output", tmp_path / "e.parquet")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [api.get("/exports/entries.parquet").content]


def test_a_list_says_how_to_go_on(cli):
    assert "--cursor 2" in cli("entries", "list", "--limit", "2", "--order", "desc").out
    assert [entry["id"] for entry in cli.json("entries", "list", "--order", "desc", "--cursor", "2")] == [1]


def test_an_adjustment_is_safe_to_repeat(cli):
    command = ("adjustments", "create", "--id", "g1", "--customer", "default", "--amount", "-4", "--reason", "Outage")
    assert cli.json(*command) == cli.json(*command)
    assert cli.json("usage")["total"]["amount"] == "6.000000000"


def test_an_end_user_is_forgotten(cli):
    assert cli.json("end-users", "forget", "ann") == {"forgotten": True}
    assert "ann" not in cli("export", "entries.jsonl").out


def test_units_are_in_the_table_the_json_and_the_csv(cli, ledger):
    book(ledger, *({"model": "gpu", "region": "eu", "units": {"gpu_seconds": used}} for used in ("1200", "0.5")))
    assert "1,200.5 gpu_seconds" in cli("usage", "--region", "eu").out
    answer = cli.json("usage", "--by", "region")
    assert [(row["region"], row["units"]) for row in answer["data"]] == [(None, {}), ("eu", {"gpu_seconds": "1200.5"})]
    assert answer["total"]["units"] == {"gpu_seconds": "1200.5"}
    ends = [line.split(",")[12:14] for line in cli("usage", "--by", "region", "--csv").out.splitlines()]
    assert ends == [["currency", "units.gpu_seconds"], ["USD", "0"], ["USD", "1200.5"]]
