"""The money that a batch of requests competes for: hard budgets in their periods, and prepaid balances."""

from collections.abc import Mapping, Sequence
from datetime import tzinfo

import msgspec
import sqlalchemy as sa

from metering.accounts.tables import ACCOUNTS, customers
from metering.budgets.budgets import (
    PERIOD_ADJECTIVES,
    Budget,
    Budgets,
    Scope,
    budgets_of,
    held_in_scopes,
    period_of,
    read_totals,
)
from metering.budgets.end_user_totals import read_shares
from metering.budgets.warnings import coverage
from metering.core.errors import OverBudget
from metering.core.money import format_nanos
from metering.core.times import format_time
from metering.credits.cache import spendable
from metering.db import Cached, Database
from metering.db.caches import Patch, replacing
from metering.db.changes import Subject, Subjects, ids_of, read_versions, select_changed
from metering.ledger.holds import Held
from metering.ledger.posting import Ledger
from metering.ledger.records import Request


class Fund(msgspec.Struct, kw_only=True):
    """A budget in one period or, with no `budget`, a balance. `held_nanos` grows as a batch is decided."""

    customer_id: str
    budget: Budget | None = None
    end_user: str | None = None
    """Whose it is, if the budget is for one end user or for each."""
    start_ms: int = 0
    end_ms: int | None = None
    unspent_nanos: int = 0
    held_nanos: int = 0

    @property
    def scope(self) -> Scope:
        assert self.budget
        return self.budget.scope(self.start_ms, self.end_user)

    @property
    def available_nanos(self) -> int:
        return self.unspent_nanos - self.held_nanos

    def refusal(self, currency: str, consequence: str, retry_after_s: int | None = None) -> OverBudget:
        """Says which limit this is, what is left of it, and when it resets."""
        left = f"{format_nanos(max(self.available_nanos, 0))} {currency} left"
        held = f", after {format_nanos(self.held_nanos)} held for open requests" if self.held_nanos else ""
        if (budget := self.budget) is None:
            return OverBudget(
                f'The prepaid credit of the customer "{self.customer_id}" has {left}{held}. '
                f"The balance rises when credit is added. {consequence}",
                "insufficient_credit",
            )
        name = f' ("{budget.name}")' if budget.name else ""
        owner = "this key" if budget.key_id else f'the customer "{self.customer_id}"'
        resets = f"It resets at {format_time(self.end_ms)}." if self.end_ms else "It does not reset."
        return OverBudget(
            f"The {PERIOD_ADJECTIVES[budget.period]} budget {budget.id}{name} of {owner}"
            f"{coverage(budget, self.end_user)} has {left} of {format_nanos(budget.limit_nanos)}{held}. "
            f"{resets} {consequence}",
            retry_after_s=retry_after_s,
        )


def prepaid_of(db: Database) -> Cached[Mapping[str, bool]]:
    """Whether each customer is prepaid."""
    return db.cached(ACCOUNTS, read_prepaid, update=_update_prepaid)


def read_prepaid(connection: sa.Connection, among: Subjects = None) -> Mapping[str, bool]:
    rows = select_changed(connection, sa.select(customers.c.id, customers.c.prepaid), customers.c.id, "customer", among)
    return {row.id: row.prepaid for row in rows}


def _update_prepaid(connection: sa.Connection, subjects: set[Subject]) -> Patch[Mapping[str, bool]]:
    return replacing(ids_of("customer", subjects), read_prepaid(connection, subjects))


def read_funds(
    connection: sa.Connection, ledger: Ledger, requests: Sequence[Request], held: Held
) -> Mapping[str, list[Fund]]:
    """The funds that each request must fit into, by its id. Requests under the same limit share one `Fund`."""
    if not requests:
        return {}
    versions = read_versions(connection)
    known = budgets_of(ledger.db).current(connection, versions)
    funds = funds_over(requests, known, prepaid_of(ledger.db).current(connection, versions), ledger.zone)
    scopes = {fund.scope: fund for own in funds.values() for fund in own if fund.budget}
    credit = {fund.customer_id: fund for own in funds.values() for fund in own if not fund.budget}
    for fund in scopes.values():
        if fund.budget and fund.budget.covers_all_requests:
            fund.held_nanos = held.nanos(fund.budget.owner, fund.start_ms, fund.end_ms)
    _subtract_spent(connection, scopes)
    _add_scoped_holds(connection, scopes)
    for fund in scopes.values():
        fund.held_nanos += held.maybe_lost_nanos[fund.customer_id]
    for customer_id, nanos in spendable(connection, ledger.db, versions, credit).items():
        credit[customer_id].unspent_nanos = nanos
        credit[customer_id].held_nanos = held.of_balance(customer_id)
    return funds


def funds_over(
    requests: Sequence[Request], known: Budgets, prepaid: Mapping[str, bool], zone: tzinfo
) -> Mapping[str, list[Fund]]:
    """As `read_funds`, but with nothing spent, held or credited."""
    scopes: dict[Scope, Fund] = {}
    credit: dict[str, Fund] = {}
    funds: dict[str, list[Fund]] = {}
    for request in requests:
        funds[request.id] = own = []
        customer_id = request.customer_id
        for budget in known.hard_over(request):
            if request.started_at_ms < budget.counts_from_ms or not budget.covers(request.tags, request.end_user):
                continue
            start_ms, end_ms = period_of(budget.period, request.started_at_ms, zone)
            if (scope := budget.scope(start_ms, request.end_user)) not in scopes:
                scopes[scope] = Fund(
                    customer_id=customer_id,
                    budget=budget,
                    end_user=budget.end_user and request.end_user,
                    start_ms=start_ms,
                    end_ms=end_ms,
                    unspent_nanos=budget.limit_nanos,
                )
            own.append(scopes[scope])
        if prepaid.get(customer_id):
            own.append(credit.setdefault(customer_id, Fund(customer_id=customer_id)))
    return funds


def seconds_until_room(short: Sequence[Fund], needed_nanos: int, at_ms: int) -> int | None:
    """Until the funds that lack the amount may have it. None if one of them does not reset, or is too small."""
    waits_s = []
    for fund in short:
        if fund.budget is None or fund.end_ms is None or fund.budget.limit_nanos < needed_nanos:
            return None
        is_only_held = fund.unspent_nanos >= needed_nanos
        waits_s.append(1 if is_only_held else max(-((at_ms - fund.end_ms) // 1000), 1))
    return max(waits_s, default=None)


def _subtract_spent(connection: sa.Connection, scopes: Mapping[Scope, Fund]) -> None:
    totals = read_totals(connection, [(id, start_ms) for id, start_ms, name in scopes if name is None])
    shares = read_shares(connection, [(id, start_ms, name) for id, start_ms, name in scopes if name is not None])
    for (id, start_ms, name), fund in scopes.items():
        fund.unspent_nanos -= totals[id, start_ms] if name is None else shares[id, start_ms, name]


def _add_scoped_holds(connection: sa.Connection, scopes: Mapping[Scope, Fund]) -> None:
    scoped = {scope: fund for scope, fund in scopes.items() if fund.budget and not fund.budget.covers_all_requests}
    if not scoped:
        return
    periods = {(fund.budget, fund.start_ms, fund.end_ms) for fund in scoped.values() if fund.budget}
    names = [fund.end_user for fund in scoped.values() if fund.end_user]
    customer_ids = {fund.customer_id for fund in scoped.values()}
    held = held_in_scopes(connection, periods, customer_ids, set(names) if len(names) == len(scoped) else None)
    for scope, fund in scoped.items():
        fund.held_nanos = held[scope]
