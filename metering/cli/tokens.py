"""Commands for access tokens."""

from metering.accounts import tokens
from metering.accounts.views import token_view
from metering.cli.generated import generate
from metering.cli.shell import Shell, command
from metering.operations import tokens as operations

generate(operations.create_token, "id", "name", "role", "customer_id", "secret")
generate(operations.revoke_token, "id", "name", "revoked_at", arguments="TOKEN_ID")


@command("tokens list")
def list_tokens(shell: Shell) -> None:
    """List tokens, oldest first."""
    with shell.ledger.db.read() as connection:
        found = tokens.list_tokens(connection)
    shell.show([token_view(token) for token in found], "id", "name", "role", "customer_id", "hint", "revoked_at")
