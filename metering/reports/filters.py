"""Which entries a listing, a report or an export is about."""

import re
from collections.abc import Iterable
from datetime import tzinfo
from typing import Any, get_args

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from metering.core.errors import Invalid
from metering.core.text import MAX_TAGS, check_text
from metering.core.times import bounds, month_of
from metering.db.interning import digest
from metering.ledger.archived import Archive
from metering.ledger.entries import IS_REQUEST, REQUESTS_BY_KIND, Kind, Outcome, is_live
from metering.ledger.rollups.tables import entry_blocks
from metering.ledger.tables import BLOCK_SIZE, end_users, entries, tag_values
from metering.reports.groups import OPTIONAL, check_field, column_of, in_any_group, in_group
from metering.usage.readings import UsageSource

Wanted = str | tuple[str, ...] | None
"""One value, or any of several."""

MAX_VALUES = 200
FLAGS = ("unpriced", "partly_priced", "doubtful_usage", "hidden_usage", "usage_unknown", "unread_usage", "waived")

_COLUMNS = {
    **{name: name for name in ("request_id", "key_id", "customer_id", "model", "upstream")},
    **{name: name for name in ("outcome", "usage_source", "kind", "region", "batch_id")},
    **{name: name for name in ("protocol", "service_tier", "status")},
    "search": "id",
    "flag": "flags",
    "end_user": "end_user_id",
}
_CHOICES = {"outcome": get_args(Outcome), "usage_source": get_args(UsageSource), "kind": get_args(Kind), "flag": FLAGS}


class Filters(msgspec.Struct, frozen=True, kw_only=True):
    """An entry must pass all of them. The range is of `booked_at`, and includes its start but not its end."""

    from_ms: int | None = None
    to_ms: int | None = None
    after: int | None = None
    """Only entries with a higher id."""
    request_id: Wanted = None
    """A request's first id also selects its further entries."""
    key_id: Wanted = None
    customer_id: Wanted = None
    model: Wanted = None
    upstream: Wanted = None
    outcome: Wanted = None
    usage_source: Wanted = None
    kind: Wanted = None
    flag: Wanted = None
    end_user: Wanted = None
    region: Wanted = None
    batch_id: Wanted = None
    protocol: Wanted = None
    service_tier: Wanted = None
    status: Wanted = None
    """An HTTP status such as `429`, or a class of them such as `5xx`."""
    search: Wanted = None
    """A request's id, ours or the provider's."""
    current: bool = False
    """Only entries that have not been corrected, and no reversals."""
    tags: tuple[tuple[str, str], ...] = ()
    has: tuple[str, ...] = ()
    lacks: tuple[str, ...] = ()
    exclude: tuple[tuple[str, str], ...] = ()
    """Groups to leave out, each a field and a value."""
    any_of: tuple[tuple[str, str | None], ...] = ()
    """Groups of which an entry must be in one."""
    only_late: bool = False
    """Only entries that are booked in a later month than they started in."""
    extra: sa.ColumnElement[bool] | None = None
    """One more condition on `entries`, such as the one that selects an invoice line."""

    def __post_init__(self) -> None:
        if self.from_ms is not None and self.to_ms is not None and self.from_ms > self.to_ms:
            raise Invalid('"from" is later than "to". Swap them.')
        if self.after is not None and not 0 <= self.after < 2**62:
            raise Invalid("after must be an entry's id, or 0 for the start of the ledger.")
        for name, values in self._given().items():
            if len(values) > MAX_VALUES:
                raise Invalid(f"{name} has {len(values):,} values; the limit is {MAX_VALUES}.")
            for value in values:
                check_text(value, name, max_chars=1_024)
                if name in _CHOICES and value not in _CHOICES[name]:
                    raise Invalid(f'{name}: "{value[:40]}" is not one of {", ".join(_CHOICES[name])}.')
                if name == "status" and not re.fullmatch("[1-9]([0-9]{2}|xx)", value):
                    raise Invalid(f'status: "{value[:40]}" is not an HTTP status such as 429, or a class such as 5xx.')
        if len(self.tags) > MAX_TAGS:
            raise Invalid(f"tag is given {len(self.tags)} times; the limit is {MAX_TAGS}.")
        for name, value in self.tags:
            check_text(name, "tag: the name")
            check_text(value, "tag: the value", may_be_empty=True)
        self._check_groups()

    def _check_groups(self) -> None:
        for parameter, count in ("has", len(self.has)), ("lacks", len(self.lacks)), ("exclude", len(self.exclude)):
            if count > MAX_VALUES:
                raise Invalid(f"{parameter} has {count:,} values; the limit is {MAX_VALUES}.")
        for parameter, fields in ("has", self.has), ("lacks", self.lacks):
            for field in fields:
                check_field(field, parameter, OPTIONAL)
        for field, value in self.exclude:
            check_field(field, "exclude")
            check_text(value, "exclude: the value", max_chars=1_024, may_be_empty=field.startswith("tag:"))

    def also(self, condition: sa.ColumnElement[bool]) -> "Filters":
        return replace(self, extra=condition if self.extra is None else self.extra & condition)

    def month(self, zone: tzinfo) -> str | None:
        """Such as `2026-11`, if the range is exactly a month."""
        if self.from_ms is None or bounds("month", self.from_ms, zone) != (self.from_ms, self.to_ms):
            return None
        return month_of(self.from_ms, zone)

    def columns(self) -> set[str]:
        """The columns of `entries` that the filters read, apart from time. A rollup must have them all to be used."""
        needed = {_COLUMNS[name] for name in self._given()}
        needed |= set(map(column_of, (*self.has, *self.lacks, *(field for field, _ in self.exclude + self.any_of))))
        if self.tags:
            needed.add("tag_set_id")
        if self.after is not None or self.extra is not None or self.current or self.only_late:
            needed.add("id")
        return needed

    @property
    def is_lookup(self) -> bool:
        """Whether they name requests by id."""
        return self.request_id is not None or self.search is not None

    def may_select(self, archive: Archive) -> bool:
        """Whether, time apart, they could select an entry that the archive has taken."""
        is_of_requests = any(REQUESTS_BY_KIND[kind] for kind in self._given().get("kind", REQUESTS_BY_KIND))
        return is_of_requests and (self.after or 0) < archive.last_id and not self.only_late

    def condition(self) -> sa.ColumnElement[bool]:
        """All the filters, as one condition on `entries`."""
        return sa.and_(sa.true(), *self.in_range(entries.c.booked_at_ms), *self.matching(entries))

    def in_range(self, time: sa.ColumnElement[int]) -> list[sa.ColumnElement[bool]]:
        return [
            *([] if self.from_ms is None else [time >= self.from_ms]),
            *([] if self.to_ms is None else [time < self.to_ms]),
        ]

    def matching(self, source: sa.Table, *, unindexed: str | None = None) -> list[sa.ColumnElement[bool]]:
        """Every filter but the time range, on `entries` or a rollup. No index on the column `unindexed` is used."""
        conditions = []
        for name, values in self._given().items():
            column: sa.ColumnElement[Any] = source.c[_COLUMNS[name]]
            conditions.append(_is_among(name, column.concat("") if name == unindexed else column, values))
        for name, value in self.tags:
            tagged = tag_values.alias()
            sets = sa.select(tagged.c.tag_set_id).where(tagged.c.name == name, tagged.c.value == value)
            conditions.append(source.c.tag_set_id.in_(sets))
        conditions += [in_group(source, field, None) for field in self.lacks]
        conditions += [~in_group(source, field, None) for field in self.has]
        conditions += [~in_group(source, *group) for group in self.exclude]
        if self.any_of:
            conditions.append(in_any_group(source, self.any_of))
        if self.current:
            conditions.append(is_live() | ~IS_REQUEST)
        if self.only_late:
            conditions.append(entries.c.started_at_ms < entries.c.booked_at_ms)
        if self.after is not None:
            conditions.append(source.c.id > self.after)
        if self.extra is not None:
            conditions.append(self.extra)
        return conditions

    def _given(self) -> dict[str, tuple[str, ...]]:
        given = {name: getattr(self, name) for name in _COLUMNS}
        return {
            name: (value,) if isinstance(value, str) else value for name, value in given.items() if value is not None
        }


