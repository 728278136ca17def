"""Commands for plans and subscriptions."""

from metering.api import plans as endpoints
from metering.cli.generated import generate, generate_reader
from metering.operations.plans import create_plan
from metering.operations.subscriptions import create_subscription

generate(create_plan, field_argument="id")
generate_reader("plans list", endpoints.list_plans, "id", "name", "fee", "included", "minimum", "discounts")
generate_reader("plans show", endpoints.get_plan)
generate(create_subscription, arguments="CUSTOMER_ID")
generate_reader(
    "subscriptions list",
    endpoints.list_subscriptions,
    *("id", "plan_id", "starts_on", "last_day", "status"),
    arguments="CUSTOMER_ID",
)
