"""Commands for sessions of the dashboard."""

from metering.api import sessions as endpoints
from metering.cli.generated import generate, generate_reader
from metering.operations import sessions as operations

generate_reader(
    "sessions list", endpoints.list_sessions, "id", "name", "role", "customer_id", "holder", "address", "last_seen_at"
)
generate(operations.end_session, "id", "name", "address", arguments="SESSION_ID")
generate(operations.end_all_sessions, "holder", "name", "ended", field_argument="holder")
