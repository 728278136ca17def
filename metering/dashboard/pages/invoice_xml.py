"""A document's XML, and what its page says when there is none."""

from starlette.responses import Response

from metering.api.invoice_xml import xml_download
from metering.billing.documents import Invoice
from metering.billing.ubl.obstacles import expects_xml, obstacles_to
from metering.dashboard.blocks import Facts, Link
from metering.dashboard.page_request import PageRequest, url
from metering.dashboard.routing import screen


@screen("/invoices/{number}/xml", "token")
def invoice_xml(request: PageRequest, number: str) -> Response:
    return xml_download(request.ledger, number, request.principal.customer_id)


def xml_links(document: Invoice) -> list[Link]:
    return [] if obstacles_to(document) else [Link("Download XML", url("invoices", document.number, "xml"))]


def why_no_xml(request: PageRequest, document: Invoice) -> Facts | None:
    """No warning, since many never use XML. A customer is not told of settings that only the operator has."""
    obstacles, is_operator = obstacles_to(document), request.principal.customer_id is None
    is_expected = expects_xml(document.seller, document.buyer)
    if document.is_draft and is_expected:
        # The others are on the draft's list of what it will lack.
        obstacles = [each for each in obstacles if each.about == "figures"]
    if not obstacles or not (is_operator or (is_expected and not document.is_draft)):
        return None
    remedies = " ".join(each.remedy for each in obstacles)
    rows = {"Why": " ".join(each.problem for each in obstacles)}
    if is_operator:
        rows["Before it is issued" if document.is_draft else "For later invoices"] = remedies
    return Facts(f"It {'will have' if document.is_draft else 'has'} no XML (e-invoice)", rows)
