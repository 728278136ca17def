"""Handing customers and invoices to Stripe. Its SDK is an extra, so it is imported only when one of these runs."""

from collections.abc import Callable
from importlib.util import find_spec

import msgspec

from metering.core.currency import format_minor
from metering.core.errors import Conflict, Invalid
from metering.operations.runner import Context, operation


class Sent(msgspec.Struct, frozen=True):
    number: str
    customer_id: str
    total: str
    result: str
    stripe_id: str | None
    problem: str | None


class Linked(msgspec.Struct, frozen=True):
    customer_id: str
    stripe_id: str
    mode: str


@operation("stripe push")
def push_invoices(
    context: Context, period: str | None, dry_run: bool, base_url: str | None, on_sent: Callable[[Sent], None]
) -> None:
    """Send issued invoices and credit notes to Stripe. `on_sent` hears of each, also if a later one fails."""
    _need_sdk()
    from metering.integrations.stripe import push
    from metering.integrations.stripe.account import Account, mode_of_key

    ledger, mode, count, failed = context.ledger, mode_of_key(), 0, []
    for each in push.plan(ledger, mode, period) if dry_run else push.push(ledger, Account(base_url), period):
        document, count = each.document, count + 1
        total = format_minor(document.total_nanos, document.currency)
        on_sent(Sent(document.number, document.customer_id, total, each.result, each.stripe_id, each.problem))
        failed += [document.number] if each.problem else []
    if period and not count:
        raise Conflict(f"No invoice has been issued for {period}. Close it and issue them first.")
    if failed:
        raise Conflict(f"{len(failed)} of {count} were not sent, starting with {failed[0]}. Fix that, and push again.")


@operation("stripe link")
def link_customer(context: Context, customer_id: str, stripe_id: str, base_url: str | None) -> Linked:
    """Bill a customer that Stripe already has, in place of making a new one."""
    _need_sdk()
    from metering.integrations.stripe import customers
    from metering.integrations.stripe.account import Account

    account = Account(base_url)
    customers.link_customer(context.ledger.db, account, customer_id, stripe_id)
    return Linked(customer_id, stripe_id, account.mode)


def _need_sdk() -> None:
    if find_spec("stripe") is None:
        raise Invalid("This needs Stripe's SDK: pip install 'metering[stripe]'.")
