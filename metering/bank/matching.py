"""Decides what becomes of each row of a bank's file. It is pure, and the order of the rows does not matter."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import date
from typing import Literal

import msgspec
from msgspec.structs import replace

from metering.bank.duplicates import Unclaimed, letters, part_id, parts_of
from metering.bank.references import Finder
from metering.bank.statement import Transaction
from metering.bank.words import BALANCE_REFERENCE
from metering.core.errors import Invalid
from metering.core.phrases import money
from metering.core.text import MAX_REASON_CHARS, quoted_names
from metering.receivables.store import FIRST_DAY, Payment

Result = Literal["new", "known", "duplicate", "unmatched", "returned", "refused", "skipped"]

_BALANCE = re.compile(BALANCE_REFERENCE, re.IGNORECASE)


class Document(msgspec.Struct, frozen=True):
    customer_id: str
    total_nanos: int
    owed_nanos: int
    """What is due or written off. Of an untracked invoice, its total."""
    is_payable: bool = True


class Books(msgspec.Struct, frozen=True, kw_only=True):
    """What the ledger holds that bears on a file."""

    currency: str
    today: date
    documents: Mapping[str, Document]
    series: Collection[str]
    customer_names: Mapping[str, str]
    payments: Mapping[str, Payment]
    """At least those with the rows' ids, and those from around the rows' days."""


class Match(msgspec.Struct, frozen=True):
    transaction: Transaction
    result: Result
    id: str | None = None
    """The id that its payment has, or would have."""
    customer_id: str | None = None
    invoices: Sequence[str] = ()
    payments: Sequence[Payment] = ()
    """Those to record, if it is new. Otherwise those in the ledger that stand for it."""
    note: str = ""


def match_rows(
    transactions: Sequence[Transaction], ids: Mapping[int, str], books: Books, customer_id: str | None = None
) -> list[Match]:
    """`ids` are those of `payment_ids`. With `customer_id`, all credits are that customer's."""
    matcher = _Matcher(books, customer_id)
    in_order = sorted(transactions, key=lambda each: (each.day or date.max, ids.get(each.row, "")))
    matches = [matcher.match(each, ids.get(each.row)) for each in in_order]
    matches = _without_duplicates(_without_repeats(matches), books)
    return sorted(_with_payments(matches, books), key=lambda each: each.transaction.row)


class _Matcher:
    """What one row says when it is taken alone."""

    def __init__(self, books: Books, customer_id: str | None) -> None:
        self._books, self._customer_id = books, customer_id
        self._finder = Finder({number: each.customer_id for number, each in books.documents.items()}, books.series)
        self._by_name: dict[str, set[str]] = defaultdict(set)
        for each, name in books.customer_names.items():
            for key in filter(None, (letters(each), letters(name))):
                self._by_name[key].add(each)

    def match(self, row: Transaction, payment_id: str | None) -> Match:
        mentions = self._finder.find(row.references)
        recorded = parts_of(payment_id, self._books.payments) if payment_id else []
        if row.kind != "credit":
            return _not_a_credit(row, mentions.certain, recorded)
        if recorded:
            invoices = [each.invoice for each in recorded if each.invoice]
            note = " ".join(f"{each.id} was reversed." for each in recorded if each.reversed_at_ms is not None)
            return Match(row, "known", payment_id, recorded[0].customer_id, invoices, recorded, note)
        if not mentions.certain and _BALANCE.match(row.reference):
            return Match(row, "skipped", note="It is a balance.")
        documents = self._books.documents
        # Digits alone are taken for an invoice's number only if the amount is that invoice's too.
        borne_out = [
            each for each in mentions.possible if row.nanos in (documents[each].total_nanos, documents[each].owed_nanos)
        ]
        named = mentions.certain or (borne_out if len(borne_out) == 1 else [])
        try:
            self._check(row)
            customer_id = self._customer(row, named)
        except Invalid as error:
            return Match(row, "refused", payment_id, invoices=named, note=error.message)
        invoices = [each for each in named if documents[each].is_payable]
        notes = [f"There is no invoice {quoted_names(mentions.unknown)}."] if mentions.unknown else []
        if invoices or (customer_id and (row.customer or self._customer_id)):
            return Match(row, "new", payment_id, customer_id, invoices, note=" ".join(notes))
        if named:
            notes.append(f"{named[0]} is a credit note, which takes no payment.")
        elif mentions.possible:
            notes.append(f"It may mean {' or '.join(mentions.possible[:3])}.")
        payers = self._by_name.get(letters(row.payer), ())
        likely = customer_id or (min(payers) if len(payers) == 1 else None)
        return Match(row, "unmatched", payment_id, likely, note=" ".join(notes) or "It names no invoice.")

    def _check(self, row: Transaction) -> None:
        if row.problem or row.day is None:
            raise Invalid(row.problem)
        if not FIRST_DAY <= row.day <= self._books.today:
            raise Invalid(f"Its date, {row.day}, is not between {FIRST_DAY} and today, {self._books.today}.")

    def _customer(self, row: Transaction, named: Sequence[str]) -> str | None:
        """Whose payment it is. Refuses if the invoices, the file and the option disagree."""
        owners = {self._books.documents[number].customer_id: number for number in reversed(named)}
        if len(owners) > 1:
            whose = ", ".join(f'{number} of "{owner}"' for owner, number in sorted(owners.items())[:5])
            raise Invalid(f"It names invoices of different customers: {whose}. Record each part by hand.")
        stated = self._customer_in(row.customer) if row.customer else self._customer_id
        if self._customer_id not in (None, stated):
            raise Invalid(f'It is from "{stated}", and the import is for "{self._customer_id}".')
        if not owners:
            return stated
        ((owner, number),) = owners.items()
        payers = {stated} if stated else self._by_name.get(letters(row.payer), {owner})
        if owner not in payers:
            raise Invalid(
                f'It is from the customer "{min(payers)}", and {number} belongs to another, "{owner}". '
                "Record it by hand for the right one."
            )
        return owner

    def _customer_in(self, cell: str) -> str:
        found = {cell} if cell in self._books.customer_names else self._by_name.get(letters(cell), set())
        if len(found) != 1:
            raise Invalid(f'No single customer has the id or the name "{cell[:60]}". Write the id, or empty the cell.')
        return min(found)


