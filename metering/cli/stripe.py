"""Commands that hand invoices to Stripe."""

import os
from typing import Annotated

import typer

from metering.cli.interruption import resumable
from metering.cli.shell import Shell, command
from metering.core.errors import Conflict
from metering.integrations.stripe.setup import BASE_URL_ENV, Mode
from metering.operations.inputs import read_typed
from metering.operations.stripe import (
    Interrupted,
    StripeLink,
    StripePush,
    issued_plan,
    link_customer,
    push_invoices,
    sent_view,
)

BaseUrl = Annotated[str | None, typer.Option(envvar=BASE_URL_ENV, help="Another address for Stripe's API.")]


@command("stripe push", previews=True)
def push(
    shell: Shell,
    period: Annotated[str | None, typer.Option(metavar="YYYY-MM", help="By default every month.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would be sent. It needs no key.")] = False,
    mode: Annotated[Mode | None, typer.Option(help="Refuse to push unless the key is of this mode.")] = None,
    base_url: BaseUrl = None,
) -> None:
    """Send issued invoices and credit notes to the account of STRIPE_API_KEY. It is idempotent."""
    if dry_run:
        shell.show([sent_view(each) for each in issued_plan(shell.ledger, period)])
        return
    _use(base_url)
    try:
        with resumable("Push again for the rest. Nothing is sent twice."), shell.progress("Sending to Stripe"):
            report = shell.run(push_invoices, StripePush(period, mode))
    except Interrupted as interrupted:
        if interrupted.done:
            shell.show(interrupted.done)
        raise
    shell.show(report.data)
    if report.failed:
        raise Conflict(f"{report.failed} of {len(report.data)} were not sent. Fix each problem, and push again.")


@command("stripe link")
def link(shell: Shell, customer_id: str, stripe_id: str, base_url: BaseUrl = None) -> None:
    """Bill a customer that Stripe already has (cus_...), in place of making a new one."""
    _use(base_url)
    shell.show(shell.run(link_customer, read_typed(StripeLink, {"customer_id": customer_id, "stripe_id": stripe_id})))


def _use(base_url: str | None) -> None:
    """No operation takes the address, since whatever an operation takes, a caller of the API can choose."""
    if base_url is not None:
        os.environ[BASE_URL_ENV] = base_url
