"""What booking an adjustment or a credit would do to a customer's bill, balance and budgets."""

from collections.abc import Sequence

import sqlalchemy as sa
from msgspec.structs import replace

from metering.accounts import Customer, get_customer
from metering.budgets.budgets import budgets_over
from metering.budgets.warnings import credit_warnings, spent_warnings
from metering.core.currency import minor_nanos
from metering.core.phrases import money
from metering.core.times import bounds, month_of, now_ms, to_datetime
from metering.credits.balances import Balance, balance_of
from metering.credits.credits import Credit, voidable_lot
from metering.credits.history import read_activity, read_standing
from metering.credits.lots import NEVER_MS, Lot
from metering.credits.movements import Month, months_of
from metering.credits.standing import standing_of
from metering.ledger.entries import Entry
from metering.ledger.posting import Ledger
from metering.operations.runner import Preview

# An amount is questioned if it is this many times the customer's largest month, and has at least so many minor units.
_TIMES_USUAL = 10
_LARGE_MINOR_UNITS = 100_000
_LARGE_FIRST_MINOR_UNITS = 1_000_000


def preview_adjustment(connection: sa.Connection, ledger: Ledger, entry: Entry) -> Preview:
    customer, balance = get_customer(connection, entry.customer_id), balance_of(connection, entry.customer_id)
    currency, amount, cost = ledger.currency, entry.amount_nanos or 0, entry.cost_nanos or 0
    effects = _billing_effects(ledger, customer, balance, amount, entry.started_at_ms)
    if cost:
        effects.append(f"Your cost {'rises' if cost > 0 else 'falls'} by {money(abs(cost), currency)}.")
    effects.append("An entry cannot be deleted. Only booking the opposite undoes it.")

    warnings = []
    if amount > 0 and entry.category == "goodwill":
        warnings.append(
            f'This goodwill charges "{customer.name}" {money(amount, currency)}. To give money back, the direction '
            'must be "credit", or the amount negative.'
        )
    warnings += size_warnings(connection, customer.id, max(abs(amount), abs(cost)), currency)
    if amount > 0:
        warnings += _once_booked(credit_warnings(customer, balance.before_holds_nanos - amount, currency))
        for standing in budgets_over(connection, ledger.zone, customer.id, entry.key_id):
            end_ms = standing.resets_at_ms
            if standing.period_start_ms <= entry.started_at_ms and (end_ms is None or entry.started_at_ms < end_ms):
                warnings += _once_booked(spent_warnings(ledger, standing.budget, standing.spent_nanos + amount))
    return Preview(effects, warnings)


def preview_credit(connection: sa.Connection, ledger: Ledger, credit: Credit) -> Preview:
    customer, balance = get_customer(connection, credit.customer_id), balance_of(connection, credit.customer_id)
    currency, is_refund = ledger.currency, credit.kind == "refund"
    change = -credit.amount_nanos if is_refund else credit.amount_nanos
    amount, month = money(credit.amount_nanos, currency), month_of(credit.booked_at_ms, ledger.zone)
    effects = [f'A {credit.kind} of {amount} is booked to "{customer.name}" in {month}.']
    if has_expired := credit.expires_at_ms is not None and credit.expires_at_ms <= now_ms():
        effects.append("It has expired already, so it pays only for earlier usage.")
    else:
        effects += [_balance_effect(balance, change, currency), *expiry_effects(ledger, credit)]
    if not is_refund and not has_expired and (spent := _spent_at_once(connection, credit)):
        final = ", and cannot be voided" if credit.kind == "grant" else ""
        effects.append(f"{money(spent, currency)} of it goes at once to earlier usage that is not invoiced{final}.")
    if is_refund:
        left = balance.refundable_nanos - credit.amount_nanos
        effects.append(f"This sends no money: pay it out yourself. {money(left, currency)} more could be refunded.")
    elif not customer.prepaid:
        effects.append("The customer is not prepaid, so this credit goes toward its invoices and limits no request.")
    undo = {"purchase": "Only a refund undoes it.", "grant": "What is left of it can be voided."}.get(credit.kind, "")
    effects.append(f"A {credit.kind} cannot be deleted. {undo}".strip())
    # No more can be refunded than was bought, so a refund's size needs no question.
    warnings = [] if is_refund else size_warnings(connection, customer.id, change, currency)
    if not has_expired:
        warnings += _once_booked(credit_warnings(customer, balance.before_holds_nanos + change, currency))
    return Preview(effects, warnings)


