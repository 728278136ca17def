"""What a person can say about a file that does not explain itself."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

DateOrder = Literal["day-first", "month-first"]
DecimalMark = Literal["point", "comma"]
Column = Annotated[str, Meta(max_length=200, description="A heading, or a column's number from 1.")]


class FileOptions(msgspec.Struct, frozen=True, kw_only=True):
    date_order: Annotated[DateOrder, Meta(description="How to read 01/02/2026.")] | None = None
    decimal_mark: Annotated[DecimalMark, Meta(description="How to read 1,250 and 1.250.")] | None = None
    date_column: Column | None = None
    amount_column: Column | None = None
    credit_column: Column | None = None
    debit_column: Column | None = None
    direction_column: Column | None = None
    reference_columns: Annotated[
        tuple[Column, ...], Meta(max_length=50, description="Headings or numbers. Their cells are joined.")
    ] = ()
    currency_column: Column | None = None
    status_column: Column | None = None
    payer_column: Column | None = None
    customer_column: Column | None = None
    booked_status: Annotated[str, Meta(description="The bank's word for a row that is final.")] | None = None
