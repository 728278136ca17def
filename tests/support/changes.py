"""Ways for a test to change a ledger without going through a front end."""

from metering.accounts.access import OPERATOR
from metering.operations.runner import Actor

ACTOR = Actor(OPERATOR, "cli")


def run(ledger, operation, *inputs):
    """Runs an operation as the command line would, and gives its outcome."""
    return operation.run(ledger, ACTOR, *inputs)


def write(db, function, *arguments, **options):
    """Calls a function that takes a connection, in a transaction of its own."""
    with db.write() as connection:
        return function(connection, *arguments, **options)


def unprotect(connection, table):
    """Drops the triggers that keep a table append-only."""
    if connection.dialect.name == "sqlite":
        triggers = f"{table}_refuse_update", f"{table}_refuse_delete"
    else:
        triggers = f"{table}_refuse_change ON {table}", f"{table}_refuse_delete ON {table}"
    for trigger in triggers:
        connection.exec_driver_sql(f"DROP TRIGGER IF EXISTS {trigger}")
