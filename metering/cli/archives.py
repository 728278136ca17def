"""Commands for archives."""

from metering.api import archives as endpoints
from metering.cli.generated import generate, generate_reader
from metering.operations import archives as operations

generate(operations.archive_period, arguments="MONTH")
generate(operations.restore_period, arguments="MONTH")
generate_reader("periods archives", endpoints.list_archives, "period", "status", "entries", "removed", "path")