def _spent_at_once(connection: sa.Connection, credit: Credit) -> int:
    """A lot pays for the whole month in which it is booked."""
    activity = read_activity(connection, credit.customer_id)
    lot = Lot(
        id=credit.id,
        is_grant=credit.kind == "grant",
        amount_nanos=credit.amount_nanos,
        booked_at_ms=credit.booked_at_ms,
        expires_at_ms=credit.expires_at_ms or NEVER_MS,
    )
    own_month = Month(bounds("month", credit.booked_at_ms, activity.zone)[0])
    months = sorted([own_month, *activity.months], key=lambda month: month.start_ms)
    standing = standing_of(replace(activity, lots=[*activity.lots, lot], months=months), now_ms())
    return credit.amount_nanos - standing.remaining[lot.id]


def expiry_effects(ledger: Ledger, credit: Credit) -> list[str]:
    if credit.expires_at_ms is None:
        return []
    when = f"{to_datetime(credit.expires_at_ms, ledger.zone):%Y-%m-%d at %H:%M} ({ledger.zone})"
    return [f"What is left of it expires on {when}."]


def preview_void(connection: sa.Connection, ledger: Ledger, customer_id: str, credit_id: str) -> Preview:
    customer, standing = get_customer(connection, customer_id), read_standing(connection, customer_id)
    lot, currency = voidable_lot(standing, customer_id, credit_id), ledger.currency
    if lot.ends_at_ms <= standing.at_ms:
        return Preview()
    left = standing.remaining[lot.id]
    effects = [
        f'The {money(left, currency)} that "{customer.name}" has left of this grant of '
        f"{money(lot.amount_nanos, currency)} expires now. What it has paid for stays paid.",
        "This cannot be undone, except by another grant.",
    ]
    return Preview(effects, _once_booked(credit_warnings(customer, standing.balance_nanos - left, currency)))


def _once_booked(warnings: Sequence[str]) -> list[str]:
    return [f"With this booking, {text[0].lower()}{text[1:]}" for text in warnings]


def _billing_effects(ledger: Ledger, customer: Customer, balance: Balance, nanos: int, at_ms: int) -> list[str]:
    if not nanos:
        return [f'"{customer.name}" is neither charged nor credited.']
    currency, start_ms = ledger.currency, bounds("month", at_ms, ledger.zone)[0]
    before = sum(month.used_nanos for month in balance.months if month.start_ms == start_ms)
    tax = "" if customer.tax_percent == "0" else ", before tax"
    effects = [
        f'"{customer.name}" is {"charged" if nanos > 0 else "credited"} {money(abs(nanos), currency)}{tax}.',
        f"Its bill for {month_of(at_ms, ledger.zone)}{' so far' if start_ms <= now_ms() else ''} goes from "
        f"{money(before, currency)} to {money(before + nanos, currency)}.",
    ]
    if customer.prepaid or balance.before_holds_nanos > 0:
        effects.append(_balance_effect(balance, -nanos, currency))
    return effects


def _balance_effect(balance: Balance, change_nanos: int, currency: str) -> str:
    before = balance.before_holds_nanos
    return (
        f"Its balance goes from {money(before, currency)} to {money(before + change_nanos, currency)}. That is its "
        "credit, less usage that no invoice has billed in money."
    )


def size_warnings(connection: sa.Connection, customer_id: str, nanos: int, currency: str) -> list[str]:
    customer, months = get_customer(connection, customer_id), months_of(connection, customer_id)
    usual = max((max(month.used_nanos, month.bought_nanos + month.granted_nanos) for month in months), default=0)
    large = (_LARGE_MINOR_UNITS if usual else _LARGE_FIRST_MINOR_UNITS) * minor_nanos(currency)
    if nanos < max(large, _TIMES_USUAL * usual):
        return []
    compared = f"its largest month so far was {money(usual, currency)}" if usual else "it has had no usage or credit"
    return [f'{money(nanos, currency)} is unusually large for "{customer.name}": {compared}. Check the amount.']
