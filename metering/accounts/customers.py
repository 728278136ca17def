"""Customers: who is billed, and the details that their invoices show."""

from typing import Annotated, Any

import msgspec
import sqlalchemy as sa
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import asdict, replace

from metering.accounts.limits import AtOnce, Models, MostOutput, PerMinute, TokensPerMinute, Upstreams, check_names
from metering.accounts.tables import ACCOUNTS, SUSPENSIONS, customers
from metering.core.countries import parse_country
from metering.core.errors import Conflict, Invalid, NotFound
from metering.core.money import format_decimal, parse_decimal
from metering.core.search import matching
from metering.core.text import check_text
from metering.db import changed
from metering.db.changes import Subjects, select_changed

DEFAULT_CUSTOMER = "default"
MAX_ID_CHARS = 128
MAX_PAYMENT_DAYS = 3650
_MAX_DETAIL_CHARS = {"address": 1000, "email": 320, "tax_id": 256, "tax_note": 1000}

Printed = Annotated[str, Meta(description="As invoices show it.")]
Country = Annotated[str, Meta(description="A code of ISO 3166-1, such as DE. An invoice's XML needs it.")]
Email = Annotated[str, Meta(description="Where invoices go.")]
Prepaid = Annotated[bool, Meta(description="Whether requests need credit.")]
TaxId = Annotated[str, Meta(description="Such as a VAT number.")]
TaxPercent = Annotated[str, Meta(description="From 0 to 100.")]
TaxNote = Annotated[str, Meta(description='Such as "Reverse charge".')]
PaymentDays = Annotated[int, Meta(ge=0, le=MAX_PAYMENT_DAYS, description="From an invoice's date until it is due.")]
Suspended = Annotated[bool, Meta(description="Whether all its requests are refused.")]
SuspendAfterDays = Annotated[
    int, Meta(ge=0, le=MAX_PAYMENT_DAYS, description="Refuse its requests while an invoice is this many days overdue.")
]


class Customer(msgspec.Struct, frozen=True, kw_only=True):
    """Someone who is billed. The id is chosen by the operator, and is also the name unless one is given.

    Its limits bind all its keys together. Empty `models` or `upstreams` allow all.
    """

    id: str
    name: Printed = ""
    address: Printed | None = None
    country: Country | None = None
    email: Email | None = None
    prepaid: Prepaid = False
    tax_id: TaxId | None = None
    tax_percent: TaxPercent = "0"
    tax_note: TaxNote | None = None
    payment_days: PaymentDays = 30
    suspended: Suspended = False
    suspend_after_days: SuspendAfterDays | None = None
    models: Models = ()
    upstreams: Upstreams = ()
    max_output_tokens: MostOutput | None = None
    requests_per_minute: PerMinute | None = None
    tokens_per_minute: TokensPerMinute | None = None
    max_concurrent: AtOnce | None = None

    @property
    def has_limits(self) -> bool:
        rates = self.requests_per_minute, self.tokens_per_minute, self.max_concurrent
        return bool(self.models or self.upstreams or self.max_output_tokens or any(rates))

    def searched_text(self) -> str:
        return " ".join(filter(None, (self.id, self.name, self.email, self.tax_id)))


class CustomerChange(msgspec.Struct, frozen=True, kw_only=True):
    """A field that is left out stays as it is, and null clears one."""

    name: Printed | UnsetType = UNSET
    address: Printed | UnsetType | None = UNSET
    country: Country | UnsetType | None = UNSET
    email: Email | UnsetType | None = UNSET
    prepaid: Prepaid | UnsetType = UNSET
    tax_id: TaxId | UnsetType | None = UNSET
    tax_percent: TaxPercent | UnsetType = UNSET
    tax_note: TaxNote | UnsetType | None = UNSET
    payment_days: PaymentDays | UnsetType = UNSET
    suspended: Suspended | UnsetType = UNSET
    suspend_after_days: SuspendAfterDays | UnsetType | None = UNSET
    models: Models | UnsetType | None = UNSET
    upstreams: Upstreams | UnsetType | None = UNSET
    max_output_tokens: MostOutput | UnsetType | None = UNSET
    requests_per_minute: PerMinute | UnsetType | None = UNSET
    tokens_per_minute: TokensPerMinute | UnsetType | None = UNSET
    max_concurrent: AtOnce | UnsetType | None = UNSET


def create_customer(connection: sa.Connection, new: Customer) -> Customer:
    customer = _checked(new)
    connection.execute(customers.insert().values(asdict(customer)))
    _announce(connection, customer.id)
    return customer


