"""Commands for budgets."""

from metering.api import budgets as endpoints
from metering.cli.generated import generate, generate_reader
from metering.operations import budgets as operations

_FIGURES = ("spent", "held", "remaining")
_COLUMNS = ("id", "name", "key_id", "customer_id", "tag", "end_user", "period", "hard", "limit", *_FIGURES)

generate(operations.update_budget, arguments="BUDGET_ID")
generate(operations.delete_budget, arguments="BUDGET_ID")
generate_reader("budgets list", endpoints.list_budgets, *_COLUMNS)
generate_reader("budgets show", endpoints.get_budget, arguments="BUDGET_ID")
generate_reader("budgets end-users", endpoints.list_end_users, "end_user", *_FIGURES, arguments="BUDGET_ID")
generate_reader("budgets allowance", endpoints.get_allowance, field_argument="key_id")
