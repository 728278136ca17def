"""The subject and the text of a document's mail."""

from datetime import tzinfo

from metering.billing.documents import Invoice
from metering.billing.wording import money, not_a_tax_invoice
from metering.core.times import month_bounds, to_datetime
from metering.integrations.mail.addresses import one_line


def subject_of(document: Invoice) -> str:
    return f"{document.title} {document.number}" + (f" from {document.seller.name}" if document.seller else "")


def text_of(document: Invoice, due_nanos: int, zone: tzinfo) -> str:
    """`due_nanos` is what the customer still has to pay of the total."""
    total = f"Total: {money(document.total_nanos, document.currency)}"
    paragraphs = [
        f"Hello {one_line(document.buyer.name)},",
        f"{document.title} {document.number} is attached. {_what_it_is_for(document, zone)}",
        total,
        _what_goes_back(document),
        *_how_to_pay(document, due_nanos, zone),
    ]
    if seller := document.seller:
        paragraphs.append("\n".join(filter(None, (seller.name, seller.email))))
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _what_it_is_for(document: Invoice, zone: tzinfo) -> str:
    if document.corrects:
        return f"It corrects {document.corrects}.\nReason: {one_line(document.reason or '')}"
    if document.kind == "credit_purchase":
        return "It is for prepaid credit."
    return f"It covers {to_datetime(month_bounds(document.period, zone)[0], zone):%B %Y}."


def _what_goes_back(document: Invoice) -> str:
    sentences = []
    if document.credit_applied_nanos < 0 and document.subtotal_nanos < 0:
        sentences.append(
            f"{money(-document.credit_applied_nanos, document.currency)} goes back to your credit balance."
        )
    if document.total_nanos < 0:
        sentences.append(f"{money(-document.total_nanos, document.currency)} counts in your favour.")
    return " ".join(sentences)


def _how_to_pay(document: Invoice, due_nanos: int, zone: tzinfo) -> list[str]:
    if document.total_nanos <= 0:
        return ["There is nothing to pay on it."]
    if document.seller is None:
        return [not_a_tax_invoice(document)]
    if due_nanos <= 0:
        return ["It is settled, so there is nothing to pay."]
    day, settled_nanos = to_datetime(document.due_at_ms, zone), document.total_nanos - due_nanos
    settled = f"Of that, {money(settled_nanos, document.currency)} is already settled. " if settled_nanos > 0 else ""
    amount = money(due_nanos, document.currency)
    return [
        f"{settled}Please pay {amount} by {day.day} {day:%B %Y}, quoting {document.number}.",
        document.seller.payment_details or "",
    ]
