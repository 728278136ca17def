"""Gathers a month's transactions from what is stored."""

from collections import Counter
from collections.abc import Iterator

import msgspec
import sqlalchemy as sa

from metering.billing.periods import Period
from metering.billing.tables import invoices
from metering.credits.credits import Credit
from metering.credits.history import lot_losses
from metering.credits.tables import credits
from metering.db import exact_sum
from metering.integrations.accounting_journal import rules
from metering.integrations.accounting_journal.rules import Document, ProviderCost
from metering.integrations.accounting_journal.transactions import Transaction
from metering.ledger.posting import Ledger
from metering.receivables.store import cash_movements, write_off_changes
from metering.reports.filters import Filters
from metering.reports.usage import usage_report

# A credit invoice and its notes post their lot themselves, and a grant posts only when it is used.
_IS_CASH = credits.c.kind.in_(("purchase", "refund")) & credits.c.invoice.is_(None)


class Month(msgspec.Struct, frozen=True):
    transactions: list[Transaction]
    """By time, and then by reference. Each has postings."""
    unknown_cost_requests: int


def read_month(ledger: Ledger, connection: sa.Connection, period: Period) -> Month:
    costs, currency = _provider_costs(ledger, connection, period), ledger.currency
    losses = lot_losses(connection, ledger.zone, period.month)
    found = [
        *recorded_transactions(connection, period, currency),
        *(rules.of_loss(loss, period.month, currency) for loss in losses),
        *(rules.of_provider_cost(cost, period.end_ms, currency) for cost in costs),
    ]
    found.sort(key=lambda each: (each.at_ms, each.reference))
    return Month([each for each in found if each.postings], sum(max(cost.unknown_requests, 0) for cost in costs))


def recorded_transactions(connection: sa.Connection, period: Period, currency: str) -> Iterator[Transaction]:
    """Those that each stand for a stored row. Losses and costs are worked out instead."""
    yield from _documents(connection, period)
    yield from map(rules.of_cash, cash_movements(connection, period.start_ms, period.end_ms))
    yield from map(rules.of_write_off, write_off_changes(connection, period.start_ms, period.end_ms))
    yield from _credits(connection, period, currency)


def _documents(connection: sa.Connection, period: Period) -> Iterator[Transaction]:
    query = sa.select(*(invoices.c[name] for name in Document.__struct_fields__)).filter_by(period=period.month)
    for document in msgspec.convert(connection.execute(query).all(), list[Document], from_attributes=True):
        yield rules.of_document(document, period.start_ms, period.end_ms)


def _credits(connection: sa.Connection, period: Period, currency: str) -> Iterator[Transaction]:
    booked, paid_in = credits.c.booked_at_ms, Counter[str]()
    earlier = sa.select(credits.c.customer_id, credits.c.kind, exact_sum(credits.c.amount_nanos))
    earlier = earlier.where(_IS_CASH, booked < period.start_ms).group_by(credits.c.customer_id, credits.c.kind)
    for customer_id, kind, nanos in connection.execute(earlier):
        paid_in[customer_id] += nanos if kind == "purchase" else -nanos
    own = credits.select().where(_IS_CASH, booked >= period.start_ms, booked < period.end_ms)
    for row in connection.execute(own.order_by(credits.c.number)).mappings():
        credit = Credit(**row)
        yield rules.of_credit(credit, paid_in[credit.customer_id], currency)
        paid_in[credit.customer_id] += rules.paid_in_by(credit)


def _provider_costs(ledger: Ledger, connection: sa.Connection, period: Period) -> list[ProviderCost]:
    filters = Filters(from_ms=period.start_ms, to_ms=period.end_ms)
    return [
        ProviderCost(period.month, row.group[0], row.figures.cost_nanos, row.figures.unknown_cost_requests)
        for row in usage_report(ledger, filters, ["upstream"], connection=connection).rows
    ]
