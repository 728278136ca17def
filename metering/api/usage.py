"""Endpoints for reports of usage and of refusals."""

from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType
from starlette.responses import Response

from metering.api.downloads import download, warning_header
from metering.api.entries import filters_of
from metering.api.routing import Call, Endpoints, Page, Paging
from metering.ledger.rollups.calendar import Bucket
from metering.ledger.rollups.figures import Money
from metering.reports.groups import GROUPS
from metering.reports.query import FilterQuery
from metering.reports.refusals import RefusalCount, cursor_of, list_refusals
from metering.reports.usage import parse_group_by, usage_report
from metering.reports.usage_views import usage_csv, usage_json
from metering.tabular.writer import CONTENT_TYPE

# A report of this size is sent whole, so that it never waits its turn behind an export.
_SMALL_ROWS = 10_000

endpoints = Endpoints()


class UsageQuery(FilterQuery, frozen=True):
    group_by: Annotated[str, Meta(description=f"A comma list of {', '.join(GROUPS)} and tag:NAME.")] = ""
    bucket: Bucket | None = None
    format: Literal["json", "csv"] = "json"


class UsageTotal(msgspec.Struct, frozen=True, kw_only=True):
    """`cost` and `amount` sum what is known, and `margin` is that of the requests that have both.

    `unpriced_requests`, `unknown_cost_requests` and `unknown_margin_requests` count what each leaves out. `unknown`
    names those that are zero only for that reason. Those who may not see costs get nothing about cost or margin.
    """

    requests: int
    uncached_input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    reasoning_tokens: int
    cost: str | UnsetType = UNSET
    amount: str
    margin: str | UnsetType = UNSET
    estimated_amount: str
    unpriced_requests: int
    unknown_cost_requests: int | UnsetType = UNSET
    unknown_margin_requests: int | UnsetType = UNSET
    amount_without_cost: str | UnsetType = UNSET
    cost_without_amount: str | UnsetType = UNSET
    unknown: list[Money]
    units: dict[str, str]


class UsageGroup(UsageTotal, frozen=True, kw_only=True):
    """It also has a field for each name in `group_by`. `bucket` is the start of its hour, day, week or month."""

    bucket: str | None


class UsageAnswer(msgspec.Struct, frozen=True):
    currency: str
    data: list[UsageGroup]
    total: UsageTotal
    warnings: list[str] | UnsetType = UNSET


@endpoints.get("/usage", "any", media=["text/csv"])
def get_usage(call: Call, query: UsageQuery) -> UsageAnswer | Response:
    """Sum entries by time and by any of their fields."""
    ledger, costs = call.ledger, call.principal.sees_costs
    group_by, zone = parse_group_by(query.group_by), query.zone(ledger.zone)
    report = usage_report(ledger, filters_of(call, query), group_by, query.bucket, zone)
    if query.format == "csv":
        file = download(usage_csv(report, ledger.currency, costs=costs), CONTENT_TYPE, "usage.csv")
        file.headers.update(warning_header(" ".join(report.warnings)))
        return file
    pieces = usage_json(report, ledger.currency, costs=costs)
    if len(report.rows) <= _SMALL_ROWS:
        return Response(b"".join(pieces), media_type="application/json")
    return download(pieces, "application/json")


class RefusalQuery(Paging, frozen=True):
    start: Annotated[str, Meta(description="A date or a time. Its hour is included.")] | None = msgspec.field(
        default=None, name="from"
    )
    to: Annotated[str, Meta(description="A date or a time, not included.")] | None = None
    customer_id: str | None = None
    key_id: str | None = None


@endpoints.get("/refusals", "any")
def get_refusals(call: Call, query: RefusalQuery) -> Page[RefusalCount]:
    """Count the requests that the proxy refused, by hour, key, status and code."""
    wanted = FilterQuery(start=query.start, to=query.to, customer_id=query.customer_id, key_id=query.key_id)
    return query.page(list_refusals(call.ledger, filters_of(call, wanted), query.limit + 1, query.cursor), cursor_of)
