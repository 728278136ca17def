"""Admits or refuses a batch of requests in one transaction, and takes their holds."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from metering.budgets import alerts
from metering.budgets.batch_rates import BatchRates
from metering.budgets.budgets import Budget, Scope, budgets_of
from metering.budgets.funds import Fund, funds_over, prepaid_of, read_funds, seconds_until_room
from metering.budgets.guarded_holds import take_holds_if_room
from metering.budgets.hold_requests import Decision, HoldRequest, Quote, Unpriced
from metering.budgets.warnings import coverage
from metering.core.errors import Invalid, OverBudget, Refusal, Unavailable
from metering.core.money import format_nanos
from metering.core.times import format_time, now_ms
from metering.db.loop_connection import LoopConnection
from metering.ledger import owners
from metering.ledger.holds import Held, release, row_of
from metering.ledger.posting import Ledger
from metering.ledger.records import Request
from metering.ledger.tables import holds

# A larger batch shares the cost of several round trips, and reading its figures once is then less work.
_MOST_IN_ONE_ROUND_TRIP = 16
_BOUNDLESS_NANOS = 10**38

_TAKE = holds.insert()
_EXTEND = holds.update().where(holds.c.request_id == sa.bindparam("extended"))
_AMOUNTS = sa.select(holds.c.request_id, holds.c.amount_nanos).where(
    holds.c.request_id.in_(sa.bindparam("ids", expanding=True))
)


def decide(ledger: Ledger, worker_id: str, batch: Sequence[HoldRequest], abandoned: list[Request]) -> list[Decision]:
    """Releases the holds of the `abandoned` requests, and then gives a decision for each hold request, in order."""
    with ledger.db.write() as connection:
        owners.lock(connection, [*_owners(batch), *(owner for each in abandoned for owner in owners.owners_of(each))])
        release(connection, [request.id for request in abandoned])
        state = _BatchState(ledger, worker_id)
        state.read(connection, batch)
        decisions = [state.extend(asked) if asked.extends else state.admit(asked) for asked in batch]
        state.write(connection)
    return decisions


async def decide_if_ample(
    ledger: Ledger, connection: LoopConnection, worker_id: str, batch: Sequence[HoldRequest]
) -> list[Decision] | None:
    """Decides as if the funds had no limit, and has PostgreSQL check that they are ample as it takes the holds.

    That is one round trip. None if the batch needs `decide`, and then nothing has changed.
    """
    if (
        ledger.db.is_sqlite
        or not 0 < len(batch) <= _MOST_IN_ONE_ROUND_TRIP
        or not all(each.only_spends for each in batch)
    ):
        return None
    # The versions come first. The caches are then at least as new, and are current if those versions still are.
    versions, budgets, prepaid = ledger.db.refreshed_versions, budgets_of(ledger.db), prepaid_of(ledger.db)
    state = _BatchState(ledger, worker_id)
    state.funds = funds_over([asked.request for asked in batch], budgets.value, prepaid.value, ledger.zone)
    funds = {id(fund): fund for own in state.funds.values() for fund in own}.values()
    for fund in funds:
        fund.unspent_nanos = _BOUNDLESS_NANOS
    decisions = [state.admit(asked) for asked in batch]
    if len(state.taken) < len(batch):
        return None
    assumed = {name: versions.get(name, 0) for name in budgets.names | prepaid.names}
    # No rule of `admit` looks at more than twice a hold, so with that much room the real figures decide the same.
    rooms = [(fund, 2 * fund.held_nanos) for fund in funds]
    unsynced_worker_id = worker_id if all(asked.may_skip_sync for asked in batch) else None
    are_taken = await take_holds_if_room(connection, _owners(batch), assumed, rooms, state.taken, unsynced_worker_id)
    return decisions if are_taken else None


def _owners(batch: Sequence[HoldRequest]) -> list[owners.Owner]:
    found: list[owners.Owner] = [("key", asked.key.id) for asked in batch]
    found += [("customer", asked.key.customer_id) for asked in batch if asked.spends]
    return found + [each.owner for asked in batch for each in asked.key.rate_limits()]


class _BatchState:
    """The figures that a batch needs, read once under the locks and updated as each hold is granted."""

    def __init__(self, ledger: Ledger, worker_id: str) -> None:
        self.funds: Mapping[str, list[Fund]] = {}
        self.taken: list[Mapping[str, Any]] = []
        self._ledger = ledger
        self._worker_id = worker_id
        self._at_ms = now_ms()
        self._rates = BatchRates(self._at_ms)
        self._amounts: dict[str, int] = {}
        self._extended: list[Mapping[str, Any]] = []
        self._exhausted: dict[Scope, Fund] = {}
        self._unpriced: dict[str, Request] = {}

    def read(self, connection: sa.Connection, batch: Sequence[HoldRequest]) -> None:
        held = Held(connection, {asked.request.customer_id for asked in batch})
        self.funds = read_funds(connection, self._ledger, [asked.request for asked in batch if asked.spends], held)
        self._rates.read(connection, batch, held)
        if extended := {asked.request.id for asked in batch if asked.extends}:
            self._amounts = dict(connection.execute(_AMOUNTS, {"ids": list(extended)}).all())

    def admit(self, asked: HoldRequest) -> Decision:
        """`decide_if_ample` relies on this: room beyond twice the hold makes no difference to a decision."""
        key, request, quote = asked.key, asked.request, asked.quote
        funds = self.funds.get(request.id, [])
        if asked.spends and (refusal := self._would_go_uncounted(asked)):
            return Decision(refusal=refusal)
        if funds and quote is None and not asked.is_precheck:
            return self._refuse_unpriced(asked)
        if refusal := self._rates.refusal(asked):
            return Decision(refusal=refusal)
        tokens, nanos, caps = asked.wanted_tokens, 0, False
        if funds and quote:
            available_nanos = min(fund.available_nanos for fund in funds)
            tokens = quote.tokens_within(available_nanos, tokens)
            if tokens < asked.min_tokens:
                return self._refuse_spending(asked, quote, funds, tokens)
            if fallback := asked.fallback:
                crowds_out = fallback.wanted_is_guess and 2 * quote.nanos(tokens) > max(available_nanos, 0)
                if tokens < asked.wanted_tokens or crowds_out:
                    tokens = min(tokens, fallback.tokens)
                unspent_nanos = min(fund.unspent_nanos for fund in funds)
                if fallback.waits and tokens < quote.tokens_within(unspent_nanos, fallback.tokens):
                    return Decision(blocked_by_holds=True)
            nanos = quote.nanos(tokens)
            caps = asked.uncapped_nanos > max(available_nanos - nanos, 0)
            nanos += 0 if caps else asked.uncapped_nanos
            nanos += min(asked.spare_nanos, max(available_nanos - nanos, 0))
        if refusal := self._rates.refusal_by_holds(asked):
            return Decision(refusal=refusal, blocked_by_holds=True)
        if asked.is_precheck:
            return self._refuse_if_spent(funds)

        self._rates.count(asked)
        if asked.spends or asked.estimate.least or key.lowest("max_concurrent"):
            self.taken.append(row_of(request, self._worker_id, nanos, self._rates.reserve(asked)))
            for fund in funds:
                fund.held_nanos += nanos
        return Decision(tokens, caps_named_models=caps)

    def extend(self, asked: HoldRequest) -> Decision:
        assert asked.quote
        funds, quote = self.funds[asked.request.id], asked.quote
        if not funds:
            return Decision(asked.wanted_tokens)
        if (has_nanos := self._amounts.get(asked.request.id)) is None:
            # The request has its entry, or its worker was presumed dead. Either way the hold must not be restored.
            return Decision(refusal=OverBudget("This stream's hold was released while the proxy was stalled."))
        tightest = min(funds, key=lambda fund: fund.available_nanos)
        tokens = max(quote.tokens_within(has_nanos + max(tightest.available_nanos, 0), asked.wanted_tokens), 0)
        if tokens and (more_nanos := quote.nanos(tokens) - has_nanos) > 0:
            has_nanos += more_nanos
            self._extended.append({"extended": asked.request.id, "amount_nanos": has_nanos})
            for fund in funds:
                fund.held_nanos += more_nanos
        if tokens == asked.wanted_tokens:
            return Decision(tokens)
        refusal = tightest.refusal(self._ledger.currency, "This stream has used up its part, so it was cut.")
        return Decision(tokens, refusal, blocked_by_holds=tightest.held_nanos > has_nanos)

    def write(self, connection: sa.Connection) -> None:
        if self.taken:
            connection.execute(_TAKE, self.taken)
        if self._extended:
            connection.execute(_EXTEND, self._extended)
        self._rates.write(connection)
        for fund in self._exhausted.values():
            assert fund.budget
            spent_nanos = fund.budget.limit_nanos - fund.unspent_nanos
            alerts.announce_budget(
                connection, self._ledger, fund.budget, fund.start_ms, spent_nanos, {None}, fund.end_user
            )
        for model, request in sorted(self._unpriced.items()):
            alerts.announce_unpriced(connection, self._ledger, model, request.upstream, request.key_id, self._at_ms)

    def _would_go_uncounted(self, asked: HoldRequest) -> Refusal | None:
        """The refusal of a request that a hard budget would miss."""
        request = asked.request
        for budget in budgets_of(self._ledger.db).value.hard_over(request):
            # A body that has not been read may still name the end user.
            if budget.lacks_end_user(request) and not asked.is_precheck:
                return _needs_end_user(budget, self._ledger.config.end_user_header)
            if self._at_ms < budget.counts_from_ms and budget.covers(request.tags, request.end_user):
                return _clock_is_behind(budget)
        return None

    def _refuse_unpriced(self, asked: HoldRequest) -> Decision:
        unpriced = asked.unpriced or Unpriced(asked.request.model)
        if asked.announces_unpriced and unpriced.model:
            self._unpriced[unpriced.model] = asked.request
        return Decision(refusal=unpriced.refusal())

    def _refuse_if_spent(self, funds: list[Fund]) -> Decision:
        exhausted = [fund for fund in funds if fund.unspent_nanos <= 0]
        for fund in exhausted:
            if fund.budget and fund.budget.limit_nanos:
                self._exhausted[fund.scope] = fund
        if not exhausted:
            return Decision()
        consequence, wait_s = "Nothing that has a price can be served.", seconds_until_room(exhausted, 1, self._at_ms)
        return Decision(refusal=exhausted[0].refusal(self._ledger.currency, consequence, wait_s))

    def _refuse_spending(self, asked: HoldRequest, quote: Quote, funds: list[Fund], fitting_tokens: int) -> Decision:
        needed_nanos = quote.nanos(asked.min_tokens)
        exhausted = [fund for fund in funds if fund.unspent_nanos < needed_nanos]
        for fund in exhausted:
            # A hard budget stops short of its limit, so a refusal is what shows that it is exhausted. That does not
            # apply if most of it is unspent, or if the request is larger than the whole budget.
            if (budget := fund.budget) and max(needed_nanos, 2 * fund.unspent_nanos) <= budget.limit_nanos:
                self._exhausted[fund.scope] = fund
        advice = asked.advice or _advice(asked, quote, fitting_tokens, blocked_by_holds=not exhausted)
        message = f"This request needs {format_nanos(needed_nanos)}{advice}"
        tightest = min(exhausted or funds, key=lambda fund: fund.available_nanos)
        short = [fund for fund in funds if fund.available_nanos < needed_nanos]
        wait_s = seconds_until_room(exhausted or short, needed_nanos, self._at_ms)
        return Decision(
            refusal=tightest.refusal(self._ledger.currency, message, wait_s), blocked_by_holds=not exhausted
        )


def _advice(asked: HoldRequest, quote: Quote, fitting_tokens: int, *, blocked_by_holds: bool) -> str:
    names = asked.names
    if (each := fitting_tokens // asked.answers - asked.extra_tokens) > 0:
        budgets = "".join(f", and {name} below that" for name in names.budgets_within)
        return f". It would fit with {' and '.join(names.maximums)} {each} or less{budgets}."
    if blocked_by_holds:
        return ". Try again when the open requests have ended."
    if quote.other_nanos and fitting_tokens <= 0:
        return (
            f", of which {format_nanos(quote.other_nanos)} is for its units, tools and other models. "
            "Ask for fewer, or set their max_uses, max_tool_calls or max_tokens."
        )
    if not asked.min_tokens:
        return " for its prompt."
    causes = f"Lower {' or '.join(names.others)}." if fitting_tokens > 0 and names.others else "No answer to it fits."
    return f", of which its prompt is {format_nanos(quote.prompt_nanos)}. {causes}"


def _needs_end_user(budget: Budget, header: str) -> Invalid:
    owner = "This key" if budget.key_id else "This key's customer"
    return Invalid(
        f"{owner} has a hard budget{coverage(budget)} ({budget.id}), and this request names no end user. "
        f'Send the header {header}, or "user" as a string in a body that takes it. A batch needs the header.',
        "end_user_required",
    )


def _clock_is_behind(budget: Budget) -> Unavailable:
    return Unavailable(
        f"The budget {budget.id} counts from {format_time(budget.counts_from_ms)}, and the server's clock is behind "
        "that. Ask the operator to set the clock.",
        "clock_behind",
    )
