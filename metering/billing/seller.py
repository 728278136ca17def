"""Who issues the invoices: `[seller]` in the settings if it is there, and otherwise the one in the database."""

from typing import Annotated, Literal

import msgspec
import sqlalchemy as sa
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import asdict, replace

from metering.accounts.customers import Country, given
from metering.billing import tables
from metering.core.config import Seller
from metering.core.countries import parse_country
from metering.core.errors import Conflict, Invalid
from metering.core.text import check_text
from metering.db import upsert
from metering.ledger.posting import Ledger, LedgerTransaction

IN_SETTINGS = (
    "The seller is set by [seller] in the settings file, which takes precedence. "
    "Change it there and restart, or remove that table to keep the seller in the database."
)

_MAX_DETAIL_CHARS = {"address": 1000, "email": 320, "tax_id": 256, "payment_details": 1000}


class SellerChange(msgspec.Struct, frozen=True, kw_only=True):
    """A field that is left out stays as it is, and null clears one. The first change needs a name."""

    name: Annotated[str, Meta(description="The legal name.")] | UnsetType = UNSET
    address: Annotated[str, Meta(description="The postal address.")] | UnsetType | None = UNSET
    country: Country | UnsetType | None = UNSET
    tax_id: Annotated[str, Meta(description="Such as a VAT number.")] | UnsetType | None = UNSET
    email: Annotated[str, Meta(description="Where customers write to.")] | UnsetType | None = UNSET
    payment_details: Annotated[str, Meta(description="How to pay, such as a bank account.")] | UnsetType | None = UNSET


class SellerView(msgspec.Struct, frozen=True, kw_only=True):
    """Every field is null while there is no seller."""

    name: str | None = None
    address: str | None = None
    country: str | None = None
    tax_id: str | None = None
    email: str | None = None
    payment_details: str | None = None
    source: Literal["settings", "database"] | None = None


def seller_of(ledger: Ledger, connection: sa.Connection) -> Seller | None:
    if ledger.config.seller:
        return ledger.config.seller
    row = connection.execute(tables.seller.select()).first()
    return None if row is None else msgspec.convert(row, Seller, from_attributes=True)


def seller_view(ledger: Ledger, seller: Seller | None) -> SellerView:
    if seller is None:
        return SellerView()
    return SellerView(**asdict(seller), source="settings" if ledger.config.seller else "database")


def change_seller(txn: LedgerTransaction, change: SellerChange) -> Seller:
    """The ledger's lock keeps two changes from undoing each other, also before there is a row to lock."""
    check_changeable(txn.ledger)
    before = seller_of(txn.ledger, txn.connection)
    if before is None and change.name is UNSET:
        raise Invalid("name is required, since there is no seller yet.")
    texts = {field: (text or "").strip() for field, text in given(change).items()}
    for field, max_chars in _MAX_DETAIL_CHARS.items():
        check_text(texts.get(field, ""), field, max_chars=max_chars, may_be_empty=True)
    values = {field: text if field in ("name", "address") else text or None for field, text in texts.items()}
    if "country" in values:
        values["country"] = parse_country(values["country"])
    seller = replace(before or Seller(name=""), **values)
    check_text(seller.name, "name")
    insert = upsert(txn.connection, tables.seller).values(id=1, **asdict(seller))
    txn.connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=asdict(seller)))
    return seller


def remove_seller(txn: LedgerTransaction) -> None:
    check_changeable(txn.ledger)
    txn.connection.execute(tables.seller.delete())


def check_changeable(ledger: Ledger) -> None:
    if ledger.config.seller:
        raise Conflict(IN_SETTINGS, "seller_in_settings")
