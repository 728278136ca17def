import threading

import pytest
import sqlalchemy as sa

from metering.accounts.keys import NewKey, create_key
from metering.ledger.entries import Entry, correction
from metering.verify.run import EXAMPLES_KEPT, verify, verify_within
from tests.support.billing import Office
from tests.support.changes import unprotect, write
from tests.support.databases import sqlite_only
from tests.support.shells import Cli


def request(number, **fields):
    times = {"started_at_ms": 5_000, "settled_at_ms": 6_000}
    charge = {"model": "m", "outcome": "completed", "usage_source": "provider", "flags": "unpriced", "output_tokens": 9}
    return Entry(request_id=f"r{number}", customer_id="default", **times, **charge, **fields)


@pytest.fixture
def corrected(ledger):
    """Entries 1 to 4 are the requests r1 to r4. Entry 5 reverses entry 1, and entry 6 replaces it."""
    key, _ = write(ledger.db, create_key, NewKey(name="app"))
    with ledger.transaction() as txn:
        (tags,) = txn.tag_set_ids([{"team": "search"}])
        first, *_ = txn.post([request(number, key_id=key.id, tag_set_id=tags) for number in range(1, 5)])
    with ledger.transaction() as txn:
        txn.post(correction(first, first, "Entered again.", 7_000))
    return ledger


TAMPERING = [
    ("DELETE FROM entries WHERE id = 2", "Entry 2 is missing."),
    ("DELETE FROM entries WHERE id < 4", "Entries 1 to 3 are missing."),
    ("DELETE FROM entries WHERE id > 4", "The last entry id assigned is 6, but the highest is 4."),
    ("DELETE FROM entries WHERE id = 6", "Request r1 has 1 usage entries and 0 live charges"),
    ("UPDATE entries SET request_id = 'r2', revision = 1 WHERE id = 3", "r2 has 2 usage entries and 2 live"),
    ("UPDATE entries SET corrects = 2 WHERE id = 6", "Entry 6 replaces an entry that was not reversed."),
    ("UPDATE entries SET corrects = 99 WHERE id = 5", "Entry 5 reverses entry 99, which is not a charge."),
    ("UPDATE entries SET output_tokens = 8 WHERE id = 1", "not the reverse of entry 1 in output_tokens."),
    ("UPDATE entries SET output_tokens = 8 WHERE id = 2", "has output_tokens 36, but its entries add up to 35."),
    ("UPDATE entries SET amount_nanos = 1 WHERE id = 2", "Entry 2 has the amount 0.000000001"),
    ("UPDATE entries SET customer_id = 'acme' WHERE id = 2", "Entry 2 is booked to a customer other than"),
    ("UPDATE entries SET booked_at_ms = 0 WHERE id = 2", "Entry 2 is booked before it started."),
    ("UPDATE entries SET details = '{' WHERE id = 5", "stopped at a row that it cannot read"),
    ("""UPDATE entries SET units = '{"images":"2"}' WHERE id = 1""", "not the reverse of entry 1 in units."),
    ("""UPDATE entries SET units = '{"images":"-2"}' WHERE id = 2""", "Entry 2 has '-2' of images, which is not"),
    ("""UPDATE entries SET units = '{"images":"0.0000000001"}' WHERE id = 2""", "of images, which is not a quantity."),
    ("UPDATE entries SET parent_request_id = 'r9' WHERE id = 2", "Entry 2 is a further entry of r9, which is not"),
    ("""UPDATE entries SET steps = '{"1":{"output_tokens": 8}}' WHERE id = 2""", "The steps of entry 2 do not add up"),
    ("UPDATE tag_values SET value = 'ads'", "its rows in tag_values differ."),
    ("UPDATE tag_sets SET text = '{}'", "Tag set 1 is not what it was"),
]


def test_a_change_behind_the_ledgers_back_is_found(corrected):
    for statement, difference in TAMPERING:
        with corrected.db.write() as connection:
            for table in ("entries", "tag_sets", "tag_values"):
                unprotect(connection, table)
            connection.execute(sa.text(statement))
            assert difference in " ".join(verify_within(corrected, connection).examples), statement
            connection.rollback()


def test_the_command_passes_a_sound_ledger_and_fails_one_that_lost_its_triggers(corrected, cli):
    assert "No differences. Entries checked: 6." in cli("verify").out
    with corrected.db.write() as connection:
        unprotect(connection, "entries")
    assert "rows of entries can be altered" in cli("verify", code=1).out
    assert [each["check"] for each in cli.json("verify", code=1)["checks"] if each["differences"]] == ["triggers"]


@sqlite_only
def test_all_differences_are_counted_and_only_the_first_are_kept(ledger):
    with ledger.transaction() as txn:
        txn.post([request(number, end_user_id=1) for number in range(50)])
    (finding,) = [finding for finding in verify(ledger).checks if finding.differences]
    assert (finding.differences, len(finding.examples)) == (50, EXAMPLES_KEPT)


def test_a_ledger_that_is_being_written_shows_no_false_difference(corrected):
    done = threading.Event()

    def write():
        number = 10
        while not done.is_set():
            with corrected.transaction() as txn:
                txn.post([request(number := number + 1)])

    writer = threading.Thread(target=write)
    writer.start()
    try:
        verdicts = [verify(corrected)]
        while verdicts[-1].entries < verdicts[0].entries + 20 and writer.is_alive():
            verdicts.append(verify(corrected))
    finally:
        done.set()
        writer.join()
    assert verdicts[-1].entries > verdicts[0].entries
    assert [example for verdict in verdicts for example in verdict.examples] == []


def test_a_ledger_that_is_not_there_does_not_verify(tmp_path):
    (tmp_path / "metering.toml").touch()
    assert "There is no ledger at" in Cli(tmp_path / "metering.toml")("verify", code=1).err
    assert not (tmp_path / "metering-data").exists()


def test_steps_whose_details_were_clamped_are_no_difference(ledger):
    step = {"output_tokens": 2, "details": {"output_audio_tokens": 5}}
    Office(ledger).use("2025-11-01", 0, 4, details={"output_audio_tokens": 10}, steps={"1": step, "2": step})
    assert verify(ledger).examples == []
