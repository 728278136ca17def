"""Commands for API keys."""

from typing import Annotated

import typer

from metering.accounts import keys
from metering.accounts.views import key_view
from metering.cli.generated import generate
from metering.cli.shell import Shell, command
from metering.operations import keys as operations

KeyId = Annotated[str, typer.Argument(metavar="KEY_ID")]

generate(operations.create_key, "id", "name", "customer_id", "secret")
generate(operations.update_key, arguments="KEY_ID")
generate(operations.rotate_key, "id", "name", "customer_id", "secret", arguments="KEY_ID")
generate(operations.revoke_key, "id", "name", "status", "revoked_at", arguments="KEY_ID")


@command("keys list")
def list_keys(
    shell: Shell,
    customer_id: Annotated[str | None, typer.Option("--customer", "--customer-id", help="Only this one's.")] = None,
) -> None:
    """List keys, oldest first."""
    with shell.ledger.db.read() as connection:
        found = keys.list_keys(connection, customer_id)
    shell.show([key_view(key) for key in found], "id", "name", "customer_id", "hint", "status", "tags")


@command("keys show")
def show(shell: Shell, key_id: KeyId) -> None:
    """Show a key's settings."""
    with shell.ledger.db.read() as connection:
        key = keys.get_key(connection, key_id)
    shell.show(key_view(key))
