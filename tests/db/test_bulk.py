import pytest
import sqlalchemy as sa

from metering.db import Json, Nanos
from metering.db.bulk import insert_rows, is_among
from metering.db.observers import Writes


@pytest.mark.parametrize("count", [1, 19, 20, 21, 40, 59])
def test_every_row_is_inserted_once_with_its_own_values(ledger, count):
    columns = sa.Column("id", sa.Integer), sa.Column("name", sa.Text), sa.Column("amount", Nanos)
    table = sa.Table("samples", sa.MetaData(), *columns)
    rows = [(number, f"'{number}?%s" if number % 3 else None, -number * 10**15) for number in range(count)]
    with ledger.db.write() as connection:
        table.create(connection)
        insert_rows(connection, table, rows)
        assert connection.execute(table.select().order_by(table.c.id)).all() == rows


def test_a_value_is_found_among_more_texts_than_a_statement_has_parameters(ledger):
    texts = ['it\'s "é" \\ %s', *map(str, range(300_000))]
    with ledger.db.read() as connection:
        found = [
            connection.scalar(sa.select(is_among(connection, sa.literal(text), texts))) for text in (texts[0], "x")
        ]
    assert found == [True, False]


def test_inserted_rows_keep_any_text_count_as_a_write_and_fail_as_any_statement_does(ledger):
    table = sa.Table("samples", sa.MetaData(), sa.Column("name", sa.Text, unique=True), sa.Column("data", Json))
    rows = [(name, {name: 10**30}) for name in ("", "\\N", "\\.", "a\tb\r\nc\\", "Zoë 🙂")]
    with ledger.db.write() as connection:
        table.create(connection)
        writes = Writes(connection)
        insert_rows(connection, table, [])
        assert not writes.any
        insert_rows(connection, table, rows)
        assert writes.any and connection.execute(table.select()).all() == rows
    with pytest.raises(sa.exc.IntegrityError), ledger.db.write() as connection:
        insert_rows(connection, table, rows[:1])
