"""Tells a visitor that what a page says of single requests leaves out those that are archived."""

from metering.billing.periods import Period
from metering.dashboard.blocks import Item, Link, Notice
from metering.dashboard.page_request import PageRequest, url
from metering.dashboard.selection import Selection
from metering.ledger.archived import archives_in, are_archived

_CONSEQUENCE = "Their totals are whole, but their requests cannot be listed, explained or priced again."


def archive_items(request: PageRequest, selection: Selection) -> list[Item]:
    title = _news(request, selection.filters.from_ms, selection.filters.to_ms)
    return [Item(title, _CONSEQUENCE, "info", _link(request))] if title else []


def archive_notice(request: PageRequest, period: Period) -> Notice | None:
    news = _news(request, period.start_ms, period.end_ms)
    return Notice(f"{news}. {_CONSEQUENCE}", "info", _link(request)) if news else None


def _news(request: PageRequest, from_ms: int | None, to_ms: int | None) -> str:
    with request.ledger.db.read() as connection:
        return are_archived(found) if (found := archives_in(connection, from_ms, to_ms)) else ""


def _link(request: PageRequest) -> Link | None:
    return Link("Archives", url("archives")) if request.principal.is_among("admin") else None
