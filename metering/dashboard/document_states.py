"""A month's documents by where each stands with another system. The database counts, sums and pages them."""

from collections.abc import Iterable

import sqlalchemy as sa

from metering.billing.tables import invoices
from metering.dashboard import display
from metering.dashboard.blocks import Stat
from metering.dashboard.page_request import PageRequest
from metering.dashboard.stored_rows import Query
from metering.db import exact_sum

DOCUMENTS_ON_A_PAGE = 50


class DocumentStates:
    """A slice gives positions: by state in the order of `states`, and then in the order of issue."""

    def __init__(self, request: PageRequest, documents: Query, states: Iterable[str]) -> None:
        """`documents` is a query of `invoices` whose one column is the state."""
        self._request, self._documents, self._states = request, documents, list(states)
        listed = documents.add_columns(invoices.c.total_nanos).subquery()
        query = sa.select(listed.c[0], sa.func.count(), exact_sum(listed.c.total_nanos)).group_by(listed.c[0])
        with request.ledger.db.read() as connection:
            found = connection.execute(query).all()
        self.counts: dict[str, int] = {state: count for state, count, _ in found}
        self._totals_nanos: dict[str, int] = {state: nanos for state, _, nanos in found}

    def stat(self, state: str, label: str) -> Stat:
        total = self._request.money(self._totals_nanos.get(state, 0))
        return Stat(label, display.count(self.counts.get(state, 0)), f"{total} with tax")

    def __len__(self) -> int:
        return sum(self.counts.values())

    def __getitem__(self, part: slice) -> list[int]:
        start, stop, _ = part.indices(len(self))
        positions = self._documents.with_only_columns(invoices.c.position).order_by(invoices.c.position)
        found: list[int] = []
        with self._request.ledger.db.read() as connection:
            for state in self._states:
                count = self.counts.get(state, 0)
                if max(start, 0) < min(stop, count):
                    own = positions.where(self._documents.selected_columns[0] == state)
                    found += connection.scalars(own.slice(max(start, 0), min(stop, count)))
                start, stop = start - count, stop - count
        return found
