"""The journal and its replay, without a server around them."""

import msgspec
import pytest
import sqlalchemy as sa

from metering.ledger import journal as journal_module
from metering.ledger import leases, segments, set_aside, settled_records, tables
from metering.ledger.journal import Journal
from metering.ledger.logged_settlements import log_line
from metering.ledger.records import Record, Request
from metering.ledger.replay import Replay
from metering.ledger.writer import Writer
from metering.meter import Reading, Usage
from tests.support.databases import postgresql_only, sqlite_only
from tests.support.pricing import all_entries
from tests.support.sockets import wait_for


def record(name, output=None, outcome=None, at_ms=2_000, model="m"):
    request = Request(name, 1_000, "key_1", "default", "mock", None, "openai-chat", model, True, {"a": "b"}, "someone")
    reading = None if output is None else Reading(Usage(10, output_tokens=output), "counted")
    return Record(request, at_ms, reading, outcome=outcome)


def lines(*records):
    return b"".join(segments.encode(one) + b"\n" for one in records)


def dead_journal(ledger, root, *contents):
    folder = root / f"worker_{ledger.id}_dead"
    folder.mkdir(parents=True)
    for number, content in enumerate(contents, 1):
        segments.segment_path(folder, number).write_bytes(content)
    return folder


def recover(ledger, root, until):
    journal = Journal(root, ledger.id)
    writer = Writer(ledger, journal, lambda entries: None)
    writer.start()
    wait_for(until)
    journal.close()
    writer.stop(30)


def charges(ledger):
    return [(entry.request_id, entry.kind, entry.outcome, entry.output_tokens) for entry in all_entries(ledger)]


def test_a_journal_of_format_1_is_read_as_it_was_written(ledger, tmp_path):
    request = b'["req_%d",1000,"key_1","acme","openai","none","openai-chat","m",true,{"team":"search"},"someone"]'
    settled = (
        b'[%s,3000,{"usage":{"uncached_input_tokens":5,"output_tokens":7,"details":{"web_searches":1}},'
        b'"source":"provider","model":"m-1","response_id":"r","reported_cost":"0.25"},200,40,"completed"]\n'
    )
    folder = dead_journal(
        ledger, tmp_path, b'{"journal_format":1}\n' + settled % (request % 1) + b"[%s,1000]\n" % (request % 2)
    )
    recover(ledger, tmp_path, lambda: not folder.exists())
    assert charges(ledger) == [("req_1", "usage", "completed", 7), ("req_2", "usage", "interrupted", 0)]
    first, second = all_entries(ledger)
    assert (first.model, first.first_token_ms, first.amount_nanos) == ("m-1", 40, 250_000_000)
    assert (second.flags, second.amount_nanos) == ("usage_unknown", 0)


@pytest.mark.parametrize("tail", [lines(record("open", 9, "completed"))[:-20], b"\0" * 100, b"\0" * 50 + b"\n"])
def test_an_open_request_is_settled_from_its_last_whole_record(ledger, tmp_path, tail):
    first = segments.FORMAT_LINE + lines(record("open"), record("done"), record("open", 3))
    folder = dead_journal(
        ledger, tmp_path, first, segments.FORMAT_LINE + lines(record("open", 6), record("done", 4, "completed")) + tail
    )
    recover(ledger, tmp_path, lambda: not folder.exists())
    assert charges(ledger) == [("done", "usage", "completed", 4), ("open", "usage", "interrupted", 6)]
    assert set_aside.list_set_aside(ledger) == [] and list(tmp_path.iterdir()) == []


def test_catching_up_leaves_no_short_segment_unread(ledger, tmp_path):
    dead_journal(ledger, tmp_path, *(lines(record(name, 5, "completed")) for name in "abc"))
    (reader,) = segments.abandoned(tmp_path, ledger.id)
    assert Replay(ledger, reader, lambda entries: None, live=True).catch_up()
    assert len(charges(ledger)) == 3
    reader.release()


