"""Files of events are read in batches, and what is refused is still their first fault."""

import io
from datetime import UTC

import pytest

from metering.accounts.keys import NewKey, create_key
from metering.core.errors import Conflict, Invalid
from metering.ingest.event_files import read_events
from metering.ingest.staging import staging
from tests.support.changes import write
from tests.support.databases import sqlite_only


def read(lines):
    return read_events(io.BufferedReader(io.BytesIO("\n".join(lines).encode())), "f", UTC, print)


def rows(count, key_id="k"):
    header = "id,key_id,model,started_at,output_tokens"
    return [header, *(f"e{n},{key_id},m,2026-03-14T09:30:00.000Z,7" for n in range(2, count + 2))]


@pytest.mark.parametrize("later", ["e,,m,2026-03-14,7", "e,k,m,2026-03-14,7,more", '"e"e'])
def test_the_rows_above_a_fault_are_read_whatever_is_wrong_below_it(later):
    lines, places = rows(350), []
    lines[319], lines[329] = "e,k,m,2026-02-30T09:30:00.000Z,7", later
    with pytest.raises(Invalid, match='f, row 320, column "started_at"'):
        places.extend(where for where, _ in read(lines))
    assert places == [f"f, row {n}" for n in range(2, 320)]


def test_one_count_in_a_spreadsheets_spelling_is_read_among_plain_ones():
    lines = [*rows(1), 'a,k,m,2026-03-14,"1,250,000"', "b,k,m,2026-03-14,", 'c,k,m,2026-03-14,="007"']
    assert [event.output_tokens for _, event in read(lines)] == [7, 1_250_000, 0, 7]


@pytest.mark.parametrize("model", ["m", r"\u0022\u0022"])
def test_a_field_that_is_given_twice_is_refused_even_if_escapes_make_up_for_its_quotes(model):
    line = f'{{"id": "e", "key_id": "k", "model": "{model}", "started_at": "2026-03-14", "output_tokens": 7'
    with pytest.raises(Invalid, match="f, line 1 gives a field twice"):
        list(read([line + ', "output_tokens": 0}']))


@sqlite_only
def test_a_repeated_id_is_refused_before_a_fault_in_the_batch_that_is_read_meanwhile(ledger):
    key, _ = write(ledger.db, create_key, NewKey(name="history"))
    lines = rows(1_002, key.id)
    lines[1_000], lines[1_001] = lines[1] + "0", "e,,m,2026-03-14,7"
    refusal = 'f, row 1001: the id "e2" is already in f, row 2'
    with staging(ledger) as staged, pytest.raises(Conflict, match=refusal):
        staged.check(read(lines))
