"""The names from a chart of accounts that Xero and QuickBooks need, and remembering them between exports."""

from typing import Annotated, Any, ClassVar, Literal, TypeVar

import msgspec
import sqlalchemy as sa
from msgspec import UNSET, Meta, UnsetType

from metering.core.config import AccountCodes
from metering.core.text import check_text
from metering.db import upsert
from metering.integrations.invoice_items import NO_CODES
from metering.integrations.tables import export_options

DateOrder = Literal["dmy", "mdy", "ymd"]


class Options(msgspec.Struct, frozen=True, kw_only=True):
    """The options of every export. Each subclass adds names from the chart of accounts."""

    program: ClassVar[str]
    accounts: ClassVar[dict[str, str]]
    """The options whose default is the code of an account in `[accounts]`, each with that account's name."""

    date_order: DateOrder | None = None

    def __post_init__(self) -> None:
        for name, value in msgspec.structs.asdict(self).items():
            if isinstance(value, str):
                check_text(value, name)


class XeroOptions(Options, frozen=True, kw_only=True):
    program = "xero"
    accounts: ClassVar = {"account_code": "usage_revenue"}

    account_code: str = "200"
    tax_type: str = "Tax on Sales"
    no_tax_type: str = "Tax Exempt"


class QuickBooksOptions(Options, frozen=True, kw_only=True):
    program = "quickbooks"
    accounts: ClassVar = {"item": "usage_revenue", "tax_item": "tax_payable"}

    item: str = "Services"
    tax_item: str = "Tax"
    tax_code: str | None = None
    no_tax_code: str = "No VAT"
    negative_lines: bool = False


class Change(msgspec.Struct, frozen=True, kw_only=True):
    """An option that is left out stays as it is, and null restores its default."""

    date_order: Annotated[DateOrder, Meta(description="By default mdy in USD, else dmy.")] | UnsetType | None = UNSET


class XeroChange(Change, frozen=True, kw_only=True):
    account_code: Annotated[str, Meta(description="The account for usage.")] | UnsetType | None = UNSET
    tax_type: Annotated[str, Meta(description="The tax rate's name. It may hold {percent}.")] | UnsetType | None = UNSET
    no_tax_type: Annotated[str, Meta(description="The same, for lines with no tax.")] | UnsetType | None = UNSET


class QuickBooksChange(Change, frozen=True, kw_only=True):
    item: Annotated[str, Meta(description="The product or service.")] | UnsetType | None = UNSET
    tax_item: Annotated[str, Meta(description="The product for a line of tax.")] | UnsetType | None = UNSET
    tax_code: (
        Annotated[str, Meta(description="For VAT editions. It may hold {percent}. If empty, tax is a line.")]
        | UnsetType
        | None
    ) = UNSET
    no_tax_code: Annotated[str, Meta(description="The same, for lines with no tax.")] | UnsetType | None = UNSET
    negative_lines: Annotated[bool, Meta(description="Keep them as lines of their own.")] | UnsetType = UNSET


Chosen = TypeVar("Chosen", bound=Options)


def defaults_from(codes: AccountCodes, kind: type[Options]) -> dict[str, Any]:
    return {name: code for name, account in kind.accounts.items() if (code := getattr(codes, account))}


def remembered(connection: sa.Connection, kind: type[Chosen], codes: AccountCodes = NO_CODES) -> Chosen:
    query = sa.select(export_options.c.name, export_options.c.value).filter_by(program=kind.program)
    return msgspec.convert(
        defaults_from(codes, kind) | {row.name: row.value for row in connection.execute(query)}, kind
    )


def changed(options: Chosen, change: Change, codes: AccountCodes = NO_CODES) -> Chosen:
    values = msgspec.structs.asdict(options) | _given(type(options), change)
    chosen = {name: value for name, value in values.items() if value is not None}
    return type(options)(**defaults_from(codes, type(options)) | chosen)


def remember(connection: sa.Connection, kind: type[Chosen], change: Change, codes: AccountCodes = NO_CODES) -> Chosen:
    """Each option is a row of its own, so that two changes to different ones do not undo each other."""
    options = changed(remembered(connection, kind, codes), change, codes)
    for name, value in _given(kind, change).items():
        row = {"program": kind.program, "name": name}
        # A form sends back the code that it was shown, and remembering that would hide a later change of `[accounts]`.
        if value in (None, defaults_from(codes, kind).get(name)):
            connection.execute(export_options.delete().filter_by(**row))
        else:
            insert = upsert(connection, export_options).values(**row, value=value)
            connection.execute(insert.on_conflict_do_update(index_elements=list(row), set_={"value": value}))
    return options


def _given(kind: type[Options], change: Change) -> dict[str, Any]:
    values = {name: value for name in kind.__struct_fields__ if (value := getattr(change, name)) is not UNSET}
    # A URL and a flag have no null, and having no tax code is a choice that they must be able to make.
    return values | {"tax_code": None} if values.get("tax_code") == "" else values
