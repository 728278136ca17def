"""Commands for exchange rates."""

from typing import Annotated

import typer

from metering.cli.generated import generate
from metering.cli.shell import Shell, command
from metering.operations.prices import add_exchange_rate
from metering.pricing.exchange import exchange_rate_view, list_exchange_rates

_COLUMNS = ("id", "currency", "rate", "ledger_currency", "effective_from")

generate(add_exchange_rate, *_COLUMNS)


@command("exchange-rates list")
def list_rates(shell: Shell, currency: Annotated[str | None, typer.Option(help="Only this one's.")] = None) -> None:
    """List exchange rates, in the order in which they were added."""
    with shell.ledger.db.read() as connection:
        found = list_exchange_rates(connection, currency)
    shell.show([exchange_rate_view(rate) for rate in found], *_COLUMNS)
