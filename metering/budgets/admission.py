"""Decides a batch of claims in one transaction, and takes their holds."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from metering.budgets import alerts, rate_limit
from metering.budgets.budgets import Budget, budgets_of
from metering.budgets.claims import Claim, Quote, Verdict, too_many_at_once
from metering.budgets.funds import Fund, read_funds
from metering.budgets.tables import rate_windows
from metering.core.errors import Forbidden, OverBudget, Unavailable
from metering.core.money import format_nanos
from metering.core.times import format_time, now_ms
from metering.db import upsert
from metering.ledger import owners
from metering.ledger.holds import Held, release
from metering.ledger.posting import Ledger
from metering.ledger.records import Request
from metering.ledger.tables import holds

_TAKE = holds.insert()
_EXTEND = holds.update().where(holds.c.request_id == sa.bindparam("extended"))
_AMOUNTS = sa.select(holds.c.request_id, holds.c.amount_nanos).where(
    holds.c.request_id.in_(sa.bindparam("ids", expanding=True))
)
_WINDOWS = rate_windows.select().where(rate_windows.c.key_id.in_(sa.bindparam("ids", expanding=True)))


def decide(ledger: Ledger, worker_id: str, claims: Sequence[Claim], given_up: Sequence[Request]) -> list[Verdict]:
    """A verdict for each claim, in order. First the holds of the requests that were `given_up` are released."""
    with ledger.db.write() as connection:
        locked: list[owners.Owner] = [("key", request.key_id) for request in given_up]
        locked += [("key", claim.key.id) for claim in claims]
        locked += [("customer", claim.key.customer_id) for claim in claims if claim.spends]
        owners.lock(connection, locked)
        release(connection, [request.id for request in given_up])
        batch = _Batch(connection, ledger, claims)
        verdicts = [batch.extend(claim) if claim.extends else batch.admit(claim) for claim in claims]
        batch.write(worker_id)
    return verdicts


class _Batch:
    """The figures that a batch needs, read once under the locks and kept up as each claim is granted."""

    def __init__(self, connection: sa.Connection, ledger: Ledger, claims: Sequence[Claim]) -> None:
        self._connection = connection
        self._ledger = ledger
        self._at_ms = now_ms()
        self._held = Held(connection)
        self._funds = read_funds(connection, ledger, [claim.request for claim in claims if claim.spends], self._held)
        self._windows = self._read(_WINDOWS, [claim.key.id for claim in claims if claim.key.requests_per_minute])
        self._amounts = self._read(_AMOUNTS, [claim.request.id for claim in claims if claim.extends])
        self._taken: list[tuple[Request, int]] = []
        self._extended: list[Mapping[str, Any]] = []
        self._counted: set[str] = set()
        self._exhausted: dict[tuple[str, int], Fund] = {}
        self._unpriced: dict[str, Request] = {}

    def admit(self, claim: Claim) -> Verdict:
        key, request, quote = claim.key, claim.request, claim.quote
        funds = self._funds.get(request.id, [])
        window = self._windows.get(key.id, [])
        if claim.spends and (budget := self._not_begun(request)):
            return Verdict(refusal=_clock_is_behind(budget))
        if funds and quote is None and not claim.screens:
            return self._refuse_unpriced(claim)
        if key.requests_per_minute and (refusal := rate_limit.refusal(window, key.requests_per_minute, self._at_ms)):
            return Verdict(refusal=refusal)
        tokens, nanos = claim.wanted_tokens, 0
        if funds and quote:
            room_nanos = min(fund.room_nanos for fund in funds)
            tokens = quote.tokens_within(room_nanos, tokens)
            if tokens < claim.least_tokens:
                return self._refuse_spending(claim, quote, funds, tokens)
            if fallback := claim.fallback:
                crowds_out = fallback.wanted_is_guess and 2 * quote.nanos(tokens) > max(room_nanos, 0)
                if tokens < claim.wanted_tokens or crowds_out:
                    tokens = min(tokens, fallback.tokens)
                unspent_nanos = min(fund.unspent_nanos for fund in funds)
                if fallback.waits and tokens < quote.tokens_within(unspent_nanos, fallback.tokens):
                    return Verdict(for_holds=True)
            nanos = quote.nanos(tokens)
            nanos += min(claim.spare_nanos, max(room_nanos - nanos, 0))
        if key.max_concurrent and self._held.requests[key.id] >= key.max_concurrent:
            return Verdict(refusal=too_many_at_once(key.max_concurrent), for_holds=True)
        if claim.screens:
            return self._refuse_if_spent(funds)

        if key.requests_per_minute:
            self._windows[key.id] = rate_limit.counting(window, self._at_ms)
            self._counted.add(key.id)
        if claim.spends or key.max_concurrent:
            self._taken.append((request, nanos))
            self._held.requests[key.id] += 1
            for fund in funds:
                fund.held_nanos += nanos
        return Verdict(tokens)

    def extend(self, claim: Claim) -> Verdict:
        assert claim.quote
        funds, quote = self._funds[claim.request.id], claim.quote
        if not funds:
            return Verdict(claim.wanted_tokens)
        if (has_nanos := self._amounts.get(claim.request.id)) is None:
            # The request has its entry, or its worker was taken for dead. Either way the hold must not come back.
            return Verdict(refusal=OverBudget("This stream's hold was released while the proxy was stalled."))
        tightest = min(funds, key=lambda fund: fund.room_nanos)
        tokens = max(quote.tokens_within(has_nanos + max(tightest.room_nanos, 0), claim.wanted_tokens), 0)
        if tokens and (more_nanos := quote.nanos(tokens) - has_nanos) > 0:
            has_nanos += more_nanos
            self._extended.append({"extended": claim.request.id, "amount_nanos": has_nanos})
            for fund in funds:
                fund.held_nanos += more_nanos
        if tokens == claim.wanted_tokens:
            return Verdict(tokens)
        refusal = tightest.refusal(self._ledger.currency, "This stream has used up its part, so it was cut.")
        return Verdict(tokens, refusal, for_holds=tightest.held_nanos > has_nanos)

    def write(self, worker_id: str) -> None:
        connection = self._connection
        if self._taken:
            rows = [
                {
                    "request_id": request.id,
                    "worker_id": worker_id,
                    "key_id": request.key_id,
                    "customer_id": request.customer_id,
                    "started_at_ms": request.started_at_ms,
                    "amount_nanos": nanos,
                }
                for request, nanos in self._taken
            ]
            connection.execute(_TAKE, rows)
        if self._extended:
            connection.execute(_EXTEND, self._extended)
        if self._counted:
            insert = upsert(connection, rate_windows)
            connection.execute(
                insert.on_conflict_do_update(index_elements=["key_id"], set_={"seconds": insert.excluded.seconds}),
                [{"key_id": key_id, "seconds": self._windows[key_id]} for key_id in self._counted],
            )
        for fund in self._exhausted.values():
            assert fund.budget
            spent_nanos = fund.budget.limit_nanos - fund.unspent_nanos
            alerts.announce_budget(connection, self._ledger, fund.budget, fund.start_ms, spent_nanos, {None})
        for model, request in sorted(self._unpriced.items()):
            alerts.announce_unpriced(connection, self._ledger, model, request.upstream, request.key_id, self._at_ms)

    def _not_begun(self, request: Request) -> Budget | None:
        """A hard budget that counts from a later time than this clock shows, and so would miss the request."""
        hard = budgets_of(self._ledger.db).value.hard
        budgets = (budget for owner in owners.owners_of(request) for budget in hard.get(owner, ()))
        return next((budget for budget in budgets if self._at_ms < budget.counts_from_ms), None)

    def _read(self, query: sa.Executable, ids: list[str]) -> dict[str, Any]:
        return {row[0]: row[1] for row in self._connection.execute(query, {"ids": list(set(ids))})} if ids else {}

    def _refuse_unpriced(self, claim: Claim) -> Verdict:
        if claim.announces_unpriced:
            self._unpriced[claim.request.model] = claim.request
        refusal = Forbidden(
            f'The model "{claim.request.model}" has no price, so a hard budget or prepaid credit cannot limit it. '
            "Ask the operator to add its price, which may be zero.",
            "model_unpriced",
        )
        return Verdict(refusal=refusal)

    def _refuse_if_spent(self, funds: list[Fund]) -> Verdict:
        spent_up = [fund for fund in funds if fund.unspent_nanos <= 0]
        for fund in spent_up:
            if fund.budget and fund.budget.limit_nanos:
                self._exhausted[fund.budget.id, fund.start_ms] = fund
        if not spent_up:
            return Verdict()
        return Verdict(refusal=spent_up[0].refusal(self._ledger.currency, "Nothing that has a price can be served."))

    def _refuse_spending(self, claim: Claim, quote: Quote, funds: list[Fund], fitting_tokens: int) -> Verdict:
        needed_nanos = quote.nanos(claim.least_tokens)
        spent_up = [fund for fund in funds if fund.unspent_nanos < needed_nanos]
        for fund in spent_up:
            # A hard budget stops short of its limit, so a refusal is how it ends. One that is mostly unspent, or that
            # could never have paid for this request, has only met a request that is too large.
            if (budget := fund.budget) and max(needed_nanos, 2 * fund.unspent_nanos) <= budget.limit_nanos:
                self._exhausted[budget.id, fund.start_ms] = fund
        way_out = _way_out(claim, quote, fitting_tokens, for_holds=not spent_up)
        advice = f"This request needs {format_nanos(needed_nanos)}{way_out}"
        tightest = min(spent_up or funds, key=lambda fund: fund.room_nanos)
        return Verdict(refusal=tightest.refusal(self._ledger.currency, advice), for_holds=not spent_up)


def _way_out(claim: Claim, quote: Quote, fitting_tokens: int, *, for_holds: bool) -> str:
    names = claim.names
    if (each := fitting_tokens // claim.answers - claim.extra_tokens) > 0:
        budgets = "".join(f", and {name} below that" for name in names.budgets_within)
        return f". It would fit with {' and '.join(names.maximums)} {each} or less{budgets}."
    if for_holds:
        return ". Try again when the open requests have ended."
    if not claim.least_tokens:
        return " for its prompt."
    causes = f"Lower {' or '.join(names.others)}." if fitting_tokens > 0 and names.others else "No answer to it fits."
    return f", of which its prompt is {format_nanos(quote.prompt_nanos)}. {causes}"


def _clock_is_behind(budget: Budget) -> Unavailable:
    return Unavailable(
        f"The budget {budget.id} counts from {format_time(budget.counts_from_ms)}, and the server's clock is behind "
        "that. Ask the operator to set the clock.",
        "clock_behind",
    )