def test_a_replay_may_be_cut_short_anywhere_and_run_again(ledger, tmp_path):
    records = [
        record("a"),
        record("b"),
        record("a", 1),
        record("c"),
        record("b", 2, "completed"),
        record("c", 3, "completed"),
    ]
    folder = dead_journal(ledger, tmp_path, *(segments.FORMAT_LINE + lines(one) for one in records))
    for steps in range(1, 4):
        (reader,) = segments.abandoned(tmp_path, ledger.id)
        replay = Replay(ledger, reader, lambda entries: None, live=False)
        for _ in range(steps):
            replay.step()
        reader.release()
    recover(ledger, tmp_path, lambda: not folder.exists())
    assert sorted(charges(ledger)) == [
        ("a", "usage", "interrupted", 1),
        ("b", "usage", "completed", 2),
        ("c", "usage", "completed", 3),
    ]


def test_better_evidence_replaces_a_guess_once_and_nothing_replaces_the_truth(ledger):
    for one in (
        record("r", 3, at_ms=2_000),
        record("r", 2, at_ms=1_500),
        record("r", 5, at_ms=3_000),
        record("r", 5, at_ms=3_000),
        record("r", 8, "completed", at_ms=4_000),
        record("r", 8, "completed", at_ms=4_000),
        record("r", 9, at_ms=5_000),
    ):
        settled_records.enter(ledger, [one], [])
    assert [(kind, tokens) for _, kind, _, tokens in charges(ledger)] == [
        ("usage", 3),
        ("reversal", -3),
        ("replacement", 5),
        ("reversal", -5),
        ("replacement", 8),
    ]


def test_a_rejected_record_is_set_aside_and_blocks_no_other(ledger, tmp_path, cli):
    huge = record("huge", 2**63, "completed")
    content = lines(record("a", 1, "completed"), huge) + b"not json\n" + lines(record("b", 2, "completed"))
    folder = dead_journal(ledger, tmp_path, segments.FORMAT_LINE + content)
    recover(ledger, tmp_path, lambda: not folder.exists())
    assert [name for name, *_ in charges(ledger)] == ["a", "b"]
    aside = {one["request_id"]: one["id"] for one in cli.json("set-aside", "list")}
    assert aside.keys() == {"huge", None}
    assert "still rejected" in cli("set-aside", "retry", aside["huge"], code=1).err
    with ledger.db.write() as connection:
        assert leases.unsettled(connection, 5_000).set_aside == 2
        mended = segments.encode(record("huge", 7, "completed"))
        connection.execute(tables.set_aside.update().filter_by(request_id="huge").values(record=mended))
    cli("set-aside", "retry", aside["huge"])
    cli("set-aside", "drop", aside[None])
    assert charges(ledger)[-1] == ("huge", "usage", "completed", 7) and cli.json("set-aside", "list") == []


@sqlite_only
def test_a_journal_from_a_newer_release_is_left_as_it_is(ledger, tmp_path, caplog):
    folder = dead_journal(ledger, tmp_path, content := b'{"journal_format":2}\n["who knows"]\n')
    recover(ledger, tmp_path, lambda: "newer release" in caplog.text)
    assert segments.segment_path(folder, 1).read_bytes() == content and set_aside.list_set_aside(ledger) == []


@sqlite_only
def test_a_live_journal_is_not_taken_over_and_sheds_what_the_database_has(ledger, tmp_path, monkeypatch):
    monkeypatch.setattr(journal_module, "SEGMENT_BYTES", 1_000)
    journal = Journal(tmp_path, ledger.id)
    writer = Writer(ledger, journal, lambda entries: None)
    writer.start()
    journal.open(record("lasting"))
    for number in range(50):
        journal.settle(record(f"r{number}", 1, "completed"))
    assert list(segments.abandoned(tmp_path, ledger.id)) == []
    wait_for(lambda: not segments.segment_path(journal.reader.folder, 1).exists())
    with ledger.db.read() as connection:
        assert leases.unsettled(connection, 5_000).open_request_ids == ["lasting"]
    journal.settle(msgspec.structs.replace(record("lasting", 2), outcome="completed"))
    writer.flush().result()
    with ledger.db.read() as connection:
        assert connection.scalar(sa.select(sa.func.count()).select_from(tables.open_requests)) == 0
    journal.close()
    writer.stop(30)
    assert len(charges(ledger)) == 51


