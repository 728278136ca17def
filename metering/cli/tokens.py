"""Commands for access tokens."""

from metering.api import tokens as endpoints
from metering.cli.generated import generate, generate_reader
from metering.operations import tokens as operations

generate(operations.create_token, "id", "name", "role", "customer_id", "expires_at", "secret")
generate(operations.revoke_token, "id", "name", "revoked_at", arguments="TOKEN_ID")
generate_reader(
    "tokens list", endpoints.list_tokens, "id", "name", "role", "customer_id", "hint", "expires_at", "revoked_at"
)
