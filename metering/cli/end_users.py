"""The command that forgets an end user."""

from metering.cli.shell import Shell, command
from metering.ledger.end_users import forget_end_user


@command("end-users forget")
def forget(shell: Shell, name: str) -> None:
    """Erase an end user's name. Entries keep their figures."""
    forgotten = forget_end_user(shell.ledger, name)
    if shell.json:
        shell.show({"forgotten": forgotten})
    else:
        shell.say("The name is forgotten." if forgotten else "No end user has that name, so nothing was changed.")
