"""Customers: who is billed, and the details that their invoices show."""

from typing import Annotated, Any

import msgspec
import sqlalchemy as sa
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import asdict, replace

from metering.accounts.tables import ACCOUNTS, customers
from metering.core.errors import Conflict, Invalid, NotFound
from metering.core.money import format_decimal, parse_decimal
from metering.core.text import check_text
from metering.db import Database, changed, upsert

DEFAULT_CUSTOMER = "default"
MAX_ID_CHARS = 128
MAX_PAYMENT_DAYS = 3650
_MAX_DETAIL_CHARS = {"address": 1000, "email": 320, "tax_id": 256, "tax_note": 1000}

PaymentDays = Annotated[int, Meta(ge=0, le=MAX_PAYMENT_DAYS)]


class Customer(msgspec.Struct, frozen=True, kw_only=True):
    """Someone who is billed. The id is chosen by the operator, and is also the name unless one is given."""

    id: str
    name: str = ""
    address: str | None = None
    email: str | None = None
    prepaid: bool = False
    tax_id: str | None = None
    tax_percent: str = "0"
    tax_note: str | None = None
    payment_days: PaymentDays = 30


class CustomerChange(msgspec.Struct, frozen=True, kw_only=True):
    """A field that is left out stays as it is, and null clears one."""

    name: str | UnsetType = UNSET
    address: str | UnsetType | None = UNSET
    email: str | UnsetType | None = UNSET
    prepaid: bool | UnsetType = UNSET
    tax_id: str | UnsetType | None = UNSET
    tax_percent: str | UnsetType = UNSET
    tax_note: str | UnsetType | None = UNSET
    payment_days: PaymentDays | UnsetType = UNSET


def create_customer(db: Database, new: Customer) -> tuple[Customer, bool]:
    """The customer, and whether this call made it. It is idempotent with the same content."""
    customer = _checked(new)
    with db.write() as connection:
        insert = upsert(connection, customers).values(asdict(customer)).on_conflict_do_nothing()
        if connection.scalar(insert.returning(customers.c.id)):
            changed(connection, ACCOUNTS)
            return customer, True
        if get_customer(connection, customer.id) != customer:
            raise Conflict(f'The customer "{customer.id}" exists with other details. Update it, or choose another id.')
    return customer, False


def get_customer(connection: sa.Connection, customer_id: str, *, lock: bool = False) -> Customer:
    """Raises `NotFound` if there is none."""
    query = customers.select().where(customers.c.id == check_text(customer_id, "customer_id"))
    row = connection.execute(query.with_for_update(key_share=True) if lock else query).mappings().first()
    if row is None:
        raise NotFound(f'There is no customer "{customer_id}".')
    return Customer(**row)


def list_customers(
    connection: sa.Connection, customer_id: str | None = None, *, after: str | None = None, limit: int | None = None
) -> list[Customer]:
    """In order of id. `customer_id` narrows the list to that one."""
    query = customers.select().order_by(customers.c.id).limit(limit)
    if customer_id is not None:
        query = query.where(customers.c.id == check_text(customer_id, "customer_id"))
    if after is not None:
        query = query.where(customers.c.id > after)
    return [Customer(**row) for row in connection.execute(query).mappings()]


def update_customer(db: Database, customer_id: str, change: CustomerChange) -> Customer:
    with db.write() as connection:
        customer = _checked(replace(get_customer(connection, customer_id, lock=True), **given(change)))
        details = {field: value for field, value in asdict(customer).items() if field != "id"}
        connection.execute(customers.update().where(customers.c.id == customer_id).values(details))
        changed(connection, ACCOUNTS)
    return customer


def given(change: msgspec.Struct) -> dict[str, Any]:
    """The fields that a change sets."""
    return {field: value for field, value in asdict(change).items() if value is not UNSET}


def _checked(customer: Customer) -> Customer:
    check_text(customer.id, "id", max_chars=MAX_ID_CHARS)
    # The id is one segment of a URL's path.
    if "/" in customer.id or customer.id in (".", "..") or not customer.id.isprintable():
        raise Invalid('id cannot be "." or "..", nor hold "/" or a control character.')
    if customer.id != customer.id.strip():
        raise Invalid("id begins or ends with a space.")
    for field, max_chars in _MAX_DETAIL_CHARS.items():
        check_text(getattr(customer, field) or "", field, max_chars=max_chars, may_be_empty=True)
    percent = parse_decimal(customer.tax_percent, "tax_percent")
    if not 0 <= percent <= 100:
        raise Invalid("tax_percent must be from 0 to 100.")
    if not 0 <= customer.payment_days <= MAX_PAYMENT_DAYS:
        raise Invalid(f"payment_days must be from 0 to {MAX_PAYMENT_DAYS}.")
    return replace(customer, name=check_text(customer.name or customer.id, "name"), tax_percent=format_decimal(percent))
