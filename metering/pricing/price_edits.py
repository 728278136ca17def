"""Compares the rows of a downloaded price list with the prices that they were made from.

An import only adds prices. An edit that adding cannot carry out is refused, as is damage that a spreadsheet has done.
A row that was not edited adds nothing, so an old download never undoes what was changed since.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from msgspec.structs import replace

from metering.core.money import format_decimal
from metering.core.times import format_time
from metering.pricing.book import Price
from metering.tabular.reader import Row

# Excel saves a number as it shows it, which can be with as few as six digits.
_DIGITS_THAT_SURVIVE = 6
_AS_NEW = "To add the row as a new price, empty its id."
_SKIPPED = f"The row is skipped. {_AS_NEW}"


def check_edits(book: Sequence[Price], rows: Sequence[tuple[Row, Price]]) -> tuple[list[Price], list[str]]:
    """The prices that the rows mean, and a note on each row that is not taken as it stands."""
    stored, stated = set(map(_whole, book)), {_whole(price) for _, price in rows}
    # Ids may be those of another ledger, so a price that some row states exactly is no other row's original.
    unstated = [price for price in book if _whole(price) not in stated]
    by_id, by_content = {price.id: price for price in unstated}, {_content(price): price for price in unstated}
    meant, notes = [], []
    for row, price in rows:
        if _whole(price) not in stored:
            if original := by_id.get(price.id):
                price = _without_rounding(price, original)
                _check_edit(row, price, original)
                if _whole(price) == _whole(original):
                    notes.append(f"{row.where()} is price {original.id} with its digits rounded, and is skipped.")
            if original := by_content.get(_content(price)):
                _check_not_withdrawing(row, price, original)
            if not price.ever_in_force:
                notes.append(f"{row.where()} is withdrawn from its start, so it never applies, and is skipped.")
        meant.append(price)
    wanted, outdated = _without_unedited(book, [(row, price) for (row, _), price in zip(rows, meant, strict=True)])
    return wanted, notes + outdated


def _without_unedited(book: Sequence[Price], rows: Sequence[tuple[Row, Price]]) -> tuple[list[Price], list[str]]:
    """Leaves out the rows that state a stored price, and names those whose price was changed since."""
    stored: defaultdict[tuple[Any, ...], list[Price]] = defaultdict(list)
    stated: defaultdict[tuple[Any, ...], list[tuple[Row, Price]]] = defaultdict(list)
    for price in book:
        stored[price.scope, price.effective_from_ms].append(price)
    for row, price in rows:
        stated[price.scope, price.effective_from_ms].append((row, price))
    skipped, notes = set(), []
    for start, same in stated.items():
        originals = _originals([price for _, price in same], stored[start])
        last = max((original.id for original in originals if original), default=0)
        later = [price for price in stored[start] if price.id > last and price.ever_in_force]
        follows_an_edit = False
        for (row, price), original in zip(same, originals, strict=True):
            if original is None:
                follows_an_edit = True
                continue
            change = ""
            if original.withdrawn_from_ms not in (None, price.withdrawn_from_ms):
                change = f"is withdrawn from {format_time(original.withdrawn_from_ms or 0)}"
            elif later and original.id == last and later[-1].terms != price.terms:
                change = f"price {later[-1].id} has replaced"
            if change:
                notes.append(f'{row.where()} is price {original.id} for "{price.model}", which {change}. {_SKIPPED}')
            # The last one added wins, so an edit of a superseded price needs the rows after it added again.
            if change or later or not follows_an_edit:
                skipped.add(row.position)
    return [price for row, price in rows if row.position not in skipped], notes


def _originals(stated: Sequence[Price], stored: Sequence[Price]) -> list[Price | None]:
    """For rows and stored prices of one scope and start: the price that each row of a download states, if any.

    A row states the price with its id. If that has other terms, it may state a later one, which an import of the same
    edit has added. With another ledger's id it may state any. No two rows state the same price.
    """
    ids, unclaimed = {price.id for price in stored}, list(stored)
    found: list[Price | None] = []
    own = {(price.id, price.terms) for price in stated}
    for price in stated:
        equal = [each for each in unclaimed if price.id and each.terms == price.terms]
        if price.id in ids:
            equal = [each for each in equal if each.id >= price.id]
        original = next((each for each in equal if each.id == price.id or (each.id, each.terms) not in own), None)
        if original:
            unclaimed.remove(original)
        found.append(original)
    return found


def _content(price: Price) -> tuple[Any, ...]:
    return price.scope, price.effective_from_ms, price.terms


def _whole(price: Price) -> tuple[Any, ...]:
    return *_content(price), price.withdrawn_from_ms


def _check_edit(row: Row, price: Price, original: Price) -> None:
    same_start, same_terms = (
        price.effective_from_ms == original.effective_from_ms,
        price.terms == original.terms,
    )
    withdraw = f"withdraw price {original.id}"
    if price.scope != original.scope:
        if same_start and same_terms:
            raise row.refusal(
                None,
                f'price {original.id} is for "{original.model}", and an import cannot change what a price is for. '
                f"If a spreadsheet changed a name, put it back. {_AS_NEW} To replace the old one, also {withdraw}.",
            )
        return
    if same_terms and price.effective_from_ms > original.effective_from_ms and original.withdrawn_from_ms is None:
        start = format_time(original.effective_from_ms)
        raise row.refusal(
            "effective_from", f"price {original.id} would still start at {start}. To put it off, first {withdraw}."
        )
    for column, new, old in _changed_rates(price, original):
        if "." in format_decimal(old) and new >= 1000 * old > 0 and _digits(new) == _digits(old):
            problem = f"{format_decimal(new)} looks like {format_decimal(old)} without its decimal point."
            raise row.refusal(column, f"{problem} Open the file with English number formats. {_AS_NEW}")
    if same_start:
        _check_not_withdrawing(row, price, original)


def _check_not_withdrawing(row: Row, price: Price, original: Price) -> None:
    if price.withdrawn_from_ms is not None and original.in_force(price.withdrawn_from_ms):
        raise row.refusal(
            "withdrawn_from",
            f"an import withdraws nothing, so price {original.id} would go on. "
            f"Withdraw it on the Prices page, or with `metering prices withdraw {original.id}`.",
        )


def _changed_rates(price: Price, original: Price) -> Iterator[tuple[str, Decimal, Decimal]]:
    for unit, rate in price.rates.items():
        if original.rates.get(unit, rate) != rate:
            yield unit, rate, original.rates[unit]


def _digits(number: Decimal) -> str:
    return format_decimal(number).replace(".", "").strip("0")


def _without_rounding(price: Price, original: Price) -> Price:
    """Puts back the digits and the seconds that a spreadsheet drops when it saves what it shows."""
    if price.scope != original.scope:
        return price
    rounded = {unit: old for unit, new, old in _changed_rates(price, original) if _is_rounded(new, old)}
    times = {
        field: old
        for field in ("effective_from_ms", "withdrawn_from_ms")
        if (old := getattr(original, field)) and getattr(price, field) in (old - old % 1000, old - old % 60_000)
    }
    return replace(price, rates=price.rates | rounded, **times)


def _is_rounded(new: Decimal, old: Decimal) -> bool:
    last_place = Decimal(1).scaleb(old.adjusted() + 1 - max(len(_digits(new)), _DIGITS_THAT_SURVIVE))
    return abs(new - old) <= last_place / 2
