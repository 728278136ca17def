"""Checks that the audit log is whole."""

from collections.abc import Iterator

import sqlalchemy as sa

from metering.audit.tables import audit_log
from metering.ledger.posting import Ledger


def audit_ids(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """The rows of the audit log are numbered from 1, with no gap."""
    count, last = connection.execute(sa.select(sa.func.count(), sa.func.max(audit_log.c.id))).one()
    if count != (last or 0):
        yield f"The audit log ends at row {last:,}, but has {count:,} rows."


checks = [audit_ids]
