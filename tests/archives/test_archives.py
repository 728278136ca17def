import contextlib
import hashlib
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa

from metering.archives import files
from metering.core.times import parse_time
from metering.ledger import settled_records
from metering.ledger.archive_tables import archives
from metering.ledger.rollups.tables import model_days
from metering.ledger.tables import entries, set_aside
from metering.operations.archives import Destination, Source, archive_period, restore_period
from metering.operations.runner import Actor
from metering.verify.run import verify
from tests.support.archives import END_USER, EVENTS, MONTH, event, seed_history
from tests.support.changes import ACTOR
from tests.support.databases import sqlite_only
from tests.support.month_end import open_record

FILE = f"entries-{MONTH}.parquet"


@pytest.fixture(autouse=True)
def _within_one_day(clock):
    clock("2026-11-18T12:00:00Z")


@pytest.fixture
def history(api):
    return seed_history(api)


def stored(ledger):
    with ledger.db.read() as connection:
        return connection.execute(sa.select(*files.STORED_COLUMNS).order_by(entries.c.id)).all()


def answers(api, paths):
    return {path: api.get(path).text for path in paths}


def left_to_credit(api):
    """As the refusal of a credit note that is too large says."""
    too_large = {"amount": str(9 * 10**15), "reason": "x"}
    error = api.post("/invoices/INV-000001/credit-notes?preview=true", json=too_large).json()["error"]
    assert error["code"] == "credit_too_large", error
    return error["message"]


def unchanged_by_an_archive(history):
    groups = ("", "customer_id,key_id,model", "tag:team,end_user", "upstream,outcome,kind")
    number = history.invoice["number"]
    return [
        *(f"/usage?group_by={group}&bucket={bucket}" for group in groups for bucket in ("day", "week", "month")),
        *(f"/usage?period={MONTH}&{more}" for more in ("bucket=hour&group_by=key_id", "bucket=day&tz=Asia/Tokyo")),
        *("/usage", "/invoices", f"/invoices/{number}", "/receivables", "/budgets", "/periods"),
        *(f"/customers/acme/{part}" for part in ("balance", "credits", "roll-forward")),
        *(f"/exports/{name}.csv?period={MONTH}" for name in ("journal", "xero", "quickbooks")),
        "/entries?from=2025-03-01",
    ]


