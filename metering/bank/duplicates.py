"""Recognises transactions that are in the ledger already: by an id that follows from the row, or by their likeness."""

import hashlib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from itertools import count, takewhile

import msgspec

from metering.bank.statement import Transaction
from metering.receivables.store import Payment
from metering.tabular.reader import heading_key

NEAR = timedelta(days=7)
"""How far the date that a person typed, or another export gave, may lie from the bank's."""

_PREFIX = "bank_"


def payment_ids(transactions: Iterable[Transaction]) -> dict[int, str]:
    """By row. Identical transfers are counted, so that each has an id of its own wherever it stands in the file.

    Ledgers hold these ids. If what goes into one changes, files that were imported before are not known again.
    """
    ids, seen = {}, Counter[bytes]()
    # A row that is not booked must not take the id of an identical one that is.
    for each in sorted(transactions, key=lambda each: each.kind != "credit"):
        if each.kind in ("credit", "pending") and each.day and each.nanos:
            texts = map(letters, (each.reference, each.payer, each.customer, each.bank_id))
            content = msgspec.json.encode([each.day, str(each.nanos), each.currency, *texts])
            seen[content] += 1
            ids[each.row] = _id_start(each) + hashlib.sha256(b"%d %b" % (seen[content], content)).hexdigest()[:24]
    return ids


def _id_start(row: Transaction) -> str:
    """With the bank's own id, this part stays the same if another export gives the transfer another date."""
    if not row.bank_id:
        return _PREFIX
    return f"{_PREFIX}{hashlib.sha256(f'{row.nanos} {letters(row.bank_id)}'.encode()).hexdigest()[:8]}-"


def part_id(payment_id: str, part: int) -> str:
    """A transfer that names several invoices is one payment for each. They count from 1."""
    return payment_id if part == 1 else f"{payment_id}_{part}"


def parts_of(payment_id: str, payments: Mapping[str, Payment]) -> list[Payment]:
    ids = (part_id(payment_id, part) for part in count(1))
    return [payments[each] for each in takewhile(payments.__contains__, ids)]


def letters(text: str) -> str:
    """A text without what differs between two exports of it: case, spaces and punctuation."""
    return heading_key(unicodedata.normalize("NFKC", text))


def _near(row: Transaction) -> list[date]:
    """The closest first."""
    assert row.day
    return [row.day + timedelta(days) for days in sorted(range(-NEAR.days, NEAR.days + 1), key=abs)]


class Unclaimed:
    """The payments that no row of a file has by its id. Each can stand for one row."""

    def __init__(self, payments: Iterable[Payment]) -> None:
        self._taken: set[str] = set()
        self._by: dict[Hashable, list[Payment]] = defaultdict(list)
        # The last of a list is taken first: the earliest payment that stands.
        for each in sorted(payments, key=lambda each: (each.reversed_at_ms is None, -each.position)):
            day, nanos = date.fromisoformat(each.received_on), each.amount_nanos
            keys: list[Hashable] = [
                ("invoice", each.customer_id, each.invoice, day, nanos),
                ("customer", each.customer_id, day, nanos),
                ("part", each.invoice, day),
                ("reference", letters(each.reference or ""), day, nanos),
                ("amount", day, nanos),
            ]
            if each.id.startswith(_PREFIX):
                keys.append(("bank_id", each.id.partition("-")[0] + "-", each.customer_id, each.invoice, day))
            elif each.reversed_at_ms is None:
                keys.append(("typed", each.customer_id, each.invoice, day, nanos))
            for key in keys:
                self._by[key].append(each)

    def for_invoice(self, row: Transaction, customer_id: str, numbers: Sequence[str | None]) -> list[Payment]:
        """One of the same day and amount that names one of these invoices. None stands for naming no invoice."""
        return self._take(("invoice", customer_id, number, row.day, row.nanos) for number in numbers)

    def for_customer(self, row: Transaction, customer_id: str) -> list[Payment]:
        return self._take([("customer", customer_id, row.day, row.nanos)])

    def for_reference(self, row: Transaction) -> list[Payment]:
        texts = filter(None, map(letters, (row.reference, *row.references)))
        return self._take(("reference", text, row.day, row.nanos) for text in texts)

    def for_parts(self, row: Transaction, numbers: Sequence[str]) -> list[Payment]:
        """Those of the same day, where the transfer may have been divided among its invoices."""
        return [each for number in numbers for each in self._take([("part", number, row.day)])]

    def typed_near(self, row: Transaction, customer_id: str, numbers: Sequence[str]) -> list[Payment]:
        """One of the same amount that was recorded by hand, for a day close to the row's."""
        days = _near(row)
        return self._take(("typed", customer_id, each, day, row.nanos) for each in (*numbers, None) for day in days)

    def for_bank_id(self, row: Transaction, customer_id: str, numbers: Sequence[str]) -> list[Payment]:
        """One with the same transaction id and amount, for a day close to the row's, such as its value date."""
        start, days = _id_start(row), _near(row) if row.bank_id else []
        return self._take(("bank_id", start, customer_id, each, day) for each in (*numbers, None) for day in days)

    def same_amount(self, row: Transaction) -> Payment | None:
        """Anyone's payment of that day and amount. It is only a hint, so it is not taken."""
        return next(self._left([("amount", row.day, row.nanos)]), None)

    def _take(self, keys: Iterable[Hashable]) -> list[Payment]:
        if found := next(self._left(keys), None):
            self._taken.add(found.id)
        return [found] if found else []

    def _left(self, keys: Iterable[Hashable]) -> Iterator[Payment]:
        for key in keys:
            payments = self._by.get(key, [])
            while payments and payments[-1].id in self._taken:
                payments.pop()
            yield from payments[-1:]