def earlier_customer(connection: sa.Connection, new: Customer) -> Customer | None:
    """The customer that already has this id. Raises `Conflict` if its details differ."""
    customer = _checked(new)
    known = list_customers(connection, customer.id)
    if known and known != [customer]:
        raise Conflict(f'The customer "{customer.id}" exists with other details. Update it, or choose another id.')
    return customer if known else None


def get_customer(connection: sa.Connection, customer_id: str, *, lock: bool = False) -> Customer:
    """Raises `NotFound` if there is none."""
    query = customers.select().where(customers.c.id == check_text(customer_id, "customer_id"))
    row = connection.execute(query.with_for_update(key_share=True) if lock else query).first()
    if row is None:
        raise NotFound(f'There is no customer "{customer_id}".')
    return _customer_of(row)


def list_customers(
    connection: sa.Connection,
    customer_id: str | None = None,
    *,
    after: str | None = None,
    limit: int | None = None,
    search: str | None = None,
) -> list[Customer]:
    """In order of id. `customer_id` narrows the list to that one."""
    query = customers.select().order_by(customers.c.id).limit(None if search else limit)
    if customer_id is not None:
        query = query.where(customers.c.id == check_text(customer_id, "customer_id"))
    if after is not None:
        query = query.where(customers.c.id > after)
    with connection.execute(query) as rows:
        return matching(map(_customer_of, rows), Customer.searched_text, search, limit)


def customers_where(connection: sa.Connection, *where: sa.ColumnElement[bool]) -> list[Customer]:
    """In order of id."""
    return list(map(_customer_of, connection.execute(customers.select().where(*where).order_by(customers.c.id))))


def limited_customers(connection: sa.Connection, among: Subjects = None) -> dict[str, Customer]:
    """Those that have limits, by id."""
    row = customers.c
    numbers = row.max_output_tokens, row.requests_per_minute, row.tokens_per_minute, row.max_concurrent
    has_limits = sa.or_(row.models != [], row.upstreams != [], sa.func.coalesce(*numbers).is_not(None))
    rows = select_changed(connection, customers.select().where(has_limits), row.id, "customer", among)
    return {found.id: _customer_of(found) for found in rows}


def update_customer(connection: sa.Connection, customer_id: str, change: CustomerChange) -> Customer:
    customer = changed_customer(get_customer(connection, customer_id, lock=True), change)
    details = {field: value for field, value in asdict(customer).items() if field != "id"}
    connection.execute(customers.update().where(customers.c.id == customer_id).values(details))
    _announce(connection, customer.id)
    return customer


def changed_customer(customer: Customer, change: CustomerChange) -> Customer:
    return _checked(replace(customer, **given(change)))


def given(change: msgspec.Struct) -> dict[str, Any]:
    """The fields that a change sets."""
    return {field: value for field, value in asdict(change).items() if value is not UNSET}


def check_id(chosen: str) -> str:
    """For an id that the operator chooses. It must be usable as one segment of a URL's path."""
    check_text(chosen, "id", max_chars=MAX_ID_CHARS)
    if "/" in chosen or chosen in (".", "..") or not chosen.isprintable():
        raise Invalid('id cannot be "." or "..", nor hold "/" or a control character.')
    return chosen


def _announce(connection: sa.Connection, customer_id: str) -> None:
    for name in (ACCOUNTS, SUSPENSIONS):
        changed(connection, name, ("customer", customer_id))


def _customer_of(row: sa.Row[*tuple[Any, ...]]) -> Customer:
    return Customer(**{**row._mapping, "models": tuple(row.models), "upstreams": tuple(row.upstreams)})


def _checked(customer: Customer) -> Customer:
    check_id(customer.id)
    if customer.id != customer.id.strip():
        raise Invalid("id begins or ends with a space.")
    for field, max_chars in _MAX_DETAIL_CHARS.items():
        check_text(getattr(customer, field) or "", field, max_chars=max_chars, may_be_empty=True)
    models, upstreams = check_names(customer.models, "models"), check_names(customer.upstreams, "upstreams")
    customer = replace(customer, country=parse_country(customer.country), models=models, upstreams=upstreams)
    percent = parse_decimal(customer.tax_percent, "tax_percent")
    if not 0 <= percent <= 100:
        raise Invalid("tax_percent must be from 0 to 100.")
    return replace(customer, name=check_text(customer.name or customer.id, "name"), tax_percent=format_decimal(percent))
