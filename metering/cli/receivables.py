"""Commands for payments, receivables and write-offs."""

from metering.api import receivables as endpoints
from metering.cli.generated import generate, generate_reader
from metering.operations import payments, receivables

_PAYMENT = "id", "customer_id", "kind", "received_on", "invoice", "reference", "reversed_at", "amount"
_RECEIVABLE = "number", "customer_id", "due_at", "status", "days_overdue", "total", "amount_due"
_AGING = "customer_id", "current", "days_1_30", "days_31_60", "days_61_90", "over_90", "unapplied"

generate(payments.add_payment, *_PAYMENT, field_argument="customer_id")
generate(payments.reverse_payment, *_PAYMENT, arguments="PAYMENT_ID")
generate_reader("payments list", endpoints.list_payments, *_PAYMENT)
generate_reader("payments show", endpoints.get_payment, arguments="PAYMENT_ID")
generate(receivables.write_off, *_RECEIVABLE, "written_off")
generate_reader("receivables list", endpoints.list_receivables, *_RECEIVABLE)
generate_reader("receivables aging", endpoints.get_aging, *_AGING)
