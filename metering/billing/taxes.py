"""Which tax rate each line takes, and what a document comes to at each of its rates."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction

from msgspec.structs import replace

from metering.billing.documents import Invoice, Line, Tax
from metering.core.currency import round_parts, tax_on


def at_their_rates(
    lines: Sequence[Line], present: Tax, history: Sequence[Invoice], charged_again: Mapping[int, tuple[str, Tax]]
) -> tuple[list[Line], list[Tax]]:
    """A line about an earlier month takes the rate at which that month was invoiced, and any other the `present` one.

    `history` is the customer's earlier documents, oldest first. `charged_again` has the invoice's number and the rate
    for each adjustment, by entry id, that charges again what went back twice. Each rate comes back with its subtotal.
    """
    first: dict[str, tuple[Invoice, Decimal]] = {}
    for invoice in history:
        for line in invoice.lines:
            if line.kind not in ("credit_note", "rounding") and not line.charges_again:
                first.setdefault(line.concerns or invoice.period, (invoice, invoice.tax_percent_of(line)))
    rated: list[Line] = []
    rates: dict[Decimal, Tax] = {}
    for line in lines:
        # Rounding comes last, and joins a rate that the document already has.
        rate = next(iter(rates.values()), present) if line.kind == "rounding" else present
        if line.concerns in first:
            invoice, percent = first[line.concerns]
            line = replace(line, corrects=invoice.number or None if line.kind == "correction" else None)
            if percent != present.percent:
                rate = Tax(percent=percent, note=invoice.tax_at(percent).note)
        elif line.entry_id and line.entry_id in charged_again:
            number, tax = charged_again[line.entry_id]
            line = replace(line, corrects=number)
            if tax.percent != present.percent:
                rate = Tax(percent=tax.percent, note=tax.note)
        rate = rates.get(rate.percent, rate)
        fee = rate.fee_nanos + line.amount_nanos * (line.category == "plan_fee")
        rates[rate.percent] = replace(rate, subtotal_nanos=rate.subtotal_nanos + line.amount_nanos, fee_nanos=fee)
        rated.append(replace(line, tax_percent=rate.percent))
    return rated, sorted(rates.values(), key=lambda rate: rate is not rates.get(present.percent)) or [present]


def refundable(rates: Sequence[Tax], history: Sequence[Invoice]) -> list[int]:
    """How much of each rate's negative subtotal can go back as money: no more than was billed in money at that rate.

    Plans' fees count on neither side, or a correction would turn the credit that paid for usage into money.
    """
    billed = sums_by_rate(history, "net_without_fees_nanos")
    return [max(min(rate.fee_nanos - rate.subtotal_nanos, billed[rate.percent]), 0) for rate in rates]


def taxes_of_invoice(
    rates: Sequence[Tax], credit_nanos: int, history: Sequence[Invoice], currency: str
) -> tuple[Tax, ...]:
    """Shares an invoice's credit among its rates, and taxes what is left at each.

    A rate with a negative subtotal returns money, and so tax, only as far as money was billed at that rate.
    """
    # A customer who has never used credit was billed in money for everything, or will be.
    has_used_credit = credit_nanos or any(document.credit_applied_nanos for document in history)
    creditable = [rate.subtotal_nanos - rate.fee_nanos for rate in rates]
    nets = [min(nanos, 0) for nanos in creditable]
    if has_used_credit:
        nets = [-nanos for nanos in refundable(rates, history)]
    charges = [max(nanos, 0) for nanos in creditable]
    rest = sum(creditable) - credit_nanos - sum(nets)
    charged = min(max(rest, 0), sum(charges))
    shares = shared(charged, charges, currency)
    nets = [net + share for net, share in zip(nets, shares, strict=True)]
    # What the charges cannot take up is credit or money that goes back, which the largest reduction caused.
    nets[creditable.index(min(creditable))] += rest - charged
    nets = [net + rate.fee_nanos for net, rate in zip(nets, rates, strict=True)]
    return tuple(
        replace(rate, credit_applied_nanos=rate.subtotal_nanos - net, tax_nanos=tax_on(net, rate.percent, currency))
        for rate, net in zip(rates, nets, strict=True)
    )


def tax_after(notes: Sequence[Invoice], net_nanos: int, percent: Decimal, currency: str) -> int:
    """Tax is rounded on all that has been credited so far, so that notes never return more of it than was charged."""
    so_far = net_nanos + sums_by_rate(notes, "net_nanos")[percent]
    return tax_on(so_far, percent, currency) - sums_by_rate(notes, "tax_nanos")[percent]


def within_tax_charged(tax_nanos: int, percent: Decimal, history: Sequence[Invoice]) -> int:
    """Each correction's tax is rounded on its own, so a note may have a minor unit less to return."""
    return max(tax_nanos, -max(sums_by_rate(history, "tax_nanos")[percent], 0))


def sums_by_rate(documents: Iterable[Invoice], figure: str) -> Counter[Decimal]:
    sums: Counter[Decimal] = Counter()
    for document in documents:
        for rate in document.tax_breakdown:
            sums[rate.percent] += getattr(rate, figure)
    return sums


def shared(nanos: int, amounts: Sequence[int], currency: str) -> list[int]:
    """Splits `nanos` in proportion to the amounts, in whole minor units that add up."""
    total = sum(amounts) or 1
    return round_parts((Fraction(amount * nanos, total) for amount in amounts), currency)
