"""The fields that entries are grouped by, and the condition that selects one group."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from metering.core.errors import Invalid
from metering.core.text import MAX_TAG_CHARS, check_text
from metering.ledger.tables import end_users, tag_values

GROUPS = (
    *("key_id", "customer_id", "model", "upstream", "outcome", "usage_source", "end_user"),
    *("kind", "protocol", "service_tier", "region"),
)
"""What users may group by, beside `tag:NAME`. Code may also use `flags`, `cost_rates_id` and `sell_rates_id`."""

OPTIONAL = (*GROUPS, "tags", "cost", "amount")
"""What an entry may be asked to have or to lack, beside `tag:NAME`."""

_COLUMNS = {"end_user": "end_user_id", "tags": "tag_set_id", "cost": "cost_nanos", "amount": "amount_nanos"}


def check_field(name: str, parameter: str, among: tuple[str, ...] = GROUPS) -> None:
    if name.startswith("tag:"):
        check_text(name.removeprefix("tag:"), f"{parameter}: the tag's name", max_chars=MAX_TAG_CHARS)
    elif name not in among:
        raise Invalid(f'{parameter}: "{name[:40]}" is not one of {", ".join(among)} or tag:NAME.')


def column_of(field: str) -> str:
    return "tag_set_id" if field.startswith("tag:") else _COLUMNS.get(field, field)


def in_group(source: sa.Table, field: str, value: str | None) -> sa.ColumnElement[bool]:
    """On `entries` or a rollup. None is the group that lacks the field. It is never null, so it can be negated."""
    column = source.c[column_of(field)]
    if field.startswith("tag:"):
        tag = tag_values.alias()
        return _named(tag.c.value, value, (tag.c.tag_set_id == column) & (tag.c.name == field.removeprefix("tag:")))
    if field == "end_user":
        user = end_users.alias()
        return _named(user.c.text, value, user.c.id == column)
    if field in ("cost", "amount"):
        return column.is_(None)
    return sa.func.coalesce(column, 0) == 0 if field == "tags" else sa.func.coalesce(column, "") == (value or "")


def in_any_group(source: sa.Table, groups: Iterable[tuple[str, str | None]]) -> sa.ColumnElement[bool]:
    """The values of a plain column make one list, which is far quicker to test than a condition for each."""
    listed: dict[str, list[str]] = {}
    conditions = []
    for field, value in groups:
        if value and column_of(field) == field:
            listed.setdefault(field, []).append(value)
        else:
            conditions.append(in_group(source, field, value))
    return sa.or_(*(source.c[field].in_(values) for field, values in listed.items()), *conditions)


def _named(text: sa.ColumnElement[Any], value: str | None, row: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    return ~sa.exists().where(row, text.is_not(None)) if value is None else sa.exists().where(row, text == value)
