"""Prices entries. Settlement, imported events and rerating all come through here."""

from collections.abc import Sequence
from decimal import Decimal

from msgspec.structs import replace

from metering.ledger.entries import Entry, join_flags
from metering.ledger.posting import LedgerTransaction
from metering.ledger.steps import divide_by_rates, steps_of
from metering.pricing import PRICING_FLAGS, Charge, PriceBook, Subject, book_of, consistent, rate, store_rates
from metering.usage.readings import Usage

_FREE = Charge(0, 0, None, None)


def priced(txn: LedgerTransaction, entries: Sequence[Entry]) -> list[Entry]:
    """The entries with their cost, amount, rates and pricing flags, by the book as it stands in this transaction.

    An entry whose steps have different rates is followed by further entries: see `divided`.
    Call `pricing.warm` for their providers first, so that the ledger's lock is not held while the catalogue loads.
    """
    if not entries:
        return []
    book = book_of(txn.ledger.db).current(txn.connection)
    if any(entry.steps for entry in entries):
        entries = [part for entry in entries for part in divided(book, txn.ledger.currency, entry)]
    charges = [charge_for(book, txn.ledger.currency, entry) for entry in entries]
    # Rates are slow to hash, and a batch's charges share a few objects, so they are looked up by identity.
    used = {id(charge.cost_rates): charge.cost_rates for charge in charges}
    used |= {id(charge.sell_rates): charge.sell_rates for charge in charges}
    stored = store_rates(txn.connection, filter(None, used.values()))
    ids = {identity: stored[rates] if rates else None for identity, rates in used.items()}
    return [
        replace(
            entry,
            # The entry keeps the clamped counts that were priced, so that its figures can be worked out again.
            details=consistent(entry.usage).details if entry.details else entry.details,
            cost_nanos=charge.cost_nanos,
            amount_nanos=charge.amount_nanos,
            cost_rates_id=ids[id(charge.cost_rates)],
            sell_rates_id=ids[id(charge.sell_rates)],
            flags=flags_with(entry, charge),
        )
        for entry, charge in zip(entries, charges, strict=True)
    ]


def divided(book: PriceBook, currency: str, entry: Entry) -> list[Entry]:
    """The entry, or one for each side if a price's threshold lies between the prompt sizes of its steps."""
    if not entry.steps:
        return [entry]

    def rates_of(step: Usage) -> object:
        charge = charge_for(book, currency, entry, step)
        return charge.cost_rates, charge.sell_rates

    return divide_by_rates(entry, rates_of)


def charge_for(book: PriceBook, currency: str, entry: Entry, step: Usage | None = None) -> Charge:
    """An entry with steps is priced at the prompt size of `step`, or of its first."""
    if is_free(entry):
        return _FREE
    if entry.steps and step is None:
        step = next(iter(steps_of(entry).values()))
    return rate(
        book,
        currency,
        subject_of(entry),
        entry.usage,
        reported_cost_of(entry),
        requests=entry.requests,
        prompt_tokens=step.input_tokens if step else None,
    )


def is_free(entry: Entry) -> bool:
    """An HTTP error, unknown usage and what the provider waives cost nothing, whether or not the model has a price."""
    return entry.usage_source == "none" or (entry.status or 0) >= 400 or "waived" in entry.flags


def subject_of(entry: Entry) -> Subject:
    return Subject(
        entry.customer_id,
        entry.upstream,
        entry.provider,
        entry.requested_model,
        entry.model,
        entry.service_tier,
        entry.started_at_ms,
        entry.region,
    )


def reported_cost_of(entry: Entry) -> Decimal | None:
    return None if entry.reported_cost is None else Decimal(entry.reported_cost)


def flags_with(entry: Entry, charge: Charge) -> str:
    """The entry's flags, with its pricing flags replaced by those of the new charge."""
    if not entry.flags and not charge.flags:
        return ""
    return join_flags(*(flag for flag in entry.flag_list if flag not in PRICING_FLAGS), *charge.flags)
