"""Refuses a misspelt filter of the audit log, whose empty answer would read as if nothing had happened."""

from collections.abc import Collection
from difflib import get_close_matches

from metering.audit.log import AuditFilters, list_rows
from metering.audit.query import AuditQuery
from metering.core.errors import Invalid
from metering.ledger.posting import Ledger
from metering.operations.audit_subjects import subject_of
from metering.operations.runner import all_operations


def filters_of(ledger: Ledger, query: AuditQuery) -> AuditFilters:
    filters, operations = query.filters(ledger.zone), all_operations()
    types = {subject_of(each.name).type for each in operations}
    _check(ledger, "action", filters.action, {each.action for each in operations})
    _check(ledger, "object_type", filters.object_type, types)
    _check(ledger, "object_type", filters.history_of and filters.history_of[0], types)
    return filters


def _check(ledger: Ledger, field: str, value: str | None, known: Collection[str]) -> None:
    if value is None or value in known:
        return
    with ledger.db.read() as connection:
        # Another release may have written it.
        if list_rows(
            connection, AuditFilters(action=value) if field == "action" else AuditFilters(object_type=value), 1
        ):
            return
    (nearest,) = get_close_matches(value, known, 1, 0)
    raise Invalid(f'There is no {field.replace("_", " ")} "{value[:40]}". Did you mean {nearest}?')
