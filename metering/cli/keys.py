"""Commands for API keys."""

from metering.api import keys as endpoints
from metering.cli.generated import generate, generate_reader
from metering.operations import keys as operations

generate(operations.create_key, "id", "name", "customer_id", "secret")
generate(operations.update_key, arguments="KEY_ID")
generate(operations.rotate_key, "id", "name", "customer_id", "secret", arguments="KEY_ID")
generate(operations.revoke_key, "id", "name", "status", "revoked_at", arguments="KEY_ID")
generate_reader("keys list", endpoints.list_keys, "id", "name", "customer_id", "hint", "status", "tags")
generate_reader("keys show", endpoints.get_key, arguments="KEY_ID")
