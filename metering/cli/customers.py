"""Commands for customers."""

from metering.api import customers as endpoints
from metering.cli.generated import generate, generate_reader
from metering.operations import customers as operations

generate(
    operations.create_customer,
    field_argument="id",
    empty_means_none=("address", "country", "email", "tax_id", "tax_note"),
)
generate(operations.update_customer, arguments="CUSTOMER_ID")
generate_reader(
    "customers list", endpoints.list_customers, "id", "name", "email", "prepaid", "tax_percent", "payment_days"
)
generate_reader("customers show", endpoints.get_customer, arguments="CUSTOMER_ID")
