"""A sum of entries as cells and headline figures, the same on every page. `href` opens those entries.

Each says how many requests it leaves out, and is "Unknown" where it would be zero for that reason alone.
"""

from msgspec.structs import replace

from metering.credits.balances import Balance
from metering.dashboard import display
from metering.dashboard.blocks import Cell, Stat
from metering.dashboard.page_request import PageRequest
from metering.ledger.rollups.figures import Figures, Money
from metering.reports.filters import Filters
from metering.reports.usage import usage_report

UNKNOWN = "Unknown"


def amount_cell(request: PageRequest, figures: Figures, href: str | None, *, bar: float | None = None) -> Cell:
    return _cell(request, figures, "amount", href, bar)


def cost_cell(request: PageRequest, figures: Figures, href: str | None) -> Cell:
    return _cell(request, figures, "cost", href)


def margin_cell(request: PageRequest, figures: Figures, href: str | None) -> Cell:
    return _cell(request, figures, "margin", href)


def amount_stat(request: PageRequest, label: str, figures: Figures, note: str, href: str | None) -> Stat:
    return Stat(label, money_text(request, figures, "amount"), left_out(figures, "amount") or note, href)


def cost_stat(request: PageRequest, figures: Figures, href: str | None) -> Stat:
    note = left_out(figures, "cost") or "What upstreams charge"
    return Stat("Cost", money_text(request, figures, "cost"), note, href)


def margin_stat(request: PageRequest, figures: Figures, href: str | None) -> Stat:
    note = " · ".join(filter(None, [margin_share(figures), left_out(figures, "margin")]))
    return Stat("Margin", money_text(request, figures, "margin"), note, href)


def revenue_label(request: PageRequest) -> str:
    """What the amount is to the visitor."""
    return "Revenue" if request.principal.sees_costs else "Spending"


def balance_stat(request: PageRequest, balance: Balance, *, has_plan: bool) -> Stat:
    """A customer who pays in arrears has usage to be invoiced, not a negative balance."""
    lacking = left_out(usage_report(request.ledger, Filters(customer_id=balance.customer_id)).total, "amount")
    if request.customers[balance.customer_id].prepaid:
        label = "Credit and allowance" if balance.allowance_nanos else "Credit available"
        return Stat(label, request.money(balance.available_nanos), lacking or "Requests are refused at zero")
    credit_nanos = balance.available_nanos - max(balance.allowance_nanos - balance.held_nanos, 0)
    if credit_nanos > 0:
        return Stat("Credit available", request.money(credit_nanos), lacking or "After usage not yet invoiced")
    if has_plan:
        note = "After allowance and credit. The draft has the plan's other terms"
        return Stat("Usage not yet invoiced", request.money(-credit_nanos), lacking or note)
    return Stat("Not yet invoiced", request.money(-credit_nanos), lacking or "Before tax, after any credit")


def margin_share(figures: Figures) -> str:
    """Of the revenue whose cost is known. It is empty if there is none."""
    whole = figures.amount_with_cost_nanos
    return display.percent(figures.margin_nanos, whole) if whole > 0 else ""


def money_text(request: PageRequest, figures: Figures, money: Money) -> str:
    nanos = figures.known(money)
    return UNKNOWN if nanos is None else request.money(nanos)


def left_out(figures: Figures, money: Money) -> str:
    """Such as `Leaves out 3 unpriced requests`, or nothing if the sum is whole."""
    requests = figures.left_out_of(money)
    if requests <= 0:
        return ""
    if money == "amount" or (money == "margin" and requests == figures.unpriced_requests):
        return f"Leaves out {display.counted(requests, 'unpriced request')}"
    lacking = "cost" if requests == figures.unknown_cost_requests else "cost or price"
    return f"Leaves out {display.counted(requests, 'request')} of unknown {lacking}"


def _cell(request: PageRequest, figures: Figures, money: Money, href: str | None, bar: float | None = None) -> Cell:
    nanos = figures.known(money)
    if nanos is None:
        return Cell(UNKNOWN, href, None)
    requests = figures.left_out_of(money)
    note = f"leaves out {display.counted(requests, 'request')}" if requests > 0 else ""
    return replace(request.amount(nanos, href, bar=bar), note=note)
