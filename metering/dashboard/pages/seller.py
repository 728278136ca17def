"""The seller, whose details every invoice shows."""

from metering.billing.seller import IN_SETTINGS, seller_of
from metering.core.config import Seller
from metering.dashboard.blocks import Block, Facts, Field, Form, Link, Notice, Page
from metering.dashboard.page_request import PageRequest, url
from metering.dashboard.routing import screen
from metering.operations.seller import remove_seller, set_seller


@screen("/seller", "admin")
def seller(request: PageRequest) -> Page:
    with request.ledger.db.read() as connection:
        found = seller_of(request.ledger, connection)
    fields = _fields(found or Seller(name=""))
    blocks: list[Block]
    if request.ledger.config.seller:
        blocks = [Notice(IN_SETTINGS), Facts("On invoices", {field.label: field.value for field in fields})]
    else:
        note = (
            "Documents that are already issued keep the old details. "
            "If [seller] is ever added to the settings file, it takes precedence over this."
        )
        blocks = [Form("On invoices", fields, {"save": "Save seller"}, note, folded=False, edits=True)]
        if found:
            note = "For internal chargeback, which needs statements and no invoices."
            blocks.append(Form("Remove the seller", [], {"remove": "Remove seller"}, note, is_final=True))
        else:
            blocks.insert(0, Notice("There is no seller yet, so a month would get statements, not invoices.", "warn"))
    return Page("Seller", blocks, "Who issues the invoices", [Link("Month end", url("periods"))])


seller.runs("save", set_seller, "Invoices are now from “{name}”.")
seller.runs("remove", remove_seller, "The seller is removed.")


def _fields(it: Seller) -> list[Field]:
    return [
        Field("name", "Name", it.name, hint="Your legal name.", required=True),
        Field("email", "Email", it.email or "", hint="Where customers write to."),
        Field("tax_id", "Tax id", it.tax_id or "", hint="Such as a VAT number. Needed if you charge tax."),
        Field("country", "Country", it.country or "", hint="Two letters, such as DE. E-invoices need it."),
        Field("address", "Address", it.address, "area"),
        Field("payment_details", "How to pay", it.payment_details or "", "area", hint="Such as an IBAN and a bank."),
    ]
