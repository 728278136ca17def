"""The end users under a budget that is for each of them separately, and what forgetting one does to budgets."""

import msgspec
import sqlalchemy as sa

from metering.budgets.budgets import CACHE, EACH_END_USER, Budget, Standing, held_in_scopes, read_budgets
from metering.budgets.end_user_totals import named_totals, read_shares
from metering.budgets.ledger_totals import store_totals
from metering.budgets.tables import budgets, end_user_totals
from metering.core.text import check_text
from metering.db import changed
from metering.db.interning import digest
from metering.ledger import owners
from metering.ledger.posting import LedgerTransaction
from metering.ledger.tables import end_users, holds
from metering.webhooks.tables import webhook_events


class EndUserStanding(msgspec.Struct, frozen=True):
    end_user: str
    spent_nanos: int
    held_nanos: int
    remaining_nanos: int


def by_name(
    connection: sa.Connection, standing: Standing, *, after: str | None, limit: int, only: str | None = None
) -> list[EndUserStanding]:
    """Those who have spent or hold something in the period. `only` is listed even if it has done neither."""
    held = _held(connection, standing)
    if only is not None:
        return _standings(connection, standing, [check_text(only, "end_user")], held)
    # Both databases and Python then sort by code point.
    name = end_users.c.text.collate("C") if connection.dialect.name == "postgresql" else end_users.c.text
    after = check_text(after or "", "cursor", may_be_empty=True)
    query = named_totals(standing.budget.id, standing.period_start_ms).where(name > after).order_by(name).limit(limit)
    names = {*connection.scalars(query), *(each for each in held if each > after)}
    return _standings(connection, standing, sorted(names)[:limit], held)


def nearest_to_limit(
    connection: sa.Connection, standing: Standing, limit: int, search: str = ""
) -> list[EndUserStanding]:
    """Those with the least left come first. Each word of `search` must be in the name."""
    held, words = _held(connection, standing), check_text(search, "search", may_be_empty=True).split()
    query = named_totals(standing.budget.id, standing.period_start_ms)
    query = query.where(*(end_users.c.text.icontains(word, autoescape=True) for word in words))
    names = set(connection.scalars(query.order_by(end_user_totals.c.spent_nanos.desc()).limit(limit)))
    names.update(name for name in held if all(word.lower() in name.lower() for word in words))
    return sorted(_standings(connection, standing, sorted(names), held), key=lambda each: each.remaining_nanos)[:limit]


def budgets_naming(connection: sa.Connection, name: str) -> list[Budget]:
    """An end user whose name is `*` can have no budget of their own."""
    return [] if name == EACH_END_USER else read_budgets(connection, budgets.c.end_user == name)


def forget_end_user(txn: LedgerTransaction, name: str) -> bool:
    """Deletes their budgets and totals, and takes the name out of holds and alerts. Returns whether anything had it.

    Call it while `end_users` still has the name.
    """
    connection = txn.connection
    # Admission then neither changes these holds meanwhile, nor announces a name that it read before.
    holders = connection.execute(sa.select(holds.c.key_id, holds.c.customer_id).filter_by(end_user=name)).all()
    watching = read_budgets(connection, budgets.c.end_user.in_([name, EACH_END_USER]))
    owners.lock(connection, [*(each.owner for each in watching), *(("key", row.key_id) for row in holders)])
    own = budgets_naming(connection, name)
    for budget in own:
        connection.execute(budgets.delete().where(budgets.c.id == budget.id))
        store_totals(connection, budget, {})
        changed(connection, CACHE)
    its_id = sa.select(end_users.c.id).filter_by(digest=digest(name)).scalar_subquery()
    connection.execute(end_user_totals.delete().where(end_user_totals.c.end_user_id == its_id))
    connection.execute(holds.update().filter_by(end_user=name).values(end_user=None))
    # Within a JSON string every quote is escaped, so only the field itself can match.
    field = f'"end_user":{msgspec.json.encode(name).decode()}'
    without = sa.func.replace(webhook_events.c.body, field, '"end_user":null')
    alerts = webhook_events.update().where(
        webhook_events.c.type.startswith("budget."), webhook_events.c.body != without
    )
    connection.execute(alerts.values(body=without))
    return bool(own or holders)


def _held(connection: sa.Connection, standing: Standing) -> dict[str, int]:
    period = standing.budget, standing.period_start_ms, standing.resets_at_ms
    return {name: nanos for (_, _, name), nanos in held_in_scopes(connection, [period]).items() if name is not None}


def _standings(
    connection: sa.Connection, standing: Standing, names: list[str], held: dict[str, int]
) -> list[EndUserStanding]:
    budget, start_ms = standing.budget, standing.period_start_ms
    spent = read_shares(connection, [(budget.id, start_ms, name) for name in names])
    figures = ((name, spent[budget.id, start_ms, name], held.get(name, 0)) for name in names)
    return [EndUserStanding(name, used, open, budget.limit_nanos - used - open) for name, used, open in figures]
