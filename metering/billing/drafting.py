"""Makes invoices of a month's charges: their tax rates, and the credit that pays. It takes many customers at once."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from metering.accounts import Customer, get_customer
from metering.accounts.tables import customers
from metering.billing.documents import Invoice, Tax, buyer_of, due_at_ms, with_draft_ids
from metering.billing.lines import Charges, read_sums
from metering.billing.periods import Period, list_periods
from metering.billing.remainders import account_of
from metering.billing.seller import seller_of
from metering.billing.store import monthly_invoices, positions_of, usage_documents_of
from metering.billing.tables import invoices
from metering.billing.taxes import at_their_rates, refundable, taxes_of_invoice
from metering.core.config import Seller
from metering.core.currency import round_minor
from metering.core.times import now_ms
from metering.credits.application import Position, applied_from_lots, applied_to_month, with_lots_that_end
from metering.credits.history import read_activities
from metering.credits.standing import Activity
from metering.ledger.posting import Ledger


class _Past(msgspec.Struct, frozen=True, kw_only=True):
    """What a customer's invoice depends on, apart from its charges."""

    position: Position
    drafts: Sequence[Invoice]
    """Of the months that will be issued first."""
    documents: Sequence[Invoice]
    """Its issued documents and `drafts`, if a line concerns an earlier month or gives something back."""
    activity: Activity | None
    """If it has credit, and a lot that can end."""
    charged_again: Mapping[int, tuple[str, Tax]]


def drafts_of(ledger: Ledger, connection: sa.Connection, customer_ids: Sequence[str], period: Period) -> list[Invoice]:
    """Each invoice as it would be issued now, or as it has been issued."""
    found = monthly_invoices(connection, customer_ids, period.month)
    waiting = [id for id in dict.fromkeys(customer_ids) if id not in found]
    earlier: defaultdict[str, list[Invoice]] = defaultdict(list)

    def draft(ids: Sequence[str], of: Period) -> list[Invoice]:
        sums = read_sums(connection, ids, of.month, ledger.zone) if ids else {}
        charges = {id: own.charges(of.month, ledger.zone, ledger.currency) for id, own in sums.items()}
        made = compose(ledger, connection, of, charges, earlier)
        return [replace(it, lines=with_draft_ids(it.lines, it.customer_id, of.month)) for it in made]

    # Earlier months' invoices may be yet to take their share of a customer's credit.
    with_credit = _with_credit(positions_of(connection, waiting, period.month, period.end_ms))
    for other in list_periods(connection, ledger.zone) if with_credit else ():
        if other.month < period.month and other.status != "invoiced":
            issued = monthly_invoices(connection, with_credit, other.month)
            for each in draft([id for id in with_credit if id not in issued], other):
                earlier[each.customer_id].append(each)
    found |= {each.customer_id: each for each in draft(waiting, period)}
    return [found[id] for id in customer_ids]


def compose(
    ledger: Ledger,
    connection: sa.Connection,
    period: Period,
    charges: Mapping[str, Charges],
    earlier: Mapping[str, Sequence[Invoice]],
    at_ms: int | None = None,
) -> list[Invoice]:
    """An invoice for each customer in `charges`, in that order. `earlier` has the drafts that will be issued first."""
    if not (ids := list(charges)):
        return []
    rows = connection.execute(customers.select().where(customers.c.id.in_(ids))).all()
    buyers = {each.id: each for each in msgspec.convert(rows, list[Customer], from_attributes=True)}
    seller, pasts = seller_of(ledger, connection), _pasts(ledger, connection, period, charges, earlier)
    at_ms = at_ms or now_ms()
    # `get_customer` refuses one that does not exist.
    return [
        _invoice(ledger, period, seller, buyers.get(id) or get_customer(connection, id), charges[id], pasts[id], at_ms)
        for id in ids
    ]


def _with_credit(positions: Mapping[str, Position]) -> list[str]:
    return [id for id, position in positions.items() if position.credit_nanos or position.applied_nanos]


def _pasts(
    ledger: Ledger,
    connection: sa.Connection,
    period: Period,
    charges: Mapping[str, Charges],
    earlier: Mapping[str, Sequence[Invoice]],
) -> dict[str, _Past]:
    positions = positions_of(connection, list(charges), period.month, period.end_ms)
    for id in charges:
        for draft in earlier.get(id, ()):
            positions[id] = positions[id].after(draft)
    looking_back = [id for id, own in charges.items() if any(it.concerns or it.amount_nanos < 0 for it in own.lines)]
    documents = usage_documents_of(connection, looking_back)
    activities = read_activities(connection, with_lots_that_end(connection, _with_credit(positions)))
    adjusted = [id for id, own in charges.items() if any(line.kind == "adjustment" for line in own.lines)]
    again = {id: account_of(ledger, connection, id).charged_again for id in _with_credit_notes(connection, adjusted)}
    return {
        id: _Past(
            position=positions[id],
            drafts=earlier.get(id, ()),
            documents=[*documents[id], *earlier.get(id, ())] if id in documents else [],
            activity=activities.get(id),
            charged_again={entry_id: (part.number, part.tax) for entry_id, part in again.get(id, {}).items()},
        )
        for id in charges
    }


def _with_credit_notes(connection: sa.Connection, customer_ids: Sequence[str]) -> Iterable[str]:
    query = sa.select(invoices.c.customer_id).filter_by(kind="credit_note").distinct()
    return connection.scalars(query.where(invoices.c.customer_id.in_(customer_ids))).all()


def _invoice(
    ledger: Ledger, period: Period, seller: Seller | None, customer: Customer, charges: Charges, past: _Past, at_ms: int
) -> Invoice:
    subtotal = round_minor(charges.exact_nanos, ledger.currency)
    present = Tax(percent=Decimal(customer.tax_percent), note=customer.tax_note)
    lines, rates = at_their_rates(charges.lines, present, past.documents, past.charged_again)
    fee, in_money = sum(rate.fee_nanos for rate in rates), sum(refundable(rates, past.documents))
    if past.activity:
        applied = applied_from_lots(
            past.activity, past.drafts, period.start_ms, past.position, subtotal - fee, in_money
        )
    else:
        applied = applied_to_month(past.position, subtotal - fee, in_money, ledger.currency)
    taxes = taxes_of_invoice(rates, applied.credit_nanos, past.documents, ledger.currency)
    tax = sum(each.tax_nanos for each in taxes)
    return Invoice(
        customer_id=customer.id,
        period=period.month,
        issued_at_ms=at_ms,
        due_at_ms=due_at_ms(at_ms, customer, ledger.zone),
        currency=ledger.currency,
        seller=seller,
        buyer=buyer_of(customer),
        lines=tuple(lines),
        exact_nanos=charges.exact_nanos,
        estimated_nanos=charges.estimated_nanos,
        unpriced_requests=charges.unpriced_requests,
        subtotal_nanos=subtotal,
        credit_applied_nanos=applied.credit_nanos,
        grants_applied_nanos=applied.grants_nanos,
        tax_percent=taxes[0].percent,
        tax_nanos=tax,
        tax_note=taxes[0].note,
        taxes=taxes if len(taxes) > 1 else None,
        total_nanos=subtotal - applied.credit_nanos + tax,
        fee_nanos=fee,
    )
