"""What a booking or a correction does, and what to beware of, in sentences with its figures."""

from collections.abc import Iterator, Sequence

from metering.billing import periods
from metering.core.phrases import counted
from metering.core.times import month_of
from metering.ledger.posting import Ledger
from metering.reconciliation.booking import Difference, booking_time
from metering.reconciliation.correcting import Corrections
from metering.reconciliation.results import LABELS, Reconciliation
from metering.reconciliation.wording import listed, money, signed

_COUNTS_TWICE = "would count twice, until this booking is taken back."


def booking_effects(ledger: Ledger, due: Sequence[Difference]) -> Iterator[str]:
    if not due:
        return
    with ledger.db.read() as connection:
        closed_until_ms = periods.closed_until_ms(connection)
    for each in due:
        month = month_of(booking_time(ledger, each.period, closed_until_ms), ledger.zone)
        closed = f", since {each.period} is closed" if month > each.period else ""
        cost = signed(each.cost_nanos, ledger.currency)
        outside = " It is outside the margin, like the requests of unknown cost." * each.is_outside_margin
        yield f"{LABELS[each.cause]}, {each.scope.name}: a cost of {cost} is booked in {month}{closed}.{outside}"
    cost = signed(sum(each.cost_nanos for each in due), ledger.currency)
    margin = signed(-sum(each.cost_nanos for each in due if not each.is_outside_margin), ledger.currency)
    yield f"In all, cost changes by {cost} and margin by {margin}. No customer's bill changes."


def booking_warnings(result: Reconciliation, due: Sequence[Difference]) -> Iterator[str]:
    """`result` is the comparison before the booking. Taking an earlier booking back needs no warning."""
    total, currency = result.total, result.currency
    grown = {each.cause for each in due if abs(total.parts[each.cause]) > abs(result.booked[each.cause])}
    if "unpriced" in grown:
        yield (
            f"{money(result.open['unpriced'], currency)} is for unpriced requests, which get their cost when you add "
            f"the price and rerate. After that it {_COUNTS_TWICE}"
        )
    if "estimated" in grown and result.correctable:
        yield (
            f"The statement has exact figures for {counted(len(result.correctable), 'counted request')}. Correct "
            f"those first: corrected later, their cost {_COUNTS_TWICE}"
        )
    booked = sum(result.booked.values()) + sum(each.stated_nanos for each in due)
    if grown and 2 * abs(booked) > abs(total.ledger_nanos):
        yield (
            f"This makes the cost of {result.scope.name} {money(total.ledger_nanos + booked, currency)}, where its "
            f"requests in the ledger come to {money(total.ledger_nanos, currency)}. Check that the statement is of "
            f"this upstream alone, and in {currency}, not in cents."
        )


def correction_effects(ledger: Ledger, tally: Corrections) -> Iterator[str]:
    if tally.largest is None:
        return
    currency, changes = ledger.currency, tally.amount_changes
    yield (
        f"The provider's figures replace ours in {counted(tally.requests, 'request')}: "
        f"{tally.input_change:+,} tokens in and {tally.output_change:+,} out."
    )
    yield (
        f"Cost changes by {signed(tally.cost_change_nanos, currency)}, "
        f"and what customers pay by {signed(changes.total(), currency)}."
    )
    if changed := sorted(filter(changes.get, changes), key=lambda customer: -abs(changes[customer])):
        yield f"By customer: {listed([f'{customer} {signed(changes[customer], currency)}' for customer in changed])}."
        before, after = (
            "no amount" if entry.amount_nanos is None else money(entry.amount_nanos, currency)
            for entry in tally.largest
        )
        yield f"The largest change is that of {tally.largest[0].request_id}, from {before} to {after}."
    if tally.of_closed_months:
        yield (
            f"A closed month does not change, so the correction of {counted(tally.of_closed_months, 'request')} is "
            f"booked and invoiced in {month_of(tally.closed_until_ms, ledger.zone)}."
        )


def correction_warnings(result: Reconciliation, tally: Corrections) -> Iterator[str]:
    if tally.made_free:
        yield f"The statement's figures make {counted(tally.made_free, 'request')} free to the customer."
    if tally.unpriced:
        yield f"No price applies to {counted(tally.unpriced, 'corrected request')}. Add one, and rerate."
    for column, requests in tally.unread.items():
        yield (
            f"The statement's {column} has no count in {counted(requests, 'corrected request')}, so a price by the "
            "token does not cover it. The flag unread_usage says so in the month's review."
        )
    if tally.requests and (booked := result.booked["estimated"]):
        yield (
            f"{money(booked, result.currency)} was booked for estimated requests. Take that back afterwards, "
            "or their cost counts twice."
        )
