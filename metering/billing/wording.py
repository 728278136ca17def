"""A document's totals and notes in words, the same on its PDF, its page and the command line."""

from metering.billing.documents import Invoice
from metering.core.currency import format_minor
from metering.core.money import format_decimal


def money(nanos: int, currency: str) -> str:
    return f"{currency} {format_minor(nanos, currency, grouped=True)}"


def sums_of(invoice: Invoice) -> list[tuple[str, int]]:
    """The steps from the lines to the total, which is not among them."""
    taxes = invoice.tax_breakdown
    several = len(taxes) > 1
    sums = [("Subtotal", invoice.subtotal_nanos)]
    sums += [
        (
            tax.credit_label + (f", for the lines at {format_decimal(tax.percent)}%" if several else ""),
            -tax.credit_applied_nanos,
        )
        for tax in taxes
        if tax.credit_applied_nanos
    ]
    if len(sums) > 1:
        sums.append(("Net", invoice.net_nanos))
    for tax in taxes if shows_tax(invoice) else ():
        taxable = f" on {format_minor(tax.net_nanos, invoice.currency, grouped=True)}" if several else ""
        sums.append((f"Tax at {format_decimal(tax.percent)}%{taxable}", tax.tax_nanos))
    return sums


def shows_tax(invoice: Invoice) -> bool:
    return bool(invoice.seller) or any(tax.percent for tax in invoice.tax_breakdown)


def tax_notes_of(invoice: Invoice) -> list[str]:
    taxes = invoice.tax_breakdown
    return [
        f"At {format_decimal(tax.percent)}%: {tax.note}" if len(taxes) > 1 else tax.note for tax in taxes if tax.note
    ]


def not_a_tax_invoice(invoice: Invoice) -> str:
    """What a document with no seller says of itself."""
    return f"This is a record of {'prepaid credit' if invoice.credit_id else 'usage'}. It is not a tax invoice."


def corrected_by(invoice: Invoice) -> list[str]:
    """The numbers of the invoices that a document corrects."""
    return sorted({number for number in (invoice.corrects, *(line.corrects for line in invoice.lines)) if number})


def what_goes_back(invoice: Invoice) -> str:
    """How much the customer gets as credit, and how much as money. It is empty if nothing goes back."""
    credit, total, currency = -invoice.credit_applied_nanos, -invoice.total_nanos, invoice.currency
    sentences = []
    if credit > 0 and invoice.subtotal_nanos < 0:
        sentences.append(
            f"{money(credit, currency)} goes back to the customer's credit balance, to pay for later usage."
        )
    if total > 0:
        tax = f", including {money(-invoice.tax_nanos, currency)} of tax" if invoice.tax_nanos < 0 else ""
        sentences.append(f"{money(total, currency)} goes back as money{tax}. It is set against unpaid invoices first.")
    elif sentences and not total:
        sentences.append("No money is paid back, and nothing is due.")
    return " ".join(sentences)
