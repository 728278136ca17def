"""The first page: the main figures, spending over time, and what needs attention."""

from collections.abc import Iterator

from msgspec.structs import replace

from metering.budgets.allowance import allowance_of
from metering.core.errors import Invalid
from metering.core.money import parse_amount
from metering.core.times import DAY_MS, bounds, now_ms
from metering.credits.balances import balance_of
from metering.dashboard import display
from metering.dashboard.attention import needs_attention
from metering.dashboard.blocks import Cell, Items, Link, Page, Stat, Stats, Table
from metering.dashboard.chart import spending_chart
from metering.dashboard.page_request import PageRequest, number, url
from metering.dashboard.routing import screen
from metering.dashboard.selection import Selection
from metering.ledger.rollups.figures import Figures
from metering.reports.savings import cache_savings
from metering.reports.usage import usage_report

_STACKS = ("model", "customer_id", "key_id")


@screen("", "any")
def overview(request: PageRequest) -> Page:
    selection, principal, stack = Selection(request), request.principal, request.get("stack") or "model"
    if stack not in _STACKS:
        raise Invalid(f"stack must be one of {', '.join(_STACKS)}.")
    fields = [name for name in _STACKS if name == "model" or getattr(principal, name) is None]
    tabs = [Link(display.label(name), request.here(stack=name), name == stack) for name in fields]
    total = usage_report(request.ledger, selection.filters).total
    leaders = [_leaders(request, selection, name) for name in fields[:2]]
    return Page(
        "Overview",
        [
            selection.search(*selection.keeping("stack")),
            Stats([*_headlines(request, selection, total), *_outlook(request, selection, total)]),
            replace(spending_chart(request, selection, stack, tabs=tabs if len(tabs) > 1 else ()), span="wide"),
            Items("Needs attention", list(needs_attention(request, selection)), "All is well.", span="narrow"),
            *(replace(table, span="half" if len(leaders) > 1 else "full") for table in leaders),
        ],
        selection.describe(),
    )


def _headlines(request: PageRequest, selection: Selection, total: Figures) -> Iterator[Stat]:
    earlier, requests = selection.before(), selection.url("requests")
    before = usage_report(request.ledger, earlier).total if earlier else Figures()
    versus = ""
    if earlier and earlier.from_ms is not None and earlier.to_ms is not None:
        first, last = (display.day(at_ms, request.zone, year=False) for at_ms in (earlier.from_ms, earlier.to_ms - 1))
        versus = f"on {first}" if first == last else f"on {first} – {last}"

    def stat(label: str, field: str, *, more_is_good: bool = False) -> Stat:
        now, then = getattr(total, field), getattr(before, field)
        value = display.count(now) if field == "requests" else request.money(now)
        if then <= 0:
            return Stat(label, value, "Nothing to compare with", requests)
        change = f"{'↑' if now >= then else '↓'} {display.percent(abs(now - then), then)}"
        return Stat(
            label, value, versus, requests, change, ("good" if now >= then else "bad") if more_is_good else "quiet"
        )

    if request.principal.sees_costs:
        yield stat("Revenue", "amount_nanos", more_is_good=True)
        yield stat("Cost", "cost_nanos")
        margin = stat("Margin", "margin_nanos", more_is_good=True)
        share = display.percent(total.margin_nanos, total.amount_nanos)
        yield replace(margin, label=f"Margin · {share}") if total.amount_nanos > 0 else margin
    else:
        yield stat("Spending", "amount_nanos")
    yield stat("Requests", "requests")


def _outlook(request: PageRequest, selection: Selection, total: Figures) -> Iterator[Stat]:
    if selection.filters.to_ms is None or selection.filters.to_ms > now_ms():
        yield _run_rate(request, selection)
    savings = cache_savings(request.ledger, selection.filters)
    saved = savings.cost_nanos if request.principal.sees_costs else savings.amount_nanos
    share = display.percent(total.cache_read_tokens, total.input_tokens)
    note = f"{share} of input was cached" if total.cache_read_tokens else "No input was cached"
    yield Stat("Saved by caching", request.money(saved), note, selection.url("usage"))
    principal = request.principal
    if principal.key_id is not None:
        if (left := allowance_of(request.ledger, principal.key_id).remaining) is not None:
            yield Stat(
                "Left to spend", request.money(parse_amount(left, "")), "Under the tightest limit", url("budgets")
            )
    elif principal.customer_id is not None:
        with request.ledger.db.read() as connection:
            available = balance_of(connection, principal.customer_id).available_nanos
        yield request.balance(principal.customer_id, available, url("customers", principal.customer_id))


def _run_rate(request: PageRequest, selection: Selection) -> Stat:
    """This month's requests carried on at their pace so far. Fees and credit notes happen once, and count once."""
    now = now_ms()
    start_ms, end_ms = bounds("month", now, request.zone)
    rows = usage_report(request.ledger, replace(selection.filters, from_ms=start_ms, to_ms=end_ms), ("kind",)).rows
    so_far = sum(row.figures.amount_nanos for row in rows)
    used = sum(row.figures.amount_nanos for row in rows if row.group[0] == "usage")
    href = selection.url("requests", period=request.this_month)
    if now - start_ms < DAY_MS:
        return Stat("Run rate", display.NOTHING, "After the month's first day", href)
    expected = so_far + used * (end_ms - now) // (now - start_ms)
    return Stat(
        "Run rate",
        request.money(expected),
        f"By {display.day(end_ms - 1, request.zone, year=False)}, at this pace",
        href,
    )


def _leaders(request: PageRequest, selection: Selection, field: str) -> Table:
    found = sorted(
        usage_report(request.ledger, selection.filters, (field,)).rows, key=lambda r: -r.figures.amount_nanos
    )
    most, costs = max([1, *(row.figures.amount_nanos for row in found)]), request.principal.sees_costs
    rows = []
    for row in found:
        changes, figures = selection.narrowed(field, row.group[0]), row.figures
        href = selection.url("requests", **changes) if changes else None
        cells = [
            Cell(request.name_of(field, row.group[0]) if row.group[0] else "Adjustments", href),
            number(figures.requests, href),
            Cell("Unpriced", href, None, tone="bad")
            if figures.unpriced_requests > 0 and not figures.amount_nanos
            else request.amount(figures.amount_nanos, href, bar=figures.amount_nanos / most),
        ]
        rows.append([*cells, request.amount(figures.margin_nanos, href)] if costs else cells)
    noun = display.label(field)
    return Table(
        f"{noun.lower()}s",
        f"By {noun.lower()}",
        [noun, "#Requests", *(["#Revenue", "#Margin"] if costs else ["#Spending"])],
        rows,
        "No usage in this range.",
        links=[Link("Details", selection.url("usage", group_by=field))],
        most_rows=8,
    )
