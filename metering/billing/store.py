"""Reads issued invoices and credit notes."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa

from metering.accounts.tables import customers
from metering.billing.documents import DocumentKind, Invoice
from metering.billing.tables import invoices
from metering.core.errors import NotFound
from metering.core.text import check_text
from metering.credits.application import Position, given_until
from metering.db import Database, exact_sum

_PAGE_SIZE = 200
_ARE_THEIRS = invoices.c.customer_id.in_(sa.bindparam("ids", expanding=True))
# The kind is written out, since only then does a planner see that the index of monthly invoices applies.
_MONTHLY = invoices.select().where(sa.text("kind = 'invoice'"), invoices.c.period == sa.bindparam("month"), _ARE_THEIRS)
_OF_USAGE = invoices.select().where(_ARE_THEIRS, invoices.c.credit_id.is_(None)).order_by(invoices.c.position)
_APPLIED = (
    sa.select(
        invoices.c.customer_id,
        exact_sum(sa.case((invoices.c.period <= sa.bindparam("month"), invoices.c.credit_applied_nanos))),
        # A grant that a later credit note has already given back cannot be given back again.
        exact_sum(invoices.c.grants_applied_nanos),
    )
    .where(_ARE_THEIRS)
    .group_by(invoices.c.customer_id)
)
_Query = TypeVar("_Query", bound=sa.Select[*tuple[Any, ...]])


def get_invoice(connection: sa.Connection, number: str, customer_id: str | None = None) -> Invoice:
    """An invoice or a credit note. With `customer_id`, another customer's document is not found."""
    found = find_invoice(connection, number=check_text(number, "number"))
    if found is None or customer_id not in (None, found.customer_id):
        raise NotFound(f'There is no invoice or credit note "{number}".')
    return found


def find_invoice(connection: sa.Connection, **columns: str) -> Invoice | None:
    row = connection.execute(invoices.select().filter_by(**columns)).first()
    return msgspec.convert(row, Invoice, from_attributes=True) if row else None


def list_invoices(
    connection: sa.Connection,
    *,
    period: str | None = None,
    customer_id: str | None = None,
    kind: DocumentKind | tuple[DocumentKind, ...] | None = None,
    corrects: str | None = None,
    search: str | None = None,
    after: int | None = None,
    limit: int | None = None,
    newest_first: bool = False,
) -> list[Invoice]:
    """Lists invoices and credit notes in the order of issue. `after` is the last `position` already seen.

    Each word of `search` must be in the number, the month, or the customer's id or name, in any case.
    """
    query = _where(invoices.select(), period=period, customer_id=customer_id, kind=kind, corrects=corrects)
    if words := check_text(search or "", "search", may_be_empty=True).casefold().split():
        # SQLite ignores the case of ASCII letters alone, so names are matched here.
        positions = newest_positions(period=period, customer_id=customer_id, kind=kind, corrects=corrects)
        labels = connection.execute(with_labels(positions))
        found = [at for at, label in labels if all(word in label.casefold() for word in words)]
        found = [at for at in found if after is None or (at < after if newest_first else at > after)]
        return documents_at(connection, (found if newest_first else found[::-1])[:limit])
    position = invoices.c.position
    if after is not None:
        query = query.where(position < after if newest_first else position > after)
    return _documents(connection.execute(query.order_by(position.desc() if newest_first else position).limit(limit)))


def usage_documents(connection: sa.Connection, customer_id: str) -> list[Invoice]:
    """A customer's monthly invoices and their credit notes, oldest first."""
    return usage_documents_of(connection, [customer_id])[customer_id]


def usage_documents_of(connection: sa.Connection, customer_ids: Sequence[str]) -> dict[str, list[Invoice]]:
    found: dict[str, list[Invoice]] = {id: [] for id in customer_ids}
    for document in _documents(connection.execute(_OF_USAGE, {"ids": customer_ids})) if found else ():
        found[document.customer_id].append(document)
    return found


def monthly_invoices(connection: sa.Connection, customer_ids: Sequence[str], month: str) -> dict[str, Invoice]:
    """Those that these customers have been issued for a month."""
    found = _documents(connection.execute(_MONTHLY, {"ids": customer_ids, "month": month}))
    return {invoice.customer_id: invoice for invoice in found}


def invoiced_customers(connection: sa.Connection, month: str) -> set[str]:
    return set(connection.scalars(sa.select(invoices.c.customer_id).filter_by(kind="invoice", period=month)))


def _documents(rows: sa.Result[*tuple[Any, ...]]) -> list[Invoice]:
    return msgspec.convert(rows.all(), list[Invoice], from_attributes=True)


def newest_positions(**wanted: str | tuple[str, ...] | None) -> sa.Select[*tuple[Any, ...]]:
    """The query for the documents' positions, newest first. No lines are read, so it is quick."""
    return _where(sa.select(invoices.c.position), **wanted).order_by(invoices.c.position.desc())


def with_labels(positions: sa.Select[*tuple[Any, ...]]) -> sa.Select[*tuple[Any, ...]]:
    """Adds the words that find each document."""
    label = invoices.c.number + " " + invoices.c.period + " " + invoices.c.customer_id + " " + customers.c.name
    return positions.add_columns(label).join(customers, customers.c.id == invoices.c.customer_id)


def documents_at(connection: sa.Connection, positions: Sequence[int]) -> list[Invoice]:
    """In the order of `positions`."""
    found: dict[int, Invoice] = {}
    for at in range(0, len(positions), _PAGE_SIZE):
        rows = connection.execute(invoices.select().where(invoices.c.position.in_(positions[at : at + _PAGE_SIZE])))
        found |= {row.position: msgspec.convert(row, Invoice, from_attributes=True) for row in rows}
    return [found[position] for position in positions]


def read_documents(db: Database, positions: Sequence[int]) -> Iterator[Invoice]:
    """`documents_at`, with one page in memory at a time. No transaction is open while the caller works."""
    for at in range(0, len(positions), _PAGE_SIZE):
        with db.read() as connection:
            page = documents_at(connection, positions[at : at + _PAGE_SIZE])
        yield from page


def _where(query: _Query, **wanted: str | tuple[str, ...] | None) -> _Query:
    return query.where(
        *(
            invoices.c[name] == check_text(value, name) if isinstance(value, str) else invoices.c[name].in_(value)
            for name, value in wanted.items()
            if value is not None
        )
    )


def invoices_of(
    db: Database, period: str | None = None, kind: DocumentKind | None = None, customer_id: str | None = None
) -> Iterator[Invoice]:
    """Every invoice and credit note of a month, or of all months. No transaction is open while the caller works."""
    after = 0
    while True:
        with db.read() as connection:
            page = list_invoices(
                connection, period=period, kind=kind, customer_id=customer_id, after=after, limit=_PAGE_SIZE
            )
        yield from page
        if len(page) < _PAGE_SIZE:
            return
        after = page[-1].position


def position_of(connection: sa.Connection, customer_id: str, month: str, end_ms: int) -> Position:
    """A customer's credit at the end of a month. Credit that is bought or given back later does not pay for it."""
    return positions_of(connection, [customer_id], month, end_ms)[customer_id]


def positions_of(
    connection: sa.Connection, customer_ids: Sequence[str], month: str, end_ms: int
) -> dict[str, Position]:
    used = {id: figures for id, *figures in connection.execute(_APPLIED, {"ids": customer_ids, "month": month})}
    given = given_until(connection, customer_ids, end_ms)
    return {id: Position(*given[id], *used.get(id, ())) for id in customer_ids}
