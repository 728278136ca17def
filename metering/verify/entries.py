"""Checks of the entries themselves."""

import re
from collections import defaultdict
from collections.abc import Iterator

import msgspec
import sqlalchemy as sa

from metering.accounts.tables import api_keys
from metering.db.interning import digest
from metering.ledger.archived import archives_in
from metering.ledger.entries import (
    IS_REQUEST,
    REQUESTS_BY_KIND,
    TOKEN_FIELDS,
    Entry,
    entry_of,
    last_entry_id,
    reversal_of,
)
from metering.ledger.posting import Ledger
from metering.ledger.steps import steps_of
from metering.ledger.tables import end_users, entries, tag_sets, tag_values
from metering.pricing import consistent
from metering.usage.named_units import MAX_PLACES
from metering.usage.readings import total_usage
from metering.verify.batches import entry_batches, row_batches, streamed
from metering.wiring.schema import metadata

_CHARGES = ("usage", "replacement")
_NOT_COPIED_BY_REVERSAL = ("id", "record_id", "settled_at_ms", "booked_at_ms", "reason")
_QUANTITY = re.compile(rf"[0-9]+(?:\.[0-9]{{1,{MAX_PLACES}}})?")


def entry_ids(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Entry ids run from 1 to the last one assigned, with no gaps."""
    ends = sa.select(sa.func.count(), sa.func.min(entries.c.id), sa.func.coalesce(sa.func.max(entries.c.id), 0))
    count, lowest, highest = connection.execute(ends).one()
    last = last_entry_id(connection)
    archives = archives_in(connection)
    if last != (highest := max([highest, *(each.last_id for each in archives)])):
        yield f"The last entry id assigned is {last}, but the highest is {highest}."
    removed = sum(each.removed for each in archives)
    if count + removed == highest and (lowest is None or lowest >= 1):
        return
    if archives:
        yield f"There are {count:,} entries, and {removed:,} in archives, but their ids run to {highest:,}."
        return
    before = sa.func.lag(entries.c.id, 1, 0).over(order_by=entries.c.id).label("before")
    pairs = sa.select(entries.c.id, before).subquery()
    for after, previous in streamed(connection, pairs.select().where(pairs.c.id != pairs.c.before + 1)):
        if after < 1:
            yield f"Entry {after} has an id below 1."
        elif after == previous + 2:
            yield f"Entry {previous + 1} is missing."
        else:
            yield f"Entries {previous + 1} to {after - 1} are missing."


def live_charges(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Each request has one live charge."""
    originals = sa.func.count().filter(entries.c.kind == "usage")
    live = sa.func.sum(sa.case(REQUESTS_BY_KIND, value=entries.c.kind))
    miscounted = (
        sa.select(entries.c.request_id, originals, live)
        .where(IS_REQUEST, is_at_rest := _at_rest(connection))
        .group_by(entries.c.request_id)
        .having((originals != 1) | (live != 1))
    )
    for request_id, original_count, live_count in streamed(connection, miscounted):
        yield f"Request {request_id} has {original_count} usage entries and {live_count} live charges, not one of each."
    reversal = entries.alias()
    unreversed = sa.select(entries.c.id).where(
        entries.c.kind == "replacement",
        is_at_rest,
        ~sa.exists().where(
            reversal.c.request_id == entries.c.request_id,
            reversal.c.revision == entries.c.revision,
            reversal.c.kind == "reversal",
            reversal.c.corrects == entries.c.corrects,
        ),
    )
    for (entry_id,) in streamed(connection, unreversed):
        yield f"Entry {entry_id} replaces an entry that was not reversed."


def _at_rest(connection: sa.Connection) -> sa.ColumnElement[bool]:
    """Leaves out the requests of a month that is on its way to or from an archive, which may lack some entries."""
    moving = (each for each in archives_in(connection) if each.status != "archived")
    return sa.and_(sa.true(), *(~entries.c.started_at_ms.between(each.start_ms, each.end_ms - 1) for each in moving))


def reversals(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Each reversal is the negative of its original in every figure."""
    for batch in entry_batches(connection, entries.c.kind == "reversal", _at_rest(connection)):
        corrected = entries.select().where(entries.c.id.in_([reversal.corrects for reversal in batch]))
        originals = {row.id: entry_of(row) for row in connection.execute(corrected) if row.kind in _CHARGES}
        for reversal in batch:
            if reversal.corrects not in originals:
                yield f"Entry {reversal.id} reverses entry {reversal.corrects}, which is not a charge."
                continue
            expected = reversal_of(originals[reversal.corrects])
            fields = [
                field
                for field in Entry.__struct_fields__
                if field not in _NOT_COPIED_BY_REVERSAL and getattr(reversal, field) != getattr(expected, field)
            ]
            if fields:
                yield f"Entry {reversal.id} is not the reverse of entry {reversal.corrects} in {', '.join(fields)}."


def entry_fields(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Each entry is well formed, and is booked to its key's customer."""
    entry = entries.c
    faults = {
        "is of no known kind": entry.kind.not_in(REQUESTS_BY_KIND),
        "is a request's first entry, but not its revision 0": (entry.kind == "usage") & (entry.revision != 0),
        "is booked before it started": entry.booked_at_ms < entry.started_at_ms,
        "charges a negative count": entry.kind.in_(_CHARGES) & sa.or_(*(entry[name] < 0 for name in TOKEN_FIELDS)),
        "names tags that are missing": entry.tag_set_id.is_not(None) & tag_sets.c.id.is_(None),
        "names an end user who is missing": entry.end_user_id.is_not(None) & end_users.c.id.is_(None),
        "is booked to a customer other than its key's": entry.customer_id != api_keys.c.customer_id,
    }
    joined = (
        entries.outerjoin(tag_sets, tag_sets.c.id == entry.tag_set_id)
        .outerjoin(end_users, end_users.c.id == entry.end_user_id)
        .outerjoin(api_keys, api_keys.c.id == entry.key_id)
    )
    faulty = sa.select(entry.id, *faults.values()).select_from(joined).where(sa.or_(*faults.values()))
    for entry_id, *found in streamed(connection, faulty):
        yield from (f"Entry {entry_id} {fault}." for fault, is_found in zip(faults, found, strict=True) if is_found)


def units(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Each quantity of a named unit is a decimal that reports can sum exactly, and only reversals are negative."""
    for batch in entry_batches(connection, entries.c.units.is_not(None), entries.c.kind != "reversal"):
        for entry in batch:
            if entry.kind not in _CHARGES:
                yield f"Entry {entry.id} has units, but is no charge for usage."
            for name, used in (entry.units or {}).items():
                if not (isinstance(used, str) and _QUANTITY.fullmatch(used)):
                    yield f"Entry {entry.id} has {used!r} of {name}, which is not a quantity."


def steps(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Each further entry belongs to a request of the same key, and the steps of an entry add up to it."""
    first = entries.alias()
    has_parent = sa.exists().where(
        first.c.request_id == entries.c.parent_request_id,
        first.c.parent_request_id.is_(None),
        first.c.customer_id == entries.c.customer_id,
        first.c.key_id.is_not_distinct_from(entries.c.key_id),
    )
    further = sa.select(entries.c.id, entries.c.parent_request_id).where(entries.c.parent_request_id.is_not(None))
    for entry_id, parent in streamed(connection, further.where(~has_parent, _at_rest(connection))):
        yield f"Entry {entry_id} is a further entry of {parent}, which is not a request of its key."
    for batch in entry_batches(connection, entries.c.steps.is_not(None)):
        for entry in batch:
            # Pricing clamps the details of an entry, and leaves its steps as the provider gave them.
            if consistent(total_usage(steps_of(entry).values())) != entry.usage:
                yield f"The steps of entry {entry.id} do not add up to its usage."


def tags(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """The tags that reports filter on are the tags that entries show."""
    for batch in row_batches(connection, tag_sets):
        listed: dict[int, dict[str, str]] = defaultdict(dict)
        within = tag_values.c.tag_set_id.between(batch[0].id, batch[-1].id)
        for row in connection.execute(tag_values.select().where(within)):
            listed[row.tag_set_id][row.name] = row.value
        for row in batch:
            if row.digest != digest(row.text):
                yield f"Tag set {row.id} is not what it was when it was written."
            elif msgspec.json.decode(row.text) != listed[row.id]:
                yield f"Tag set {row.id} is {row.text}, but its rows in tag_values differ."


def triggers(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """The database refuses to change or delete append-only rows."""
    if connection.dialect.name == "sqlite":
        query, actions = "SELECT name FROM sqlite_master WHERE type = 'trigger'", ["update", "delete"]
    else:
        query = "SELECT tgname FROM pg_trigger WHERE tgenabled IN ('O', 'A') AND pg_table_is_visible(tgrelid)"
        actions = ["change"]
    present = set(connection.scalars(sa.text(query)))
    for table in metadata.sorted_tables:
        own = {*actions, "delete"} if table is entries else actions
        for name in sorted(f"{table.name}_refuse_{action}" for action in own):
            if table.info.get("append_only") and name not in present:
                yield f"The trigger {name} is missing or switched off, so rows of {table.name} can be altered."


checks = [entry_ids, live_charges, reversals, entry_fields, units, steps, tags, triggers]