@sqlite_only
def test_a_start_on_the_wrong_database_leaves_the_journal_for_the_right_one(new_ledger, tmp_path, caplog):
    right, wrong = new_ledger(), new_ledger()
    folder = dead_journal(right, tmp_path, segments.FORMAT_LINE + lines(record("a", 1, "completed")))
    recover(wrong, tmp_path, lambda: "belongs to another ledger" in caplog.text)
    assert list(segments.abandoned(tmp_path, wrong.id)) == []
    recover(right, tmp_path, lambda: not folder.exists())
    assert (charges(wrong), charges(right)) == ([], [("a", "usage", "completed", 1)])


def test_a_settlement_entered_ahead_of_its_journal_leaves_no_open_request(ledger, tmp_path):
    dead_journal(ledger, tmp_path, segments.FORMAT_LINE + lines(record("a"), record("b"), record("a", 1)))
    (reader,) = segments.abandoned(tmp_path, ledger.id)
    replay = Replay(ledger, reader, lambda entries: None, live=True)
    replay.post_unwritten([lines(record("a", 2, "completed"))])
    replay.finish()
    reader.release()
    with ledger.db.read() as connection:
        assert leases.unsettled(connection, 5_000).open_request_ids == ["b"]
    assert charges(ledger) == [("a", "usage", "completed", 2)]


@sqlite_only
def test_unwritten_settlements_are_posted_though_the_journal_cannot_be_read(ledger, tmp_path):
    journal = Journal(tmp_path, ledger.id)
    journal.close()
    segments.segment_path(journal.reader.folder, 2).mkdir()
    journal.settle(record("a", 2, "completed"))
    writer = Writer(ledger, journal, lambda entries: None)
    writer.start()
    writer.flush().result()
    assert charges(ledger) == [("a", "usage", "completed", 2)] and not journal.unwritten
    writer.stop(30)


@sqlite_only
def test_a_flush_waits_for_a_backlog_of_several_batches(ledger, tmp_path):
    journal, at_flush = Journal(tmp_path, ledger.id), []
    for number in range(3_000):
        journal.settle(record(f"request_{number:0100}", 2, "completed"))
    journal.close()
    assert journal.reader.backlog_bytes() > 2 * segments.BATCH_BYTES
    writer = Writer(ledger, journal, lambda entries: None)
    writer.flush().add_done_callback(lambda _: at_flush.append(len(charges(ledger))))
    writer.start()
    assert wait_for(lambda: at_flush) == [3_000]
    writer.stop(30)


@sqlite_only
def test_only_whole_lines_of_this_ledgers_log_are_imported(ledger, cli, tmp_path):
    def logged(name, ledger_id=ledger.id, model="m"):
        return log_line(ledger_id, lines(record(name, 2, "completed", model=model)))

    true, path = logged("true", model="caf\u00e9\n\x9b"), tmp_path / "log"
    assert true.isascii() and true.isprintable()
    path.write_text(f"{true}\n{logged('foreign', 'another')}\n")
    assert "Line 2 is of another ledger" in cli("settlements", "import", path, code=1).err and not charges(ledger)
    quoted = f"2026-11-01T00:00:00.000Z req_1 key_1 {logged('forged')} completed"
    path.write_text(f"metering is listening\n{quoted}\n{true}\r\n{true}\n{logged('torn')[:-9]}")
    assert "cannot be read: 2, 5." in cli("settlements", "import", path, code=1).err
    assert charges(ledger) == [("true", "usage", "completed", 2)]


@postgresql_only
def test_a_long_backlog_is_posted_once_and_in_order_up_to_a_segment_that_cannot_be_read(ledger, tmp_path):
    names = [f"r{number}" for number in range(90)]
    # Padding makes each segment longer than a batch, so the next batch is decoded while one is stored.
    padded = [b" " * 50_000 + lines(record(name, 1, "completed")) for name in names]
    padded[40] += b"damaged\n"
    contents = (segments.FORMAT_LINE + b"".join(part) for part in (padded[:45], padded[45:]))
    dead_journal(ledger, tmp_path, *contents, b'{"journal_format":2}\n' + b" " * 2**22)
    (reader,) = segments.abandoned(tmp_path, ledger.id)
    with pytest.raises(segments.UnknownFormat):
        Replay(ledger, reader, lambda entries: None, live=False).finish()
    reader.release()
    assert [name for name, *_ in charges(ledger)] == names
    assert len(set_aside.list_set_aside(ledger)) == 1