def parse_tag_filters(texts: Iterable[str]) -> tuple[tuple[str, str], ...]:
    """Reads each `team:search`."""
    tags = []
    for text in texts:
        name, colon, value = text.partition(":")
        if not colon:
            raise Invalid(f'tag: write "{text[:40]}" as a name and a value, such as team:search.')
        tags.append((name, value))
    return tuple(tags)


def parse_exclusions(texts: Iterable[str]) -> tuple[tuple[str, str], ...]:
    """Reads each `model:gpt-4o` or `tag:team:search`."""
    groups = []
    for text in texts:
        match = re.fullmatch("(tag:[^:]*|[^:]*):(.*)", text, re.DOTALL)
        if not match or match[1] == "tag":
            raise Invalid(f'exclude: write "{text[:40]}" as a field and a value, such as model:o3 or tag:team:search.')
        groups.append((match[1], match[2]))
    return tuple(groups)


def _entries_called(ids: list[str]) -> sa.CompoundSelect[Any]:
    """Each part has an index of its own, whatever other filter has one too."""
    found = entries.alias()
    block = found.c.id // sa.literal_column(str(BLOCK_SIZE), sa.Integer)
    # Without `+ 0`, SQLite sees a column's type where the index has an expression's, and reads the whole index.
    every_block = sa.select(entry_blocks.c.block + 0)
    wanted = (
        found.c.request_id.in_(ids),
        found.c.parent_request_id.in_(ids),
        found.c.upstream_response_id.in_(ids) & block.in_(every_block),
    )
    return sa.union_all(*(sa.select(found.c.id).where(each) for each in wanted))


def _is_among(name: str, column: sa.ColumnElement[Any], values: tuple[str, ...]) -> sa.ColumnElement[bool]:
    if name == "flag":
        return sa.or_(sa.false(), *(("," + column + ",").contains(f",{flag},", autoescape=True) for flag in values))
    if name == "end_user":
        named = end_users.alias()
        return column.in_(sa.select(named.c.id).where(named.c.digest.in_([digest(value) for value in values])))
    if name == "request_id":
        ids = [value.strip() for value in values]
        return column.in_(ids) | entries.c.parent_request_id.in_(ids)
    if name == "search":
        return column.in_(_entries_called([value.strip() for value in values]))
    if name == "status":
        ranges = ((int(value.replace("x", "0")), int(value.replace("x", "9"))) for value in values)
        return sa.or_(sa.false(), *(column.between(*each) for each in ranges))
    if name == "batch_id":  # Google's clients show an id with its collection.
        return column.in_([value.removeprefix("batches/") for value in values])
    return column == values[0] if len(values) == 1 else column.in_(values)
