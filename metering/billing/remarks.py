"""The small print under a document's totals, the same on its PDF and in its XML."""

from collections.abc import Iterator

from metering.billing.documents import Invoice
from metering.billing.wording import money, not_a_tax_invoice


def remarks_on(invoice: Invoice) -> Iterator[str]:
    if invoice.is_draft:
        yield "This is a draft. Its figures can change until it is issued, and nothing is due."
    if not invoice.seller:
        yield not_a_tax_invoice(invoice)
    if any(line.unit for line in invoice.lines):
        estimated = money(invoice.estimated_nanos, invoice.currency)
        yield (
            f"Of the subtotal, {estimated} is estimated, for want of the provider's token counts."
            if invoice.estimated_nanos
            else "No part of this amount is estimated."
        )
    if invoice.unpriced_requests > 0:
        yield "Unpriced requests cost nothing here, and may be charged in a later month."
    elif any(line.unpriced and line.quantity > 0 for line in invoice.lines):
        yield "Unpriced units cost nothing here, and may be charged in a later month."
    if grants := max(invoice.grants_applied_nanos, 0):
        yield f"Of the credit applied, {money(grants, invoice.currency)} was granted free of charge."
