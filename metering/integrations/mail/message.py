"""A document as a mail message, with its PDF and its XML attached."""

from email.headerregistry import Address
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import format_datetime, make_msgid

import msgspec

from metering.billing.documents import Invoice
from metering.billing.pdf import render_pdf
from metering.billing.ubl import render_xml, xml_filename
from metering.billing.ubl.obstacles import obstacles_to
from metering.core.times import now_ms, to_datetime
from metering.integrations.mail.addresses import one_line
from metering.integrations.mail.setup import Sender
from metering.integrations.mail.wording import subject_of, text_of
from metering.ledger.posting import Ledger

_POLICY = SMTP.clone(cte_type="7bit")


class Message(msgspec.Struct, frozen=True):
    content: bytes
    message_id: str
    attachments: tuple[str, ...]
    remarks: tuple[str, ...]
    """For the operator: why the XML is left out, and what the PDF misprints."""


def message_of(ledger: Ledger, document: Invoice, due_nanos: int, sender: Sender, recipient: str) -> Message:
    """`recipient` has passed `plain_address`."""
    mail = EmailMessage(_POLICY)
    mail["From"] = Address(_header_text(sender.name), addr_spec=sender.address)
    mail["To"] = recipient
    mail["Subject"] = _header_text(subject_of(document))
    mail["Date"] = format_datetime(to_datetime(now_ms(), ledger.zone))
    mail["Message-ID"] = message_id = make_msgid(domain=sender.domain)
    mail["Auto-Submitted"] = "auto-generated"  # So that no out-of-office reply comes back.
    mail.set_content(text_of(document, due_nanos, ledger.zone), cte="quoted-printable")
    pdf = render_pdf(ledger, document)
    files, remarks = {pdf.filename: ("pdf", pdf.content)}, [pdf.warning] if pdf.warning else []
    if cause := lacks_xml(document):
        remarks.append(cause)
    else:
        files[xml_filename(document)] = "xml", render_xml(document, ledger.zone)
    for name, (subtype, content) in files.items():
        mail.add_attachment(content, maintype="application", subtype=subtype, filename=name)
    return Message(mail.as_bytes(), message_id, tuple(files), tuple(remarks))


def lacks_xml(document: Invoice) -> str | None:
    """Why the PDF goes alone, if it does."""
    problems = [each.problem for each in obstacles_to(document)]
    return " ".join(["The PDF goes without the XML.", *problems]) if problems else None


def _header_text(text: str) -> str:
    """The library would decode an encoded word in the text, line breaks and all."""
    return one_line(text).replace("=?", "= ?")
