"""The options that the exports for Xero and QuickBooks remember."""

from typing import Any

from metering.accounts.access import Principal
from metering.core.config import AccountCodes
from metering.integrations.accounting.options import (
    Change,
    Chosen,
    QuickBooksChange,
    QuickBooksOptions,
    XeroChange,
    XeroOptions,
    changed,
    remember,
    remembered,
)
from metering.integrations.invoice_items import NO_CODES
from metering.ledger.posting import Ledger
from metering.operations.runner import Actor, Context, Operation, operation


@operation("export xero-options", "PATCH /exports/xero/options")
def set_xero_options(context: Context, body: XeroChange) -> XeroOptions:
    """Set the account and tax rates that exports for Xero use."""
    return remember(context.connection, XeroOptions, body, context.ledger.config.accounts)


@operation("export quickbooks-options", "PATCH /exports/quickbooks/options")
def set_quickbooks_options(context: Context, body: QuickBooksChange) -> QuickBooksOptions:
    """Set the items and tax codes that exports for QuickBooks use."""
    return remember(context.connection, QuickBooksOptions, body, context.ledger.config.accounts)


_SETTERS: dict[str, Operation[..., Any]] = {"xero": set_xero_options, "quickbooks": set_quickbooks_options}


def account_codes(ledger: Ledger, principal: Principal) -> AccountCodes:
    """A customer's files have none of your codes."""
    return ledger.config.accounts if principal.customer_id is None else NO_CODES


def usual_options(ledger: Ledger, principal: Principal, kind: type[Chosen]) -> Chosen:
    """What an export uses unless it is told otherwise. A customer gets the defaults, not your chart of accounts."""
    if principal.customer_id is not None:
        return kind()
    with ledger.db.read() as connection:
        return remembered(connection, kind, ledger.config.accounts)


def remember_from_export(ledger: Ledger, actor: Actor, usual: Chosen, change: Change, customer_id: str | None) -> bool:
    """Keeps what an admin gave for a whole month, and says if that was new. One customer's file may be an exception."""
    if not actor.principal.is_admin or customer_id is not None or changed(usual, change) == usual:
        return False
    _SETTERS[usual.program].run(ledger, actor, change)
    return True
