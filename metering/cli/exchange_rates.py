"""Commands for exchange rates."""

from typing import Annotated

import typer

from metering.cli.shell import Shell, command
from metering.pricing.exchange import ExchangeRateForm, add_exchange_rate, exchange_rate_view, list_exchange_rates

_COLUMNS = ("id", "currency", "rate", "ledger_currency", "effective_from")


@command("exchange-rates add")
def add(
    shell: Shell,
    currency: Annotated[str, typer.Option(help="The other currency, such as USD.")],
    rate: Annotated[str, typer.Option(help="Units of the ledger's currency for one of it.")],
    effective_from: Annotated[str | None, typer.Option("--effective-from", "--from", help="By default now.")] = None,
) -> None:
    """Add an exchange rate. It holds until a later one takes effect."""
    ledger, form = shell.ledger, ExchangeRateForm(currency=currency, rate=rate, effective_from=effective_from)
    shell.show(exchange_rate_view(add_exchange_rate(ledger.db, ledger.currency, ledger.zone, form)), *_COLUMNS)


@command("exchange-rates list")
def list_rates(shell: Shell, currency: Annotated[str | None, typer.Option(help="Only this one's.")] = None) -> None:
    """List exchange rates, in the order in which they were added."""
    with shell.ledger.db.read() as connection:
        found = list_exchange_rates(connection, currency)
    shell.show([exchange_rate_view(rate) for rate in found], *_COLUMNS)
