"""What a controller is told at the month end: the whole review, and what closing and issuing would do."""

from metering.billing import closing
from metering.billing.credit_invoices import unpaid_beside_usage
from metering.billing.issuing import awaiting_issue
from metering.billing.numbering import next_in_series, number_of
from metering.billing.omissions import omissions_of_months
from metering.billing.period_views import OvertakenView, ReviewView, review_view
from metering.billing.periods import Period, get_period, list_periods
from metering.billing.review import month_totals, review, unpriced_of
from metering.billing.seller import seller_of
from metering.billing.stale_prices import stale_prices
from metering.billing.terms import term_entries
from metering.billing.totals import Totals, totals_to_issue
from metering.core.currency import format_minor
from metering.core.money import format_nanos
from metering.core.phrases import counted
from metering.core.text import quoted_names
from metering.ledger.posting import Ledger
from metering.ledger.rollups.figures import Figures, Money
from metering.operations.runner import Preview
from metering.reconciliation.overtaken import overtaken_bookings

_CHARGED_LATER = "What they use is charged in the first open month."
_IF_OVERRIDDEN = {
    "open_requests": _CHARGED_LATER,
    "deferred_work": _CHARGED_LATER,
    "silent_replicas": "What they have yet to report is charged in the first open month.",
    "set_aside": "They are charged only if they are retried, and then in the first open month.",
    "unpriced": "They are invoiced at zero. If you price them later, they are charged in the first open month.",
}


def shown_review(ledger: Ledger, month: str) -> ReviewView:
    return review_view(review(ledger, month), ledger.currency, overtaken_up_to(ledger, month))


def overtaken_up_to(ledger: Ledger, month: str) -> list[OvertakenView]:
    """The overtaken bookings of the month, and of the earlier ones that would be closed with it."""
    with ledger.db.read() as connection:
        earlier = [each.month for each in list_periods(connection, ledger.zone) if not each.is_closed]
        months = [*(each for each in earlier if each < month), month]
        found = [booking for each in months for booking in overtaken_bookings(ledger, connection, each)]
    views = (
        OvertakenView(period=it.period, cost=format_nanos(it.amount_nanos), problem=it.problem, remedy=it.remedy)
        for it in found
    )
    return list(dict.fromkeys(views))


def close_preview(ledger: Ledger, month: str, force: bool) -> Preview:
    close = closing.foresee_close(ledger, month, force=force)
    if not close.months:
        return Preview()
    totals = {each: total for each, total in month_totals(ledger, close.months).items() if total != Figures()}
    months = month if len(close.months) == 1 else f"{len(close.months):,} months, {close.months[0]} to {month},"
    effects = [
        f"This closes {months} for good. Later usage, fees, credit and corrections fall in the first open month.",
        *(f"{each}: {_totals(ledger, total)}." for each, total in totals.items()),
    ]
    warnings = [f"{blocker.problem} {_IF_OVERRIDDEN[blocker.code]}" for blocker in close.overridden]
    with ledger.db.read() as connection:
        periods = [get_period(connection, each, ledger.zone) for each in close.months]
        terms = term_entries(connection, close.months, ledger.zone)
    if terms:
        holders = counted(len({entry.customer_id for entry in terms}), "customer")
        total = _money(ledger, sum(entry.amount_nanos or 0 for entry in terms))
        effects.append(f"It books plans' fees, allowances, discounts and minimums for {holders}: {total} in all.")
    warnings += _stale_warnings(ledger, periods) + _unpaid_credit_warnings(ledger, periods)
    return Preview(effects, warnings + [f"{each.problem} {each.remedy}" for each in overtaken_up_to(ledger, month)])


def issue_preview(ledger: Ledger, month: str) -> Preview:
    by_month = {period.month: totals_to_issue(ledger, period) for period in awaiting_issue(ledger, month)}
    if not (count := sum(totals.documents for totals in by_month.values())):
        return Preview()
    with ledger.db.read() as connection:
        series, first = next_in_series(ledger, connection, "invoice")
        noun = "invoice" if seller_of(ledger, connection) else "statement"
    numbers = " to ".join(dict.fromkeys(number_of(series, first + place) for place in (0, count - 1)))
    effects = [
        f"This issues {counted(count, noun)}, {numbers}.",
        *(f"{each}: {_sums(ledger, totals)}." for each, totals in by_month.items() if totals.documents),
        "An issued document never changes. Only a credit note can correct it.",
    ]
    return Preview(effects, issue_warnings(ledger, month))


def issue_warnings(ledger: Ledger, month: str) -> list[str]:
    waiting = awaiting_issue(ledger, month)
    lacking = omissions_of_months(ledger, [period.month for period in waiting])
    warnings = _stale_warnings(ledger, waiting) + [f"{omission.problem} {omission.remedy}" for omission in lacking]
    with ledger.db.read() as connection:
        for period in waiting:
            if (unpriced := unpriced_of(ledger, connection, period)).requests:
                requests = counted(unpriced.requests, "unpriced request")
                warnings.append(
                    f"The documents of {period.month} charge nothing for {requests}. "
                    "That month's review shows how to charge them in the first open month."
                )
    return warnings


def _unpaid_credit_warnings(ledger: Ledger, periods: list[Period]) -> list[str]:
    """A payment that is recorded after the close lets its lot pay for none of these months."""
    with ledger.db.read() as connection:
        numbers = unpaid_beside_usage(connection, periods[0].start_ms, periods[-1].end_ms)
    if not numbers:
        return []
    return [
        f"Credit invoices are unpaid: {quoted_names(numbers)}. Their customers' usage is billed in money. "
        "If one was paid in time, record that payment before the close."
    ]


def _stale_warnings(ledger: Ledger, periods: list[Period]) -> list[str]:
    return [f"{each.problem(ledger.currency)} {each.remedy}" for each in stale_prices(ledger, periods)]


def _totals(ledger: Ledger, total: Figures) -> str:
    def said(money: Money) -> str:
        nanos, left_out = total.known(money), total.left_out_of(money)
        if nanos is None:
            return "unknown"
        return _money(ledger, nanos) + (f" (leaves out {counted(left_out, 'request')})" if left_out > 0 else "")

    return f"{counted(total.requests, 'request')}, revenue {said('amount')}, cost {said('cost')}"


def _sums(ledger: Ledger, totals: Totals) -> str:
    after = f" and after {_money(ledger, totals.credit_nanos)} of credit" if totals.credit_nanos else ""
    sums = f"{_money(ledger, totals.total_nanos)} in all, with {_money(ledger, totals.tax_nanos)} of tax{after}"
    return f"{counted(totals.documents, 'customer')}, {sums}"


def _money(ledger: Ledger, nanos: int) -> str:
    return f"{format_minor(nanos, ledger.currency, grouped=True)} {ledger.currency}"
