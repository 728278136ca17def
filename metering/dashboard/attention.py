"""What someone should look at. An item that counts requests has a link that opens just those."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import get_args

import sqlalchemy as sa
from msgspec.structs import replace

from metering.budgets.budgets import EACH_END_USER, Period, owned_by, period_of, read_budgets, standings
from metering.budgets.tables import budget_totals, budgets
from metering.budgets.warnings import coverage
from metering.core.times import now_ms
from metering.dashboard import display
from metering.dashboard.archive_blocks import archive_items
from metering.dashboard.blocks import Item, Link, Tone
from metering.dashboard.credit_attention import expiring_items
from metering.dashboard.mail_blocks import mail_items
from metering.dashboard.manager_blocks import self_service_items
from metering.dashboard.page_request import PageRequest, Parameter, url
from metering.dashboard.receivable_attention import receivable_items
from metering.dashboard.selection import Selection
from metering.dashboard.service_attention import MOST_OF_A_KIND, service_items
from metering.dashboard.token_attention import token_items
from metering.ledger.rollups.figures import ESTIMATED_SOURCES, Figures
from metering.ledger.tables import IS_FLAGGED, entries
from metering.reports.corrections import late_correction_times
from metering.reports.flagged import flagged_requests
from metering.reports.listing import list_entries
from metering.reports.usage import UsageReport, usage_report

NEAR_LIMIT_PERCENT = 80
# Providers fail now and then, so only this share of failures, or this many in a row, is an alarm.
FAILING_PERCENT = 10
FAILING_IN_A_ROW = 5

_CUT_SHORT: dict[str, tuple[str, str, Tone]] = {
    "client_disconnected": ("disconnect", "Billed for what was produced", "info"),
    "budget_exhausted": ("cut stream", "A hard limit was reached", "warn"),
    "interrupted": ("interrupted request", "A revoked key or a restart was the cause", "warn"),
}


def needs_attention(request: PageRequest, selection: Selection) -> list[Item]:
    """First what loses money or stops traffic, then what is only worth knowing."""
    found = [*receivable_items(request), *_usage(request, selection), *_budgets(request)]
    found += service_items(request, selection)
    found += mail_items(request, selection)
    found += expiring_items(request)
    found += self_service_items(request)
    found += token_items(request)
    found += archive_items(request, selection)
    return sorted(found, key=lambda item: ("bad", "warn", "info").index(item.tone))


def _usage(request: PageRequest, selection: Selection) -> Iterator[Item]:
    ledger, filters = request.ledger, selection.filters
    report = usage_report(ledger, filters, ("model", "outcome", "flags"))
    # A correction that is booked in another month than its request leaves both months' sums with a count that is stale.
    only_current = any(True for _ in late_correction_times(ledger, filters.from_ms, None))
    yield from _failures(request, selection, report)
    yield from _unpriced(request, selection, report, only_current)
    if request.principal.sees_costs:
        yield from _unknown_cost(request, selection, report, only_current)
        yield from _flagged(request, selection, only_current)
    yield from _estimated(request, selection, report.total)
    yield from _cut_short(selection, report)


def flagged_title(flag: str, requests: int) -> str:
    if flag == "partly_priced":
        return display.counted(requests, "partly priced request")
    return f"{display.counted(requests, 'request')} with unread usage"


def _failures(request: PageRequest, selection: Selection, report: UsageReport) -> Iterator[Item]:
    failed = _by_model((row.group[0], row.figures.requests) for row in report.rows if row.group[1] == "upstream_error")
    if not failed:
        return
    with request.ledger.db.read() as connection:
        wanted = selection.filters.also(entries.c.kind == "usage")
        latest = list_entries(connection, wanted, limit=FAILING_IN_A_ROW, descending=True).entries
    in_a_row = list(takewhile(lambda entry: entry.outcome == "upstream_error", latest))
    text = f"{_share(failed.total(), report)}On {_named(failed)}."
    if in_a_row:
        status = f", with HTTP {in_a_row[0].status}" if (in_a_row[0].status or 0) >= 400 else ""
        text += f" The last {'one' if len(in_a_row) == 1 else len(in_a_row)} failed{status}."
    is_failing = len(in_a_row) == FAILING_IN_A_ROW or failed.total() * 100 >= report.total.requests * FAILING_PERCENT
    link = _see(selection, outcome="upstream_error")
    yield Item(display.counted(failed.total(), "failed request"), text, "bad" if is_failing else "info", link)


def _unpriced(request: PageRequest, selection: Selection, report: UsageReport, only_current: bool) -> Iterator[Item]:
    if not selection.among("flag", ["unpriced"]):
        return
    rows = [row for row in report.rows if "unpriced" in (row.group[2] or "").split(",")]
    unpriced = _by_model((row.group[0], row.figures.unpriced_requests) for row in rows)
    if only_current:
        unpriced = _by_model(
            (model, _current(request, selection, model, flags).unpriced_requests)
            for model, flags in dict.fromkeys((row.group[0], row.group[2]) for row in rows)
        )
    if not unpriced:
        return
    link = _see(selection, only_current, flag="unpriced")
    if request.principal.sees_costs:
        title = display.counted(unpriced.total(), "unpriced request")
        yield Item(title, f"No price for {_named(unpriced)}.", "bad", link)
    else:
        text = f"Your spending leaves out those on {_named(unpriced)} until they have a price."
        yield Item(f"{display.counted(unpriced.total(), 'request')} not priced yet", text, "info", link)


def _current(request: PageRequest, selection: Selection, model: str | None, flags: str) -> Figures:
    """The sum of the entries that stand, found through the index of flagged entries."""
    own = sa.and_(IS_FLAGGED, entries.c.model == model, entries.c.flags == flags)
    return usage_report(request.ledger, replace(selection.filters, current=True).also(own)).total


def _unknown_cost(
    request: PageRequest, selection: Selection, report: UsageReport, only_current: bool
) -> Iterator[Item]:
    """Those that are sold all the same. The unpriced have an item of their own."""
    rows = [row for row in report.rows if "unpriced" not in (row.group[2] or "").split(",")]
    unknown = _by_model((row.group[0], row.figures.unknown_cost_requests) for row in rows)
    if unknown and only_current:
        wanted = replace(selection.filters, current=True, has=(*selection.filters.has, "amount"))
        rows = usage_report(request.ledger, wanted, ("model",)).rows
        unknown = _by_model((row.group[0], row.figures.unknown_cost_requests) for row in rows)
    if unknown:
        changes = selection.narrowed([("cost", None)]) | selection.without([("amount", None)])
        title = f"{display.counted(unknown.total(), 'request')} sold at unknown cost"
        text = f"No cost price for {_named(unknown)}, so cost and margin leave them out."
        yield Item(title, text, "warn", _see(selection, only_current, **changes))


def _flagged(request: PageRequest, selection: Selection, only_current: bool) -> Iterator[Item]:
    with request.ledger.db.read() as connection:
        found = flagged_requests(request.ledger, connection, selection.filters)
    for flagged in (each for each in found if selection.among("flag", [each.flag])):
        named = [f"{each.model}: {cause.problem}" for each in flagged.models for cause in each.causes]
        more = f" And {len(named) - MOST_OF_A_KIND} more." if len(named) > MOST_OF_A_KIND else ""
        link = _see(selection, only_current, flag=flagged.flag)
        yield Item(flagged_title(flagged.flag, flagged.requests), " ".join(named[:MOST_OF_A_KIND]) + more, "warn", link)


def _estimated(request: PageRequest, selection: Selection, total: Figures) -> Iterator[Item]:
    if total.estimated_amount_nanos <= 0:
        return
    amount = request.money(total.estimated_amount_nanos)
    whole = "the amount" if request.principal.sees_costs else "your spending"
    title = f"Part of {whole} is estimated"
    # Credits can bring the whole amount below its estimated part, or to nothing.
    if total.estimated_amount_nanos <= total.amount_nanos:
        title = f"{display.percent(total.estimated_amount_nanos, total.amount_nanos)} of {whole} is estimated"
    link = _see(selection, usage_source=selection.among("usage_source", ESTIMATED_SOURCES))
    yield Item(title, f"{amount} rests on tokens counted here, where the provider gave no count.", "info", link)


def _cut_short(selection: Selection, report: UsageReport) -> Iterator[Item]:
    for outcome, (noun, effect, tone) in _CUT_SHORT.items():
        if (requests := sum(row.figures.requests for row in report.rows if row.group[1] == outcome)) > 0:
            text = f"{_share(requests, report)}{effect}."
            yield Item(display.counted(requests, noun), text, tone, _see(selection, outcome=outcome))


def _budgets(request: PageRequest) -> Iterator[Item]:
    customer_id, key_id = request.principal.narrow(request.get("customer_id"), request.get("key_id"))
    with request.ledger.db.read() as connection:
        found = read_budgets(connection, _may_be_near_limit(request), *owned_by(customer_id, key_id))
        near = [
            each
            for each in standings(connection, found, request.zone)
            if each.spent_nanos * 100 >= each.budget.limit_nanos * NEAR_LIMIT_PERCENT
        ]
    link = Link("See budgets", url("budgets"))
    for standing in sorted(near, key=lambda each: each.remaining_nanos)[:MOST_OF_A_KIND]:
        budget, (kind, owner) = standing.budget, standing.budget.owner
        is_spent = standing.spent_nanos >= budget.limit_nanos
        state = "is spent" if is_spent else f"is at {display.percent(standing.spent_nanos, budget.limit_nanos)}"
        spent, limit = request.money(standing.spent_nanos), request.money(budget.limit_nanos)
        whose = ", by the one who has the least left" if budget.is_for_each_end_user else ""
        text = f"{request.name_of(f'{kind}_id', owner)}: {spent} of {limit}{coverage(budget)}{whose}."
        yield Item(
            f"Budget {f'“{budget.name}” ' if budget.name else ''}{state}", text, "bad" if is_spent else "warn", link
        )
    if len(near) > MOST_OF_A_KIND:
        yield Item(display.counted(len(near) - MOST_OF_A_KIND, "more budget"), "Also near the limit.", "warn", link)


def _may_be_near_limit(request: PageRequest) -> sa.ColumnElement[bool]:
    """SQLite compares large amounts only as floats, so this lets a few more through, for an exact comparison."""
    limit, spent = (sa.cast(nanos, sa.Float) for nanos in (budgets.c.limit_nanos, budget_totals.c.spent_nanos))
    starts = {period: period_of(period, now_ms(), request.zone)[0] for period in get_args(Period)}
    is_current = budget_totals.c.period_start_ms == sa.case(starts, value=budgets.c.period)
    is_high = spent * 100 >= limit * (NEAR_LIMIT_PERCENT - 1)
    has_high_total = sa.exists().where(budget_totals.c.budget_id == budgets.c.id, is_current, is_high)
    return (limit == 0) | (budgets.c.end_user == EACH_END_USER) | has_high_total


def _by_model(counts: Iterable[tuple[str | None, int]]) -> Counter[str | None]:
    """The models whose counts add up to more than nothing."""
    sums: Counter[str | None] = Counter()
    for model, count in counts:
        sums[model] += count
    return +sums


def _named(models: Counter[str | None]) -> str:
    names = [model or "requests with no model" for model, _ in models.most_common(MOST_OF_A_KIND)]
    return ", ".join(names) + (f" and {len(models) - len(names)} more" if len(models) > len(names) else "")


def _share(requests: int, report: UsageReport) -> str:
    whole = report.total.requests
    return f"{display.percent(requests, whole)} of requests. " if requests <= whole else ""


def _see(selection: Selection, only_current: bool = False, /, **changes: Parameter) -> Link:
    return Link("See them", selection.url("requests", **changes, **({"current": "true"} if only_current else {})))
