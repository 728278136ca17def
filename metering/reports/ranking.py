"""The groups of one field, largest amount first. Of thousands of keys or customers, only those shown are summed."""

import heapq
from collections.abc import Mapping, Sequence

import sqlalchemy as sa
from msgspec.structs import replace

from metering.ledger.posting import Ledger
from metering.ledger.rollups.figures import Figures
from metering.reports.corrections import with_every_unknown
from metering.reports.filters import MAX_VALUES, Filters
from metering.reports.spans import tiers_with
from metering.reports.usage import UsageReport, UsageRow, rough_amounts, usage_report

Value = str | None

MOST_PROMINENT = 7


class Ranking:
    """The rows of a usage report, as `with_every_unknown` has them. A slice reads the rows that it lacks.

    The total, the prominent rows and the `first` rows are of one snapshot, so they add up while requests arrive.
    """

    def __init__(self, ledger: Ledger, filters: Filters, field: str, first: int = 0) -> None:
        self._ledger, self._filters, self.field = ledger, filters, field
        with ledger.db.read() as connection:
            # Other fields have few groups. Without a rollup, each further statement would read the entries again.
            if field in ("key_id", "customer_id") and tiers_with({field, *filters.columns()}, ledger.zone):
                amounts = rough_amounts(ledger, connection, filters, field)
                order, prominent = _in_order(amounts)
                # Only their other figures say whether those with no amount have anything to show.
                wanted = {*order[:first], *prominent, *(value for value, amount in amounts.items() if not amount)}
                whole = usage_report(ledger, filters, connection=connection)
                report = replace(self._read(connection, list(wanted)), total=whole.total, units=whole.units)
            else:
                report = usage_report(ledger, filters, (field,), connection=connection)
                order, prominent = _in_order({row.group[0]: row.figures.amount_nanos for row in report.rows})
        report = with_every_unknown(ledger, filters, report)
        self._rows: dict[Value, UsageRow] = {row.group[0]: row for row in report.rows}
        empty = {value for value, row in self._rows.items() if is_empty(row)}
        self._order = [value for value in order if value not in empty] if empty else order
        self.total, self.units = report.total, report.units
        self.has_units = bool(report.units) or any(row.units for row in report.rows)
        self.prominent = [row for value in prominent if (row := self._rows[value]).figures.amount_nanos]
        """Those whose amounts are furthest from zero."""

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, part: slice) -> list[UsageRow]:
        if missing := [value for value in self._order[part] if value not in self._rows]:
            with self._ledger.db.read() as connection:
                report = self._read(connection, missing)
            self._rows |= {row.group[0]: row for row in with_every_unknown(self._ledger, self._filters, report).rows}
        return [self._rows[value] for value in self._order[part]]

    def _read(self, connection: sa.Connection, values: Sequence[Value]) -> UsageReport:
        """It has at least these groups."""
        groups = tuple((self.field, value) for value in values) if len(values) <= MAX_VALUES else ()
        return usage_report(self._ledger, replace(self._filters, any_of=groups), (self.field,), connection=connection)


def is_empty(row: UsageRow) -> bool:
    """As is a group whose entries have all been reversed."""
    return row.figures == Figures() and not row.units


def _in_order(amounts: Mapping[Value, float]) -> tuple[list[Value], list[Value]]:
    """All the groups, and the prominent ones. Those with equal amounts go by value, as in a report."""
    by_value: list[Value] = sorted(value for value in amounts if value is not None)  # type: ignore[assignment]
    order = sorted([*[None] * (None in amounts), *by_value], key=amounts.__getitem__, reverse=True)
    ends = dict.fromkeys([*order[:MOST_PROMINENT], *order[-MOST_PROMINENT:]])
    return order, heapq.nlargest(MOST_PROMINENT, ends, key=lambda value: abs(amounts[value]))
