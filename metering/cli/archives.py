"""Commands for archives."""

from metering.api import archives as endpoints
from metering.cli.generated import generate, generate_reader
from metering.operations import archives as operations

_IF_STOPPED = "Nothing is lost. Run the command again to finish."

generate(operations.archive_period, arguments="MONTH", doing="Archiving {period}", if_stopped=_IF_STOPPED)
generate(operations.restore_period, arguments="MONTH", doing="Restoring {period}", if_stopped=_IF_STOPPED)
generate_reader("periods archives", endpoints.list_archives, "period", "status", "entries", "removed", "path")
