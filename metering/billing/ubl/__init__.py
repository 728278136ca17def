"""An invoice or a credit note as UBL 2.1, under the European standard for electronic invoices, EN 16931.

What always holds: the taxable amounts, the tax and the amount to pay are the document's own. The XML is made from the
document alone, so it gives no legal reason that the operator did not. A document that would break a rule is refused.
"""

from datetime import tzinfo

from metering.billing.documents import Invoice
from metering.billing.ubl.obstacles import obstacles_to
from metering.core.errors import Conflict

CONTENT_TYPE = "application/xml"


def render_xml(invoice: Invoice, zone: tzinfo) -> bytes:
    """`zone` is the ledger's, which gives the dates that the PDF has. Raises `Conflict` with all that is missing."""
    from metering.billing.ubl.document import write_document

    if invoice.is_draft:
        raise Conflict("A draft has no number, and so no XML. Issue it first.", "xml_unavailable")
    if obstacles := obstacles_to(invoice):
        reasons = " ".join(f"{each.problem} {each.remedy}" for each in obstacles)
        raise Conflict(
            f"{invoice.number} cannot be written as XML under EN 16931. {reasons} "
            "An issued document never changes, and its credit notes copy its details, so a change helps only later "
            "invoices. Use this one's PDF.",
            "xml_unavailable",
        )
    return write_document(invoice, zone)


def xml_filename(invoice: Invoice) -> str:
    return f"{invoice.number}.xml"