@pytest.mark.parametrize("timezone", ["UTC", "Asia/Kolkata"])
def test_totals_stay_and_a_restore_brings_back_every_column(new_ledger, api_for, cli_for, tmp_path, timezone):
    ledger = new_ledger(timezone=timezone)
    api, cli = api_for(ledger), cli_for(ledger)
    paths = [path for path in unchanged_by_an_archive(seed_history(api)) if timezone == "UTC" or "period=" not in path]
    before, rows = answers(api, paths), stored(ledger)
    left = left_to_credit(api)
    for month, counts in ("2025-02", (7, 1)), (MONTH, (14, 9)):
        made = cli.json("periods", "archive", month, "--to", tmp_path / "new")
        assert (made["entries"], made["removed"]) == counts
        assert answers(api, paths) == before and verify(ledger).examples == []
    assert left_to_credit(api) == left
    assert len(stored(ledger)) == len(rows) - 10
    assert [each["status"] for each in cli.json("periods", "archives")] == ["archived"] * 2

    table = pq.read_table(path := tmp_path / "new" / FILE)
    assert (table.num_rows, table.column_names) == (14, entries.c.keys())
    assert max(filter(None, table["amount_nanos"].to_pylist())) == 5 * 10**19 and END_USER not in str(table.to_pylist())
    assert made["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest() and path.stat().st_mode & 0o77 == 0

    shutil.move(tmp_path / "new", tmp_path / "moved")
    assert "There is no file" in cli("periods", "restore", MONTH, code=1).err
    for month in (MONTH, "2025-02"):
        cli("periods", "restore", month, "--from", tmp_path / "moved")
        assert verify(ledger).examples == []
    assert stored(ledger) == rows and answers(api, paths) == before
    assert api.made("/events", events=EVENTS) == {"accepted": 0, "duplicates": 7}
    assert cli.json("periods", "archive", MONTH, "--to", tmp_path / "moved")["sha256"] == made["sha256"]


def test_nothing_of_an_archived_month_is_charged_twice(api, cli, history, tmp_path):
    cli("periods", "archive", MONTH, "--to", tmp_path)
    rows = stored(api.ledger)
    assert api.made("/events", events=EVENTS) == {"accepted": 0, "duplicates": 7}
    for changed in ({"output_tokens": 1}, {"end_user": "another"}, {"started_at": "2025-03-02T00:00:00Z"}):
        assert api.post("/events", json={"events": [EVENTS[0] | changed]}).status_code == 409
    copy = event("evt:key_app:plain", f"{MONTH}-02")
    assert api.post("/events", json={"events": [copy]}).json()["error"]["code"] == "archived"
    adjustment = {"id": "fee", "customer_id": "acme", "amount": "5", "reason": "Set-up", "booked_at": f"{MONTH}-20"}
    assert api.post("/adjustments", json=adjustment).status_code == 200

    settled_records.enter(api.ledger, [open_record(parse_time(f"{MONTH}-15", ""), "req_1", outcome="completed")], [])
    with api.ledger.db.read() as connection:
        (aside,) = connection.execute(set_aside.select())
    assert "are archived" in aside.reason and stored(api.ledger) == rows
    cli("periods", "restore", MONTH)
    assert cli.json("set-aside", "retry", aside.id)["entries"] == []


@sqlite_only
def test_late_usage_is_still_entered_and_rerated(api, cli, history, tmp_path):
    cli("periods", "archive", MONTH, "--to", tmp_path)
    assert api.made("/events", events=[event("new", f"{MONTH}-09")])["accepted"] == 1
    api.made("/prices", model="m", input="7", output="1", effective_from="2024-01-01")
    result = api.made("/rerate", model="m")
    # February's request, and the two that were entered late.
    assert result["entries"] == 3 and "2025-01 are archived" in result["warnings"][-1]
    assert api.post("/rerate", json={"period": MONTH}).json()["error"]["code"] == "archived"
    assert verify(api.ledger).examples == []
    cli("periods", "restore", MONTH)
    assert api.made("/rerate", model="m")["entries"] == 5 and verify(api.ledger).examples == []


@pytest.mark.parametrize("scope", [{}, {"tag": "team:search"}, {"end_user": END_USER}, {"end_user": "*"}])
@sqlite_only
def test_a_new_budget_counts_what_is_archived(api, cli, history, tmp_path, scope):
    new = {"customer_id": "acme", "limit": "1", "period": "total", **scope}
    spent = api.made("/budgets", **new)["spent"]
    cli("periods", "archive", MONTH, "--to", tmp_path)
    assert api.made("/budgets", **new)["spent"] == spent != "0.000000000" and verify(api.ledger).examples == []


@sqlite_only
def test_whatever_needs_the_entries_says_that_they_are_archived(api, cli, history, tmp_path):
    lines = {line["kind"]: line["id"] for line in history.invoice["lines"]}
    cli("periods", "archive", MONTH, "--to", tmp_path)
    for path in (
        *(f"/entries?period={MONTH}", "/entries?after=0", "/entries?to=2025-03-01"),
        *(f"/exports/entries.{kind}" for kind in ("csv", "jsonl", "parquet")),
        *(f"/exports/focus.csv?period={MONTH}", f"/invoice-lines/{lines['usage']}/entries"),
        *("/usage?group_by=region", "/usage?group_by=model,end_user", f"/usage?from={MONTH}-02T10:30:00Z"),
    ):
        answer = api.get(path)
        assert (answer.status_code, answer.json()["error"]["code"]) == (409, "archived"), path
        assert f"periods restore {MONTH}" in answer.text
    for path in ("/entries", "/entries/1", "/entries?request_id=req_1", "/usage?request_id=req_1", "/usage?search=req"):
        assert f"{MONTH} are archived" in api.get(path).text
    assert f"{MONTH} are archived" in api.get("/usage?request_id=req_1&format=csv").headers["X-Metering-Warning"]
    assert f"{MONTH} are archived" in cli("usage", "--request", "req_1").err
    assert f"{MONTH} are archived, and were checked only by their totals" in cli("verify").out
    assert len(api.get(f"/invoice-lines/{lines['adjustment']}/entries").json()["data"]) == 1
    bill = {"name": "bill.csv", "text": f"date,model,cost\n{MONTH}-15,m,4"}
    assert "archived" in api.post("/reconciliations", json={"files": [bill], "upstream": "u"}).text
    for command in ("entries list", "entries show req_1", f"export entries.csv --period {MONTH}"):
        ran = cli(*command.split(), code=None)
        assert f"{MONTH} are archived" in ran.err and (ran.code or "list" in command), command


@sqlite_only
def test_a_damaged_or_foreign_file_is_refused_by_name(api, cli, history, new_ledger, api_for, cli_for, tmp_path):
    other = new_ledger()
    seed_history(api_for(other))
    cli_for(other)("periods", "archive", MONTH, "--to", theirs := tmp_path / "theirs")
    rows, foreign = stored(api.ledger), (theirs / FILE).read_bytes()
    assert "another ledger" in cli("periods", "archive", MONTH, "--to", theirs, code=1).err
    assert (theirs / FILE).read_bytes() == foreign and stored(api.ledger) == rows

    for month in (MONTH, "2025-02"):
        cli("periods", "archive", month, "--to", tmp_path)
    path, rows = tmp_path / FILE, stored(api.ledger)
    whole, table = path.read_bytes(), pq.read_table(path)

    def rewritten(table):
        pq.write_table(table, sink := pa.BufferOutputStream())
        return sink.getvalue().to_pybytes()

    for content, cause in (
        (foreign, "is an archive of another ledger"),
        (Path(tmp_path, "entries-2025-02.parquet").read_bytes(), "is the archive of 2025-02"),
        (rewritten(table.replace_schema_metadata()), "is a Parquet file, but no archive"),
        (rewritten(table.slice(1)), "is damaged: its SHA-256"),
        (whole[:100] + bytes([whole[100] ^ 1]) + whole[101:], "is damaged"),
        (whole[:-9], "is damaged"),
        (b"", "is damaged"),
    ):
        path.write_bytes(content)
        assert f"{path} {cause}" in cli("periods", "restore", MONTH, code=1).err
        assert stored(api.ledger) == rows
    path.write_bytes(whole)
    cli("periods", "restore", MONTH)
    rows = stored(api.ledger)
    path.write_bytes(rewritten(table.set_column(11, "model", pa.array(["other"] * len(table)))))
    assert "differs from the database at entry 1" in cli("periods", "archive", MONTH, "--to", tmp_path, code=1).err
    assert stored(api.ledger) == rows


@sqlite_only
def test_archiving_again_checks_the_file(cli, history, tmp_path):
    cli("periods", "archive", MONTH, "--to", tmp_path / "first")
    assert "is whole" in cli("periods", "archive", MONTH).out
    assert f"There is no file {tmp_path / FILE}" in cli("periods", "archive", MONTH, "--to", tmp_path, code=1).err
    path = Path(shutil.move(tmp_path / "first" / FILE, tmp_path))
    assert "There is no file" in cli("periods", "archive", MONTH, code=1).err
    assert f"{path} is whole" in cli("periods", "archive", MONTH, "--to", tmp_path).out
    path.write_bytes(path.read_bytes()[:-9])
    assert f"{path} is damaged" in cli("periods", "archive", MONTH, "--to", tmp_path, code=1).err


@sqlite_only
def test_prices_that_reach_an_archived_month_are_not_passed_over_in_silence(api, cli, history, tmp_path):
    api.made("/prices", model="early", input="9", output="1", effective_from="2024-01-02")
    assert "1 request differs from the price book" in cli("periods", "archive", MONTH, "--to", tmp_path).err
    assert api.get(f"/periods/{MONTH}").json()["warnings"] == []
    api.made("/prices", model="m", input="7", output="1", effective_from="2024-01-01")
    assert "were not compared with the prices" in cli("periods", "show", MONTH).err


@sqlite_only
def test_a_folder_that_cannot_take_the_file_is_refused(api, cli, history, tmp_path):
    rows = stored(api.ledger)
    for more in (), ("--preview",):
        assert "not a URL" in cli("periods", "archive", MONTH, "--to", "s3://bucket/months", *more, code=1).err
    (tmp_path / "file").touch()
    assert "No file can be written in" in cli("periods", "archive", MONTH, "--to", tmp_path / "file" / "x", code=1).err
    assert stored(api.ledger) == rows


@sqlite_only
def test_only_an_invoiced_month_is_archived_and_only_the_command_line_names_a_folder(api, cli, history, tmp_path):
    assert "Close it and issue" in cli("periods", "archive", "2025-03", "--to", tmp_path, code=1).err
    assert "not archived" in cli("periods", "restore", MONTH, code=1).err
    assert "Set archive_dir" in api.post(f"/periods/{MONTH}/archive").text
    assert api.post(f"/periods/{MONTH}/archive", json={"to": str(tmp_path)}).status_code == 403
    assert list(tmp_path.iterdir()) == []


def test_entries_cannot_be_deleted_otherwise_and_verify_still_finds_damage(api, cli, history, tmp_path):
    ledger = api.ledger
    cli("periods", "archive", MONTH, "--to", tmp_path)

    def delete(condition, status):
        with ledger.db.write() as connection:
            connection.execute(archives.update().values(status=status))
            connection.execute(entries.delete().where(condition))
            connection.execute(archives.update().values(status="archived"))

    for condition, status in (
        (entries.c.request_id == "req_2", "archived"),
        (entries.c.kind == "credit_note", "archiving"),
    ):
        with pytest.raises(sa.exc.DBAPIError, match="append-only"):
            delete(condition, status)
    delete(entries.c.reason == "Set-up", "archiving")
    with ledger.db.write() as connection:
        connection.execute(model_days.update().filter_by(model="dear").values(requests=2))
    failed = {each.check for each in verify(ledger).checks if each.differences}
    assert {"entry_ids", "digests", "archived_rollups"} <= failed


class Stop(BaseException):
    pass


def stopping_after(steps):
    def on_progress(share):
        if (remaining.pop() if remaining else 0) == 0:
            raise Stop

    remaining = list(range(steps + 1))
    return Actor(ACTOR.principal, "cli", on_progress)


def test_either_can_stop_after_any_batch_and_be_resumed_or_undone(api, history, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BATCH_ROWS", 5)
    ledger, rows, usage = api.ledger, stored(api.ledger), api.get("/usage?bucket=day&group_by=model").text
    statuses = set()

    def stopped(operation, body, steps):
        with contextlib.suppress(Stop):
            operation.run(ledger, stopping_after(steps), MONTH, body)
        statuses.update(each["status"] for each in api.get("/archives").json()["data"])
        assert verify(ledger).examples == [] and api.get("/usage?bucket=day&group_by=model").text == usage
        assert api.made("/events", events=EVENTS)["accepted"] == 0

    # Each round verifies three times, which on PostgreSQL takes most of a second each.
    for steps in range(1, 10, 2) if ledger.db.is_sqlite else [5]:
        body = Destination(str(folder := tmp_path / str(steps)))
        stopped(archive_period, body, steps)
        assert archive_period.run(ledger, ACTOR, MONTH, body).result.removed == 9
        assert [path.name for path in folder.iterdir()] == [FILE]
        stopped(restore_period, Source(), steps % 3)
        stopped(archive_period, body, 0)
        restore_period.run(ledger, ACTOR, MONTH, Source())
        assert stored(ledger) == rows
    assert statuses >= {"archiving", "restoring"}
