"""The command that checks the ledger."""

from metering.cli.interruption import resumable
from metering.cli.shell import Shell, command
from metering.core.errors import Conflict
from metering.ledger.archived import archives_in, are_archived
from metering.verify.run import ALL_CHECKS, verify


@command("verify")
def verify_ledger(shell: Shell) -> None:
    """Check that the entries are whole and that every total agrees with them. The server may be running."""
    advice = "Not every check has run. Run the command again."
    with resumable(advice), shell.progress("Verifying", len(ALL_CHECKS)) as advance:
        verdict = verify(shell.require_ledger(), advance)
    if shell.json:
        shell.show(verdict)
    else:
        for finding in verdict.checks:
            shell.say(f"{'FAILED' if finding.differences else 'ok':6}  {finding.proves}")
            for example in finding.examples:
                shell.say(f"{'':10}{example}")
            if finding.differences > len(finding.examples):
                shell.say(f"{'':10}And {finding.differences - len(finding.examples):,} more.")
    if verdict.differences:
        raise Conflict(f"The ledger does not verify. Differences: {verdict.differences:,}.")
    shell.say(f"No differences. Entries checked: {verdict.entries:,}.")
    with shell.ledger.db.read() as connection:
        if found := archives_in(connection):
            advice = "To check a month's file, run `metering periods archive MONTH` again."
            shell.say(f"{are_archived(found)}, and were checked only by their totals. {advice}")
