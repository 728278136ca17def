"""The first page: the main figures, spending over time, and what needs attention."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from metering.budgets.allowance import allowance_of
from metering.core.errors import Invalid
from metering.core.money import parse_amount
from metering.core.times import DAY_MS, bounds, now_ms
from metering.credits.balances import balance_of
from metering.dashboard import display, ranges
from metering.dashboard.attention import needs_attention
from metering.dashboard.blocks import Cell, Field, Items, Link, Page, Row, Rows, Search, Stat, Stats, Table
from metering.dashboard.chart import spending_chart
from metering.dashboard.figures import (
    UNKNOWN,
    amount_cell,
    balance_stat,
    left_out,
    margin_cell,
    margin_share,
    money_text,
    revenue_label,
)
from metering.dashboard.filter_bar import filter_bar, report_screen
from metering.dashboard.first_run import first_run
from metering.dashboard.page_request import PageRequest, number
from metering.dashboard.plan_blocks import plan_stats, schedule_for
from metering.dashboard.receivable_blocks import suspension_notice
from metering.dashboard.selection import Selection, group_name
from metering.ledger.archived import Archived
from metering.ledger.entries import REQUESTS_BY_KIND, last_entry_id
from metering.ledger.rollups.figures import Figures, Money
from metering.plans.tables import subscriptions
from metering.reports.corrections import with_every_unknown
from metering.reports.filters import Filters
from metering.reports.ranking import Ranking
from metering.reports.savings import cache_savings
from metering.reports.usage import UsageReport, UsageRow, usage_report

_STACKS = ("model", "customer_id", "key_id")
_LEADERS = 8


def _bar(request: PageRequest, selection: Selection | None) -> Search:
    stack = request.get("stack")
    return filter_bar(request, selection, *([Field("stack", value=stack, kind="hidden")] if stack in _STACKS else []))


@report_screen("", "Overview", _bar)
def overview(request: PageRequest, selection: Selection) -> Page:
    principal, stack = request.principal, request.get("stack") or "model"
    if stack not in _STACKS:
        raise Invalid(f"stack must be one of {', '.join(_STACKS)}.")
    checklist, found = first_run(request), needs_attention(request, selection)
    with request.ledger.db.read() as connection:
        if checklist and not last_entry_id(connection):
            return Page("Overview", [Items("Needs attention", found) if found else None, *checklist])
    fields = [name for name in _STACKS if name == "model" or getattr(principal, name) is None]
    tabs = [Link(display.label(name), request.here(stack=name), name == stack) for name in fields]
    rankings = {name: Ranking(request.ledger, selection.filters, name, _LEADERS) for name in {*fields[:2], stack}}
    total = rankings["model"].total
    leaders = [_leaders(request, selection, rankings[name]) for name in fields[:2]]
    chart = spending_chart(request, selection, rankings[stack], tabs=tabs if len(tabs) > 1 else ())
    own = principal.customer_id
    owner = [request.name_of("customer_id", own)] if own else []
    return Page(
        "Overview" if principal.sees_costs else "Your account",
        [
            *checklist,
            suspension_notice(request, request.customers[own]) if own and principal.is_among("token") else None,
            _bar(request, selection),
            Stats([*_headlines(request, selection, total), *_outlook(request, selection, total)]),
            replace(chart, span="wide"),
            Items("Needs attention" if principal.sees_costs else "Good to know", found, "All is well.", span="narrow"),
            *(replace(table, span="half" if len(leaders) > 1 else "full") for table in leaders),
        ],
        " · ".join([*owner, selection.describe()]),
    )


def _report(request: PageRequest, filters: Filters, *group_by: str) -> UsageReport:
    return with_every_unknown(request.ledger, filters, usage_report(request.ledger, filters, group_by))


def _headlines(request: PageRequest, selection: Selection, total: Figures) -> Iterator[Stat]:
    earlier, href = ranges.range_before(selection.filters, request.zone), selection.url("requests")
    before, why_not = Figures(), "Nothing to compare with"
    try:
        before = _report(request, earlier).total if earlier else before
    except Archived:  # A range that ends within an hour needs the entries.
        why_not = "The entries to compare with are archived"
    versus, are_days = "on the hours before", ranges.is_whole_days(selection.filters, request.zone)
    if are_days and earlier and earlier.from_ms is not None and earlier.to_ms is not None:
        first, last = (display.day(at_ms, request.zone, year=False) for at_ms in (earlier.from_ms, earlier.to_ms - 1))
        versus = f"on {first}" if first == last else f"on {first} – {last}"

    def compared(stat: Stat, now: int, then: int, more_is_good: bool = False) -> Stat:
        if then <= 0:
            return replace(stat, note=why_not)
        change = f"{'↑' if now >= then else '↓'} {display.percent(abs(now - then), then)}"
        stat = replace(stat, note=versus, change=change)
        return replace(stat, tone="good" if now >= then else "bad") if more_is_good else stat

    def money(label: str, name: Money, more_is_good: bool = False) -> Stat:
        stat = Stat(label, money_text(request, total, name), left_out(total, name), href)
        if stat.note:
            return stat
        # A change from a sum that left requests out would be no real change.
        then = 0 if left_out(before, name) else before.known(name) or 0
        return compared(stat, total.known(name) or 0, then, more_is_good)

    yield money(revenue_label(request), "amount", request.principal.sees_costs)
    if request.principal.sees_costs:
        yield money("Cost", "cost")
        yield money(" · ".join(filter(None, ["Margin", margin_share(total)])), "margin", True)
    yield compared(Stat("Requests", display.count(total.requests), href=href), total.requests, before.requests)


def _outlook(request: PageRequest, selection: Selection, total: Figures) -> Iterator[Stat]:
    """No set of requests adds up to these figures, so they are not links."""
    principal = request.principal
    if selection.filters.to_ms is None or selection.filters.to_ms > now_ms():
        yield _run_rate(request, selection)
    savings = cache_savings(request.ledger, selection.filters)
    saved = savings.cost_nanos if principal.sees_costs else savings.amount_nanos
    lacking = left_out(total, "cost" if principal.sees_costs else "amount") if total.cache_read_tokens else ""
    note = "No input was cached"
    if 0 < total.cache_read_tokens <= total.input_tokens:
        note = f"{display.percent(total.cache_read_tokens, total.input_tokens)} of input was cached"
    yield Stat("Saved by caching", UNKNOWN if lacking and not saved else request.money(saved), lacking or note)
    if principal.key_id is not None:
        if (left := allowance_of(request.ledger, principal.key_id).remaining) is not None:
            yield Stat("Left to spend", request.money(parse_amount(left, "")), "Under the tightest limit")
    elif principal.customer_id is not None:
        with request.ledger.db.read() as connection:
            balance = balance_of(connection, principal.customer_id)
        schedule = schedule_for(request, principal.customer_id)
        yield balance_stat(request, balance, has_plan=bool(schedule.plans))
        yield from plan_stats(request, schedule, balance)


def _run_rate(request: PageRequest, selection: Selection) -> Stat:
    """This month's requests carried on at their pace so far.

    Fees, credit notes and what is booked late for earlier months happen once, and count once.
    """
    now, label = now_ms(), "Run rate" if request.principal.sees_costs else "Expected this month"
    start_ms, end_ms = bounds("month", now, request.zone)
    if now - start_ms < DAY_MS:
        return Stat(label, display.NOTHING, "After the month's first day")
    month = replace(selection.filters, from_ms=start_ms, to_ms=end_ms)
    report = _report(request, month, "kind")
    total = report.total
    if total.known("amount") is None:
        return Stat(label, UNKNOWN, left_out(total, "amount"))
    late = replace(month, to_ms=start_ms + 1, only_late=True)
    used = sum(row.figures.amount_nanos for row in report.rows if REQUESTS_BY_KIND[row.group[0]])
    used -= usage_report(request.ledger, late).total.amount_nanos
    expected = total.amount_nanos + used * (end_ms - now) // (now - start_ms)
    note = left_out(total, "amount") or f"By {display.day(end_ms - 1, request.zone, year=False)}, at this pace"
    return Stat(label, request.money(expected), note + ", before any plan's terms" * _has_plans(request, selection))


def _has_plans(request: PageRequest, selection: Selection) -> bool:
    """Their terms are booked only by the month's close, so its entries so far lack them."""
    wanted = subscriptions.select().limit(1)
    if customer_id := selection.filters.customer_id:
        wanted = wanted.filter_by(customer_id=customer_id)
    with request.ledger.db.read() as connection:
        return connection.execute(wanted).first() is not None


def _leaders(request: PageRequest, selection: Selection, found: Ranking) -> Table:
    field, costs = found.field, request.principal.sees_costs
    most = max([1, *(row.figures.amount_nanos for row in found[:1])])

    def name_of(row: UsageRow) -> str:
        return group_name(request, field, row.group[0])

    def cells(row: UsageRow) -> Row:
        figures, href = row.figures, selection.url("requests", **selection.narrowed([(field, row.group[0])]))
        return [
            Cell(name_of(row), href),
            number(figures.requests, href),
            *([margin_cell(request, figures, href)] if costs else []),
            amount_cell(request, figures, href, bar=figures.amount_nanos / most),
        ]

    def make(shown: Sequence[UsageRow]) -> list[Row]:
        request.look_up(field, (row.group[0] for row in shown))
        return list(map(cells, shown))

    noun = display.label(field)
    return Table(
        f"{noun.lower()}s",
        f"By {noun.lower()}",
        [noun, "#Requests", *["#Margin"] * costs, f"#{revenue_label(request)}"],
        Rows(found, name_of, make),
        "No usage in this range.",
        links=[Link("Details", selection.url("usage", group_by=field))],
        most_rows=_LEADERS,
    )
