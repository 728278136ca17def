"""The money that a batch of requests competes for: hard budgets in their periods, and prepaid balances."""

from collections.abc import Mapping, Sequence

import msgspec
import sqlalchemy as sa

from metering.accounts.tables import ACCOUNTS, customers
from metering.budgets.budgets import PERIOD_ADJECTIVES, Budget, budgets_of, period_of, read_totals
from metering.core.errors import OverBudget
from metering.core.money import format_nanos
from metering.core.times import format_time
from metering.credits.cache import spendable
from metering.db import Cached, Database
from metering.db.caches import read_versions
from metering.ledger.holds import Held
from metering.ledger.owners import owners_of
from metering.ledger.posting import Ledger
from metering.ledger.records import Request


class Fund(msgspec.Struct, kw_only=True):
    """A budget in one period or, with no `budget`, a balance. `held_nanos` grows as a batch is decided."""

    customer_id: str
    budget: Budget | None = None
    start_ms: int = 0
    end_ms: int | None = None
    unspent_nanos: int = 0
    held_nanos: int

    @property
    def available_nanos(self) -> int:
        return self.unspent_nanos - self.held_nanos

    def refusal(self, currency: str, consequence: str) -> OverBudget:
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
            f"The {PERIOD_ADJECTIVES[budget.period]} budget {budget.id}{name} of {owner} has {left} "
            f"of {format_nanos(budget.limit_nanos)}{held}. {resets} {consequence}"
        )


def prepaid_of(db: Database) -> Cached[Mapping[str, bool]]:
    """Whether each customer is prepaid."""
    return db.cached(ACCOUNTS, _load_prepaid)


def _load_prepaid(connection: sa.Connection) -> Mapping[str, bool]:
    return {row.id: row.prepaid for row in connection.execute(sa.select(customers.c.id, customers.c.prepaid))}


def read_funds(
    connection: sa.Connection, ledger: Ledger, requests: Sequence[Request], held: Held
) -> Mapping[str, list[Fund]]:
    """The funds that each request must fit into, by its id. Requests under the same limit share one `Fund`."""
    if not requests:
        return {}
    versions = read_versions(connection)
    hard = budgets_of(ledger.db).current(connection, versions).hard
    prepaid = prepaid_of(ledger.db).current(connection, versions)
    periods: dict[tuple[str, int], Fund] = {}
    credit: dict[str, Fund] = {}
    funds: dict[str, list[Fund]] = {}
    for request in requests:
        funds[request.id] = own = []
        customer_id = request.customer_id
        for owner in owners_of(request):
            for budget in hard.get(owner, ()):
                if request.started_at_ms < budget.counts_from_ms:
                    continue
                start_ms, end_ms = period_of(budget.period, request.started_at_ms, ledger.zone)
                if (budget.id, start_ms) not in periods:
                    periods[budget.id, start_ms] = Fund(
                        customer_id=customer_id,
                        budget=budget,
                        start_ms=start_ms,
                        end_ms=end_ms,
                        unspent_nanos=budget.limit_nanos,
                        held_nanos=held.nanos(owner, start_ms, end_ms),
                    )
                own.append(periods[budget.id, start_ms])
        if prepaid.get(customer_id):
            if customer_id not in credit:
                credit[customer_id] = Fund(customer_id=customer_id, held_nanos=held.nanos(("customer", customer_id)))
            own.append(credit[customer_id])
    totals = read_totals(connection, periods)
    for total_id, fund in periods.items():
        fund.unspent_nanos -= totals[total_id]
    for customer_id, nanos in spendable(connection, ledger.db, versions, credit).items():
        credit[customer_id].unspent_nanos = nanos
    return funds
