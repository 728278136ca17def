"""Numbers the changes of cached tables, and lists what each touched, so that a cache can read only that.

A transaction takes its number by locking the name's row of `versions` until it commits. So numbers have no gaps and are
in commit order: whoever sees one can see all before it. A number that lists nothing may have touched anything. That is
true of a change by an earlier release, of a very large one, and of one so old that its list has been dropped.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa

from metering.db.columns import metadata

Subject = tuple[str, str]
"""A kind of thing and its id, such as `("key", "key_search")`."""
Subjects = set[Subject] | None
"""None stands for everything."""

MOST_SUBJECTS = 5_000
"""Of more, everything is read. These fit one `IN`."""
KEPT_CHANGES = 1_000

versions = sa.Table(
    "versions",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("number", sa.BigInteger, nullable=False),
)

changes = sa.Table(
    "changes",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
)

_VERSIONS = sa.select(versions.c.name, versions.c.number)
_ADVANCE = sa.text(
    "INSERT INTO versions (name, number) VALUES (:name, 1) "
    "ON CONFLICT (name) DO UPDATE SET number = versions.number + 1 RETURNING number"
)
_BETWEEN = (
    sa.select(changes.c.number, changes.c.kind, changes.c.id)
    .filter_by(name=sa.bindparam("name"))
    .where(changes.c.number > sa.bindparam("after"), changes.c.number <= sa.bindparam("until"))
    .limit(MOST_SUBJECTS + 1)
)


def changed(connection: sa.Connection, name: str, subject: Subject | None = None) -> None:
    """Tells every worker to read `subject` again, or else all of `name`, once this write transaction has committed."""
    pending: dict[str, Subjects] = connection.info["changed"]
    if subject is None:
        pending[name] = None
    elif (subjects := pending.setdefault(name, set())) is not None:
        subjects.add(subject)


def publish(connection: sa.Connection, pending: Mapping[str, Subjects]) -> None:
    """Call it just before the commit. Versions are locked last and in one order, so they take no part in a deadlock."""
    for name in sorted(pending):
        number = connection.execute(_ADVANCE, {"name": name}).scalar_one()
        if (subjects := pending[name]) and len(subjects) <= MOST_SUBJECTS:
            rows = [{"name": name, "number": number, "kind": kind, "id": id} for kind, id in subjects]
            connection.execute(changes.insert(), rows)
        if number % (KEPT_CHANGES // 10) == 0:
            connection.execute(changes.delete().filter_by(name=name).where(changes.c.number <= number - KEPT_CHANGES))


def read_versions(connection: sa.Connection) -> dict[str, int]:
    return {row.name: row.number for row in connection.execute(_VERSIONS)}


def changed_between(connection: sa.Connection, earlier: Mapping[str, int], later: Mapping[str, int]) -> Subjects:
    """What has changed under the names of `earlier`."""
    subjects: set[Subject] = set()
    for name, after in earlier.items():
        if (until := later.get(name, 0)) != after:
            rows = connection.execute(_BETWEEN, {"name": name, "after": after, "until": until}).all()
            if len(subjects) + len(rows) > MOST_SUBJECTS or len({row.number for row in rows}) != until - after:
                return None
            subjects.update((row.kind, row.id) for row in rows)
    return subjects


def ids_of(kind: str, subjects: set[Subject]) -> set[str]:
    return {id for its_kind, id in subjects if its_kind == kind}


def select_changed(
    connection: sa.Connection, query: sa.Select[*tuple[Any, ...]], id: sa.Column[str], kind: str, subjects: Subjects
) -> Iterable[sa.Row[*tuple[Any, ...]]]:
    """The query's rows for the subjects of one kind, whose ids are in the column `id`."""
    if subjects is None:
        return connection.execute(query)
    return connection.execute(query.where(id.in_(ids))) if (ids := ids_of(kind, subjects)) else ()
