"""The endpoint for a document's XML."""

from starlette.responses import Response

from metering.api.routing import Call, Endpoints
from metering.billing import ubl
from metering.billing.store import get_invoice
from metering.ledger.posting import Ledger

endpoints = Endpoints()


@endpoints.get("/invoices/{number}/xml", "token", media=[ubl.CONTENT_TYPE])
def get_invoice_xml(call: Call, number: str) -> Response:
    """Download an invoice or a credit note as UBL 2.1 that passes the rules of EN 16931.

    If it cannot pass, the answer is a 409 with the code `xml_unavailable`, which names all that is missing.
    """
    return xml_download(call.ledger, number, call.principal.customer_id)


def xml_download(ledger: Ledger, number: str, customer_id: str | None) -> Response:
    """With `customer_id`, another customer's document is not found."""
    with ledger.db.read() as connection:
        document = get_invoice(connection, number, customer_id)
    headers = {"Content-Disposition": f'attachment; filename="{ubl.xml_filename(document)}"'}
    return Response(ubl.render_xml(document, ledger.zone), media_type=ubl.CONTENT_TYPE, headers=headers)
