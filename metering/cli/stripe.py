"""Commands that hand invoices to Stripe."""

from typing import Annotated

import typer

from metering.cli.shell import Shell, command
from metering.operations.stripe import Sent, link_customer, push_invoices

BaseUrl = Annotated[str | None, typer.Option(envvar="STRIPE_API_BASE", help="Another address for Stripe's API.")]


@command("stripe push")
def push(
    shell: Shell,
    period: Annotated[str | None, typer.Option(metavar="YYYY-MM", help="By default every month.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would be sent.")] = False,
    base_url: BaseUrl = None,
) -> None:
    """Send issued invoices and credit notes to the account of STRIPE_API_KEY. It is idempotent."""
    sent: list[Sent] = []
    try:
        with shell.progress("Checking against Stripe" if dry_run else "Sending to Stripe"):
            shell.run(push_invoices, period, dry_run, base_url, sent.append)
    finally:
        if sent:
            shell.show(sent)
    if not sent:
        shell.show(sent)


@command("stripe link")
def link(shell: Shell, customer_id: str, stripe_id: str, base_url: BaseUrl = None) -> None:
    """Bill a customer that Stripe already has (cus_...), in place of making a new one."""
    shell.show(shell.run(link_customer, customer_id, stripe_id, base_url))
