"""Commands that hand invoices to Stripe. The SDK is an extra, so it is imported only when one of them runs."""

from importlib.util import find_spec
from typing import Annotated

import typer

from metering.cli.shell import Shell, command
from metering.core.currency import format_minor
from metering.core.errors import Conflict, Invalid

BaseUrl = Annotated[str | None, typer.Option(envvar="STRIPE_API_BASE", help="Another address for Stripe's API.")]


@command("stripe push")
def push(
    shell: Shell,
    period: Annotated[str | None, typer.Option(metavar="YYYY-MM", help="By default every month.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would be sent.")] = False,
    base_url: BaseUrl = None,
) -> None:
    """Send issued invoices and credit notes to the account of STRIPE_API_KEY. It is idempotent."""
    _need_sdk()
    from metering.integrations.stripe import push
    from metering.integrations.stripe.account import Account, mode_of_key

    mode = mode_of_key()
    steps = push.plan(shell.ledger, mode, period) if dry_run else push.push(shell.ledger, Account(base_url), period)
    done: list[push.Pushed] = []
    try:
        with shell.progress(f"{'Checking against' if dry_run else 'Sending to'} Stripe's {mode} mode") as advance:
            for pushed in steps:
                done.append(pushed)
                advance(1)
    finally:
        if done:
            shell.show(
                [
                    {
                        "number": each.document.number,
                        "customer_id": each.document.customer_id,
                        "total": format_minor(each.document.total_nanos, each.document.currency),
                        "result": each.result,
                        "stripe_id": each.stripe_id,
                        "problem": each.problem,
                    }
                    for each in done
                ]
            )
    if not done and period:
        raise Conflict(f"No invoice has been issued for {period}. Close it and issue them first.")
    if not done:
        shell.show([])
    if failed := [each.document.number for each in done if each.problem]:
        raise Conflict(
            f"{len(failed)} of {len(done)} were not sent, starting with {failed[0]}. Mend that, and push again."
        )


@command("stripe link")
def link(shell: Shell, customer_id: str, stripe_id: str, base_url: BaseUrl = None) -> None:
    """Bill a customer that Stripe already has (cus_...), in place of making a new one."""
    _need_sdk()
    from metering.integrations.stripe.account import Account
    from metering.integrations.stripe.customers import link_customer

    account = Account(base_url)
    link_customer(shell.ledger.db, account, customer_id, stripe_id)
    shell.show({"customer_id": customer_id, "stripe_id": stripe_id, "mode": account.mode})


def _need_sdk() -> None:
    if find_spec("stripe") is None:
        raise Invalid("This needs Stripe's SDK: pip install 'metering[stripe]'.")
