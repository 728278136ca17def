"""Which of an archived month's entries stay in the database too, because later bills are worked out from them.

Those are adjustments and credit notes, late entries, and all entries of a request that has a late one. Balances read
the first two, and a credit note needs to know which invoice each late correction lowered.
"""

import sqlalchemy as sa

from metering.ledger.entries import IS_REQUEST
from metering.ledger.tables import entries


def can_go() -> sa.ColumnElement[bool]:
    request_id = sa.func.coalesce(entries.c.parent_request_id, entries.c.request_id)
    first, further = entries.alias(), entries.alias()
    return sa.and_(
        IS_REQUEST,
        ~sa.exists().where(first.c.request_id == request_id, first.c.booked_at_ms != first.c.started_at_ms),
        ~sa.exists().where(
            further.c.parent_request_id == request_id, further.c.booked_at_ms != further.c.started_at_ms
        ),
    )
