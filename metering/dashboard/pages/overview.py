"""The first page: the main figures, spending over time, and what needs attention."""

from collections.abc import Iterator

from msgspec.structs import replace

from metering.dashboard import wording
from metering.dashboard.attention import needs_attention
from metering.dashboard.blocks import Cell, Items, Link, Page, Stat, Stats, Table
from metering.dashboard.chart import spending_chart
from metering.dashboard.routing import screen
from metering.dashboard.selection import Selection
from metering.dashboard.visit import Visit, number, url
from metering.errors import Invalid
from metering.ledger.limits.allowance import allowance_of
from metering.ledger.limits.balances import balance_of
from metering.ledger.rollups.figures import Figures
from metering.money import parse_amount
from metering.reports.savings import cache_savings
from metering.reports.usage import usage_report
from metering.times import DAY_MS, bounds, now_ms

_STACKS = ("model", "customer_id", "key_id")


@screen("", "any")
def overview(visit: Visit) -> Page:
    selection, principal, stack = Selection(visit), visit.principal, visit.get("stack") or "model"
    if stack not in _STACKS:
        raise Invalid(f"stack must be one of {', '.join(_STACKS)}.")
    fields = [name for name in _STACKS if name == "model" or getattr(principal, name) is None]
    tabs = [Link(wording.label(name), visit.here(stack=name), name == stack) for name in fields]
    total = usage_report(visit.ledger, selection.filters).total
    leaders = [_leaders(visit, selection, name) for name in fields[:2]]
    return Page(
        "Overview",
        [
            selection.search(*selection.keeping("stack")),
            Stats([*_headlines(visit, selection, total), *_outlook(visit, selection, total)]),
            replace(spending_chart(visit, selection, stack, tabs=tabs if len(tabs) > 1 else ()), span="wide"),
            Items("Needs attention", list(needs_attention(visit, selection)), "All is well.", span="narrow"),
            *(replace(table, span="half" if len(leaders) > 1 else "full") for table in leaders),
        ],
        selection.describe(),
    )


def _headlines(visit: Visit, selection: Selection, total: Figures) -> Iterator[Stat]:
    earlier, requests = selection.before(), selection.url("requests")
    before = usage_report(visit.ledger, earlier).total if earlier else Figures()
    versus = ""
    if earlier and earlier.from_ms is not None and earlier.to_ms is not None:
        first, last = (wording.day(at_ms, visit.zone, year=False) for at_ms in (earlier.from_ms, earlier.to_ms - 1))
        versus = f"on {first}" if first == last else f"on {first} – {last}"

    def stat(label: str, field: str, *, more_is_good: bool = False) -> Stat:
        now, then = getattr(total, field), getattr(before, field)
        value = wording.count(now) if field == "requests" else visit.money(now)
        if then <= 0:
            return Stat(label, value, "Nothing to compare with", requests)
        change = f"{'↑' if now >= then else '↓'} {wording.percent(abs(now - then), then)}"
        return Stat(
            label, value, versus, requests, change, ("good" if now >= then else "bad") if more_is_good else "quiet"
        )

    if visit.principal.sees_costs:
        yield stat("Revenue", "amount_nanos", more_is_good=True)
        yield stat("Cost", "cost_nanos")
        margin = stat("Margin", "margin_nanos", more_is_good=True)
        share = wording.percent(total.margin_nanos, total.amount_nanos)
        yield replace(margin, label=f"Margin · {share}") if total.amount_nanos > 0 else margin
    else:
        yield stat("Spending", "amount_nanos")
    yield stat("Requests", "requests")


def _outlook(visit: Visit, selection: Selection, total: Figures) -> Iterator[Stat]:
    if selection.filters.to_ms is None or selection.filters.to_ms > now_ms():
        yield _run_rate(visit, selection)
    savings = cache_savings(visit.ledger, selection.filters)
    saved = savings.cost_nanos if visit.principal.sees_costs else savings.amount_nanos
    share = wording.percent(total.cache_read_tokens, total.input_tokens)
    note = f"{share} of input was cached" if total.cache_read_tokens else "No input was cached"
    yield Stat("Saved by caching", visit.money(saved), note, selection.url("usage"))
    principal = visit.principal
    if principal.key_id is not None:
        if (left := allowance_of(visit.ledger, principal.key_id).remaining) is not None:
            yield Stat("Left to spend", visit.money(parse_amount(left, "")), "Under the tightest limit", url("budgets"))
    elif principal.customer_id is not None:
        with visit.ledger.db.read() as connection:
            available = balance_of(connection, principal.customer_id).available_nanos
        yield visit.balance(principal.customer_id, available, url("customers", principal.customer_id))


def _run_rate(visit: Visit, selection: Selection) -> Stat:
    """This month's requests carried on at their pace so far. Fees and credit notes happen once, and count once."""
    now = now_ms()
    start_ms, end_ms = bounds("month", now, visit.zone)
    rows = usage_report(visit.ledger, replace(selection.filters, from_ms=start_ms, to_ms=end_ms), ("kind",)).rows
    so_far = sum(row.figures.amount_nanos for row in rows)
    used = sum(row.figures.amount_nanos for row in rows if row.group[0] == "usage")
    href = selection.url("requests", period=visit.this_month)
    if now - start_ms < DAY_MS:
        return Stat("Run rate", wording.NOTHING, "After the month's first day", href)
    expected = so_far + used * (end_ms - now) // (now - start_ms)
    return Stat(
        "Run rate", visit.money(expected), f"By {wording.day(end_ms - 1, visit.zone, year=False)}, at this pace", href
    )


def _leaders(visit: Visit, selection: Selection, field: str) -> Table:
    found = sorted(usage_report(visit.ledger, selection.filters, (field,)).rows, key=lambda r: -r.figures.amount_nanos)
    most, costs = max([1, *(row.figures.amount_nanos for row in found)]), visit.principal.sees_costs
    rows = []
    for row in found:
        changes, figures = selection.narrowed(field, row.group[0]), row.figures
        href = selection.url("requests", **changes) if changes else None
        cells = [
            Cell(visit.name_of(field, row.group[0]) if row.group[0] else "Adjustments", href),
            number(figures.requests, href),
            Cell("Unpriced", href, None, tone="bad")
            if figures.unpriced_requests > 0 and not figures.amount_nanos
            else visit.amount(figures.amount_nanos, href, bar=figures.amount_nanos / most),
        ]
        rows.append([*cells, visit.amount(figures.margin_nanos, href)] if costs else cells)
    noun = wording.label(field)
    return Table(
        f"{noun.lower()}s",
        f"By {noun.lower()}",
        [noun, "#Requests", *(["#Revenue", "#Margin"] if costs else ["#Spending"])],
        rows,
        "No usage in this range.",
        links=[Link("Details", selection.url("usage", group_by=field))],
        most_rows=8,
    )
