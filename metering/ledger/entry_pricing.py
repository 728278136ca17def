"""Prices entries. Settlement, imported events and rerating all come through here."""

from collections.abc import Sequence
from decimal import Decimal

from msgspec.structs import replace

from metering.ledger.entries import Entry, join_flags
from metering.ledger.posting import LedgerTransaction
from metering.pricing import PRICING_FLAGS, Charge, PriceBook, Subject, book_of, consistent, rate, store_rates

_FREE = Charge(0, 0, None, None)


def priced(txn: LedgerTransaction, entries: Sequence[Entry]) -> list[Entry]:
    """The entries with their cost, amount, rates and pricing flags, by the book as it stands in this transaction.

    Call `pricing.warm` for their providers first, so that the ledger's lock is not held while the catalogue loads.
    """
    if not entries:
        return []
    book = book_of(txn.ledger.db).current(txn.connection)
    charges = [charge_for(book, txn.ledger.currency, entry) for entry in entries]
    used = (rates for charge in charges for rates in (charge.cost_rates, charge.sell_rates) if rates)
    ids = store_rates(txn.connection, used)
    return [
        replace(
            entry,
            # The entry keeps the clamped counts that were priced, so that its figures can be worked out again.
            details=consistent(entry.usage).details if entry.details else entry.details,
            cost_nanos=charge.cost_nanos,
            amount_nanos=charge.amount_nanos,
            cost_rates_id=ids[charge.cost_rates] if charge.cost_rates else None,
            sell_rates_id=ids[charge.sell_rates] if charge.sell_rates else None,
            flags=flags_with(entry, charge),
        )
        for entry, charge in zip(entries, charges, strict=True)
    ]


def charge_for(book: PriceBook, currency: str, entry: Entry) -> Charge:
    if is_free(entry):
        return _FREE
    return rate(book, currency, subject_of(entry), entry.usage, reported_cost_of(entry))


def is_free(entry: Entry) -> bool:
    """An HTTP error and a request with no known usage cost nothing, whether or not the model has a price."""
    return entry.usage_source == "none" or (entry.status or 0) >= 400


def subject_of(entry: Entry) -> Subject:
    return Subject(
        entry.customer_id,
        entry.upstream,
        entry.provider,
        entry.requested_model,
        entry.model,
        entry.service_tier,
        entry.started_at_ms,
    )


def reported_cost_of(entry: Entry) -> Decimal | None:
    return None if entry.reported_cost is None else Decimal(entry.reported_cost)


def flags_with(entry: Entry, charge: Charge) -> str:
    """The entry's flags, with its pricing flags replaced by those of the new charge."""
    if not entry.flags and not charge.flags:
        return ""
    return join_flags(*(flag for flag in entry.flag_list if flag not in PRICING_FLAGS), *charge.flags)
