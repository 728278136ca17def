"""The commands that book an adjustment and forget an end user."""

from metering.cli.generated import generate
from metering.operations import entries as operations

generate(operations.create_adjustment, "id", "customer_id", "booked_at", "amount", "cost", "category", "reason")
generate(operations.delete_end_user, show=lambda shell, result: shell.show(result) if shell.json else None)
