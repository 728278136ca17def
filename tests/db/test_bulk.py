import pytest
import sqlalchemy as sa

from metering.db import Nanos
from metering.db.bulk import insert_rows


@pytest.mark.parametrize("count", [1, 19, 20, 21, 40, 59])
def test_every_row_is_inserted_once_with_its_own_values(ledger, count):
    columns = sa.Column("id", sa.Integer), sa.Column("name", sa.Text), sa.Column("amount", Nanos)
    table = sa.Table("samples", sa.MetaData(), *columns)
    rows = [(number, f"'{number}?%s" if number % 3 else None, -number * 10**15) for number in range(count)]
    with ledger.db.write() as connection:
        table.create(connection)
        insert_rows(connection, table, rows)
        assert connection.execute(table.select().order_by(table.c.id)).all() == rows
