"""Creating and changing customers."""

import sqlalchemy as sa

from metering.accounts import customers
from metering.accounts.customers import Customer, CustomerChange
from metering.billing.tables import invoices
from metering.budgets.warnings import credit_warnings
from metering.core.phrases import money
from metering.core.times import bounds, month_of, now_ms
from metering.credits.balances import balance_of
from metering.credits.movements import months_of
from metering.ledger.posting import Ledger
from metering.operations.manager_warnings import without_prepaid_warnings
from metering.operations.receivable_previews import preview_suspension
from metering.operations.runner import Context, Preview, operation
from metering.reports.key_warnings import recently_unpriced_warnings
from metering.reports.limit_warnings import customer_warnings
from metering.reports.warnings import unknown_upstreams


@operation("customers create", "POST /customers", creates=True)
def create_customer(context: Context, body: Customer) -> Customer:
    """Create a customer, with an id of your choice."""
    context.warnings += unknown_upstreams(body.upstreams, context.ledger.config, "its keys cannot reach it")
    return customers.create_customer(context.connection, body)


@create_customer.on_replay
def _(ledger: Ledger, connection: sa.Connection, body: Customer) -> Customer | None:
    return customers.earlier_customer(connection, body)


@operation("customers update", "PATCH /customers/{id}")
def update_customer(context: Context, id: str, body: CustomerChange) -> Customer:
    """Change a customer's details and limits. Issued invoices keep the old details."""
    context.warnings += _preview_update(context.ledger, id, body).warnings
    return customers.update_customer(context.connection, id, body)


def _preview_update(ledger: Ledger, id: str, body: CustomerChange) -> Preview:
    effects, warnings = [], []
    with ledger.db.read() as connection:
        before = customers.get_customer(connection, id)
        after = customers.changed_customer(before, body)
        if after.prepaid and not before.prepaid:
            balance = balance_of(connection, id)
            left, used = balance.before_holds_nanos, balance.spent_nanos
            if used > 0:
                effects.append(
                    f'The balance of "{after.name}" is {money(left, ledger.currency)}: its credit, less '
                    f"{money(used, ledger.currency)} of usage that no invoice has billed in money."
                )
            warnings += credit_warnings(after, left, ledger.currency)
            warnings += recently_unpriced_warnings(connection, ledger, ("customer", id))
        if before.prepaid and not after.prepaid:
            effects.append(f'Credit no longer limits "{after.name}". Whatever it uses beyond its credit is invoiced.')
            warnings += without_prepaid_warnings(connection, after)
        if after.tax_percent != before.tax_percent and (waiting := _months_to_invoice(connection, ledger, id)):
            effects.append(
                f"Its usage of {', '.join(waiting)} is not invoiced yet, and so is taxed at {after.tax_percent}% too, "
                f"not at {before.tax_percent}%."
            )
        warnings += customer_warnings(connection, ledger.config, before, after)
        service = preview_suspension(ledger, connection, before, after)
    return Preview(effects + service.effects, warnings + service.warnings)


update_customer.on_preview(_preview_update)


def _months_to_invoice(connection: sa.Connection, ledger: Ledger, customer_id: str) -> list[str]:
    """Those that have ended."""
    this_month_ms = bounds("month", now_ms(), ledger.zone)[0]
    used = (each for each in months_of(connection, customer_id) if each.used_nanos and each.start_ms < this_month_ms)
    issued = sa.select(invoices.c.period).filter_by(customer_id=customer_id, kind="invoice")
    return sorted({month_of(each.start_ms, ledger.zone) for each in used} - set(connection.scalars(issued)))
