"""Commands for access tokens."""

from typing import Annotated

import typer

from metering.accounts import tokens
from metering.accounts.views import token_view, token_with_secret
from metering.cli.shell import Shell, command


@command("tokens create")
def create(
    shell: Shell,
    name: Annotated[str, typer.Option(help="Who or what uses it.")],
    role: Annotated[tokens.Role, typer.Option(help="A reader changes nothing.")] = "reader",
    customer_id: Annotated[
        str | None, typer.Option("--customer", "--customer-id", help="Bind a reader to one customer, and hide costs.")
    ] = None,
) -> None:
    """Create a token, and print its secret once."""
    token, secret = tokens.create_token(shell.ledger.db, tokens.NewToken(name=name, role=role, customer_id=customer_id))
    shell.show(token_with_secret(token, secret), "id", "name", "role", "customer_id", "secret")
    shell.say("Keep the secret now: it cannot be shown again.")


@command("tokens list")
def list_tokens(shell: Shell) -> None:
    """List tokens, oldest first."""
    with shell.ledger.db.read() as connection:
        found = tokens.list_tokens(connection)
    shell.show([token_view(token) for token in found], "id", "name", "role", "customer_id", "hint", "revoked_at")


@command("tokens revoke")
def revoke(shell: Shell, token_id: Annotated[str, typer.Argument(metavar="TOKEN_ID")]) -> None:
    """Revoke a token for good."""
    shell.show(token_view(tokens.revoke_token(shell.ledger.db, token_id)), "id", "name", "revoked_at")
