"""Endpoints for entries."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from metering.api.routing import MAX_PAGE, Call, Endpoints, Page, Paging
from metering.billing.disputes import entries_of_line
from metering.core.errors import NotFound
from metering.ledger.archived import may_be_archived
from metering.reports import listing
from metering.reports.filters import Filters
from metering.reports.query import FilterQuery
from metering.reports.views import EntryView, entry_views

endpoints = Endpoints()


class EntryQuery(FilterQuery, frozen=True):
    order: Literal["asc", "desc"] = "asc"
    cursor: Annotated[str, Meta(description="The `next_cursor` of the page before.")] | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 100


class EntryPage(Page[EntryView], frozen=True, omit_defaults=True):
    """Pass `next_cursor` as `cursor` for the next page. `warnings` names any archived months that are left out."""

    warnings: list[str] = msgspec.field(default_factory=list)


def filters_of(call: Call, query: FilterQuery) -> Filters:
    """The filters that were asked for, narrowed to what the caller may see."""
    query.check_access(call.principal)
    customer_id, key_id = call.principal.narrow(query.customer_id, query.key_id)
    filters = replace(query, customer_id=customer_id, key_id=key_id).filters(call.ledger.zone)
    with call.ledger.db.read() as connection:
        query.check_owners(connection, call.principal)
        if query.invoice_line is None:
            return filters
        return replace(filters, extra=entries_of_line(connection, query.invoice_line, call.principal.customer_id))


@endpoints.get("/entries", "any")
def list_entries(call: Call, query: EntryQuery) -> EntryPage:
    """List entries, oldest first.

    To follow the ledger, pass the last id that you have as `after`. No entry is ever skipped or repeated.
    """
    filters, cursor = filters_of(call, query), Paging(query.cursor).after_number
    with call.ledger.db.read() as connection:
        warnings = listing.check_archives(connection, filters)
        page = listing.list_entries(
            connection, filters, limit=query.limit, cursor=cursor, descending=query.order == "desc"
        )
        views = entry_views(connection, page.entries, call.ledger.currency, costs=call.principal.sees_costs)
    return EntryPage(views, None if page.next_cursor is None else str(page.next_cursor), warnings)


@endpoints.get("/entries/{id}", "any")
def get_entry(call: Call, id: int) -> EntryView:
    """Show an entry."""
    visible = filters_of(call, FilterQuery())
    with call.ledger.db.read() as connection:
        entry = listing.get_entry(connection, id, visible)
        if entry is None:
            raise NotFound(f"There is no entry {id}.{may_be_archived(connection)}")
        return entry_views(connection, [entry], call.ledger.currency, costs=call.principal.sees_costs)[0]
