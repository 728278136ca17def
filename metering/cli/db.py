"""Commands for the database as a whole."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from metering.backup.copies import back_up, copy_to_postgresql, count_rows
from metering.cli.interruption import resumable
from metering.cli.shell import Shell, command
from metering.db import Database
from metering.ledger.posting import Ledger


@command("db backup")
def backup(shell: Shell, file: Annotated[Path, typer.Argument(help="A file that does not exist yet.")]) -> None:
    """Write a consistent copy of a SQLite ledger. The server may be running."""
    shell.require_database()
    # Opening the ledger would migrate it, and a backup from before an upgrade must suit the earlier release.
    with (
        closing(Database(shell.config.database)) as db,
        resumable("No backup was written. Run the command again."),
        shell.progress("Backing up"),
    ):
        back_up(Ledger(shell.config, db, ()), file)
    shell.show({"file": str(file), "bytes": file.stat().st_size})


@command("db copy")
def copy(
    shell: Shell,
    url: Annotated[str, typer.Argument(help="An empty database, as `postgresql://user@host/metering`.")],
) -> None:
    """Copy a SQLite ledger into PostgreSQL, and verify the copy. Stop the server first."""
    ledger = shell.require_ledger()
    with ledger.db.read() as connection:
        total = sum(count_rows(connection).values())
    with resumable("Nothing was copied. Run the command again."), shell.progress("Copying", total) as advance:
        counts = copy_to_postgresql(ledger, url, advance)
    shell.show([{"table": name, "rows": rows} for name, rows in counts.items() if rows])
    shell.say("Copied and verified. Set database_url to the new database, keep data_dir, and start the server.")
