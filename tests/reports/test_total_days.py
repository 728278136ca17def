import runpy

from alembic.migration import MigrationContext
from alembic.operations import Operations

from metering.db.migrate import SCRIPTS
from metering.ledger.rollups.tables import UNIT_TIERS, total_days
from metering.reports.filters import Filters
from metering.reports.usage import usage_report
from metering.verify.rollups import rollups
from tests.support.entries import book


def test_an_upgrade_sums_the_totals_over_all_keys_from_the_rollups_that_it_finds(ledger):
    large = {"amount_nanos": 2**65, "units": {"images": "2.5"}}
    book(ledger, large, large | {"key_id": "key_b"}, {"amount_nanos": 1, "model": "other"})
    (script,) = SCRIPTS.glob("versions/*_total_days.py")
    with ledger.db.write() as connection, Operations.context(MigrationContext.configure(connection)):
        total_days.drop(connection)
        UNIT_TIERS[total_days].drop(connection)
        runpy.run_path(str(script))["upgrade"]()
    with ledger.db.read() as connection:
        assert list(rollups(ledger, connection)) == []
        assert len(connection.execute(total_days.select()).all()) == 2
    report = usage_report(ledger, Filters())
    assert (report.total.amount_nanos, report.units) == (2**66 + 1, {"images": 5})
