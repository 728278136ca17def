"""`metering set-aside`: journal records that could not be entered."""

from metering.cli.generated import generate
from metering.cli.shell import Shell, command
from metering.ledger import set_aside
from metering.operations import recovery as operations

generate(operations.retry_set_aside)
generate(operations.drop_set_aside)


@command("set-aside list")
def list_records(shell: Shell) -> None:
    """List the records that were set aside, and why. With --json, each is shown whole."""
    shell.show(set_aside.list_set_aside(shell.ledger), "id", "set_aside_at", "request_id", "reason")