def _not_a_credit(row: Transaction, named: Sequence[str], recorded: Sequence[Payment]) -> Match:
    if standing := [each for each in recorded if each.reversed_at_ms is None]:
        note = f"{row.problem} Yet it is recorded as {standing[0].id}. If the money went back, reverse that."
        return Match(row, "returned", None, standing[0].customer_id, named, standing, note)
    if named and row.kind == "debit":
        note = f"A debit names {named[0]}. If it takes a payment back, reverse that, or record a refund."
        return Match(row, "returned", invoices=named, note=note)
    if named and row.kind == "other":
        return Match(
            row, "refused", invoices=named, note=f"{row.problem} Yet it names {named[0]}. Complete or delete it."
        )
    return Match(row, "skipped", invoices=named, note=row.problem)


def _without_repeats(matches: Sequence[Match]) -> list[Match]:
    """Two exports in one file repeat a transaction. Only the bank's own id tells that from a second transfer."""
    first: dict[Transaction, Match] = {}
    found = {}
    for each in sorted(matches, key=lambda each: (each.result != "known", each.transaction.row)):
        row = each.transaction
        earlier = first.setdefault(replace(row, row=0), each) if row.bank_id else each
        if earlier is not each and each.result in ("new", "unmatched"):
            note = f"It repeats row {earlier.transaction.row}, with the same transaction id."
            found[row.row] = replace(each, result="duplicate", note=note)
    return [found.get(each.transaction.row, each) for each in matches]


def _without_duplicates(matches: Sequence[Match], books: Books) -> list[Match]:
    """Holds back the rows that were recorded by hand, or from an export that words them differently."""
    claimed = {payment.id for each in matches for payment in each.payments}
    others = Unclaimed(each for each in books.payments.values() if each.id not in claimed)

    def overpays(each: Match) -> bool:
        return sum(books.documents[number].owed_nanos for number in each.invoices) < (each.transaction.nanos or 0)

    # The closest likeness comes first, for all rows, so that no row takes what another has a better claim to.
    searches: list[tuple[Result, Callable[[Match, Transaction, str], list[Payment]]]] = [
        ("new", lambda each, row, customer: others.for_invoice(row, customer, each.invoices)),
        ("new", lambda each, row, customer: others.for_invoice(row, customer, [None])),
        ("new", lambda each, row, customer: [] if each.invoices else others.for_customer(row, customer)),
        ("new", lambda each, row, _: others.for_parts(row, each.invoices) if len(each.invoices) > 1 else []),
        ("new", lambda each, row, customer: others.for_bank_id(row, customer, each.invoices)),
        ("unmatched", lambda each, row, _: others.for_reference(row)),
        ("unmatched", lambda each, row, customer: others.for_customer(row, customer)),
        (
            "new",
            lambda each, row, customer: (
                others.typed_near(row, customer, each.invoices) if each.invoices and overpays(each) else []
            ),
        ),
    ]
    found = list(matches)
    for result, search in searches:
        for index, each in enumerate(found):
            if each.result == result and (alike := search(each, each.transaction, each.customer_id or "")):
                note = f"It looks like {' and '.join(_described(payment, books.currency) for payment in alike)}."
                found[index] = replace(each, result="duplicate", payments=alike, note=note)
    for index, each in enumerate(found):
        if each.result == "unmatched" and (same := others.same_amount(each.transaction)):
            found[index] = replace(each, note=f"{each.note} It may be {_described(same, books.currency)}.")
    return found


def _described(payment: Payment, currency: str) -> str:
    amount = money(payment.amount_nanos, currency)
    reversed_ = "" if payment.reversed_at_ms is None else ", reversed"
    return f'the payment {payment.id} ({amount} from "{payment.customer_id}" on {payment.received_on}{reversed_})'


def _with_payments(matches: Sequence[Match], books: Books) -> Iterator[Match]:
    """Each invoice that a row names gets what it is owed, in the order named, and the last one gets the rest."""
    owed = {number: books.documents[number].owed_nanos for each in matches for number in each.invoices}
    for each in matches:
        row = each.transaction
        if each.result != "new":
            yield each
            continue
        assert each.id and each.customer_id and row.day and row.nanos
        left = row.nanos
        parts: dict[str | None, int] = {}
        for number in each.invoices:
            if nanos := min(left, owed[number]):
                parts[number], left = nanos, left - nanos
                owed[number] -= nanos
        note = each.note
        if left:
            last = next(reversed(parts or each.invoices), None)
            parts[last] = parts.get(last, 0) + left
            if last:
                note += f" It is {money(left, books.currency)} more than is due on {' and '.join(each.invoices)}."
        payments = [
            Payment(
                id=part_id(each.id, part),
                customer_id=each.customer_id,
                amount_nanos=nanos,
                received_on=row.day.isoformat(),
                reference=row.reference[:MAX_REASON_CHARS] or None,
                invoice=invoice,
            )
            for part, (invoice, nanos) in enumerate(parts.items(), 1)
        ]
        yield replace(each, payments=payments, note=note.strip())
