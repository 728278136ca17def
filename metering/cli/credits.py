"""Commands for prepaid credit and balances."""

from metering.api import credits as endpoints
from metering.cli.generated import generate, generate_reader
from metering.operations import credits as operations
from metering.operations.credit_invoices import create_credit_invoice

generate(operations.add_credit, arguments="CUSTOMER_ID", kind="purchase")
generate(operations.void_credit, arguments="CUSTOMER_ID CREDIT_ID")
generate(create_credit_invoice, "number", "credit_id", "subtotal", "tax", "total", "due_at", arguments="CUSTOMER_ID")
generate_reader(
    "credits list",
    endpoints.list_credits,
    *("id", "kind", "amount", "remaining", "status", "booked_at", "expires_at", "reason"),
    arguments="CUSTOMER_ID",
)
generate_reader("credits balance", endpoints.get_balance, arguments="CUSTOMER_ID")
generate_reader("credits roll-forward", endpoints.get_roll_forward, arguments="CUSTOMER_ID")
