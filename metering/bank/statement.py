"""Reads a bank's CSV file into transactions. What is wrong with one row stays with that row, as its `problem`."""

import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date
from functools import cache, partial
from itertools import chain, islice
from typing import Literal

import msgspec

from metering.bank import words
from metering.bank.columns import count_known, currency_of, direction_of, find_columns, is_currency, looks_like_a_date
from metering.bank.options import FileOptions
from metering.bank.words import Role, word_key
from metering.core.currency import minor_digits, minor_nanos
from metering.core.errors import Invalid, TooLarge
from metering.core.money import to_nanos
from metering.tabular.cells import Ambiguous, can_mean, day_comes_first, decimal_marks, parse_day, parse_money, sign_in
from metering.tabular.lines import text_lines
from metering.tabular.reader import heading_key
from metering.tabular.records import HEADER_WITHIN_LINES, SEPARATORS, find_header, plain_text, records

MAX_BYTES = 16 * 2**20
MAX_ROWS = 50_000
MAX_COLUMNS = 200

Encoding = Literal["utf-8", "windows-1252"]
Kind = Literal["credit", "debit", "pending", "other"]

_OTHER_ENCODING = (
    'Many banks write Windows-1252: give that encoding (--encoding windows-1252), or save it as "CSV UTF-8".'
)
_BALANCE = re.compile(words.BALANCE, re.IGNORECASE)
_STATED_CURRENCY = re.compile(
    rf"(?i:{words.CURRENCY_LABEL})\W+([A-Z]{{3}})\b|(?i:{words.BALANCE}).{{0,80}}[0-9][.,][0-9]{{2}}\W+([A-Z]{{3}})\b"
    rf"|\b([A-Z]{{3}})[ -](?i:{words.ACCOUNT_WORD})\b|(?i:{words.ACCOUNT_WORD})\W+(?:in |en )?([A-Z]{{3}})\b"
)
_DIRECTION_AFTER = re.compile(r"(?<=[0-9€$£]) ?(CR|DR|DB|[CDHS])\.?\Z", re.IGNORECASE)
_THOUSANDS = re.compile(r"[.,](?=[0-9]{3}(?![0-9]))")
_NOTHING = ("", "-", "–", "—")


class Transaction(msgspec.Struct, frozen=True, kw_only=True):
    row: int
    kind: Kind
    """`pending` is any row that is not booked, and `other` a line such as a balance."""
    day: date | None = None
    nanos: int | None = None
    """Without its sign."""
    currency: str | None = None
    """Only if it is not the ledger's."""
    references: tuple[str, ...] = ()
    payer: str = ""
    customer: str = ""
    bank_id: str = ""
    problem: str = ""
    """Why it cannot be taken as a payment, in sentences."""

    @property
    def reference(self) -> str:
        return " ".join(self.references)


class Statement(msgspec.Struct, frozen=True):
    transactions: list[Transaction]
    columns: dict[str, list[str]]
    """The headings that were read, by role."""
    rows_above: int
    """Titles and lines about the account."""


def text_of(content: bytes, name: str, encoding: Encoding) -> str:
    return "".join(_lines(content, name, encoding))


def read_statement(content: bytes, name: str, currency: str, options: FileOptions) -> Statement:
    """`content` is UTF-8, and `currency` the ledger's."""
    lines = _lines(content, name, "utf-8")
    top = list(islice(lines, HEADER_WITHIN_LINES))
    found = find_header(top, name, partial(count_known, options=options))
    above, separator = found or (0, _separator_without_header(top, name, options))
    filled = (row for row in records(chain(top[above:], lines), name, separator, above) if any(row[1]))
    header = next(filled, (0, []))[1] if found else []
    rows = [row for row in islice(filled, MAX_ROWS + 1) if row[1] != header]
    if len(rows) > MAX_ROWS or next(filled, None):
        raise TooLarge(f"{name} has more than {MAX_ROWS:,} rows. Export a shorter period.")
    usual_width = max(Counter(len(cells) for _, cells in rows).most_common(1), default=(0, 0))[0]
    if not found:
        header = [str(number) for number in range(1, usual_width + 1)]
    if len(header) > MAX_COLUMNS:
        raise TooLarge(f"{name} has more than {MAX_COLUMNS} columns. Delete those that are not needed.")
    padded = [[*map(plain_text, cells[: len(header)]), *[""] * (len(header) - len(cells))] for _, cells in rows]
    reader = _Reader(header, padded, options, currency, top[:above], f"{name}, row {above + 1}")
    # A separator inside a value that has no quotes moves the rest of its row to the right.
    unheaded = next((at + 1 for at in reversed(range(len(header))) if header[at] or at in reader.used), 0)
    shifted = f"It has a value under no heading. Put quotes round a value that holds {separator!r}."
    transactions = [
        reader.read(position, cells, shifted if any(raw[unheaded:]) or len(raw) > max(usual_width, len(header)) else "")
        for (position, raw), cells in zip(rows, padded, strict=True)
    ]
    return Statement(transactions, reader.headings(), above)


def _lines(content: bytes, name: str, encoding: Encoding) -> Iterator[str]:
    if len(content) > MAX_BYTES:
        raise TooLarge(f"{name} is larger than {MAX_BYTES // 2**20} MiB. Export a shorter period.")
    return text_lines(io.BytesIO(content), name, _OTHER_ENCODING, "UTF-8" if encoding == "utf-8" else encoding)


def _separator_without_header(top: list[str], name: str, options: FileOptions) -> str:
    """The one that leaves dates in the column whose number was given."""
    if not re.fullmatch("[1-9][0-9]?", options.date_column or ""):
        raise Invalid(
            f"{name} has no header that is known. Name the date, amount and reference columns by their headings or "
            "numbers (--date-column 1 --amount-column 3 --reference-column 2)."
        )
    index = int(options.date_column or "") - 1

    def dates(separator: str) -> int:
        cells = (cell for line in top for cell in line.split(separator)[index : index + 1])
        return sum(map(looks_like_a_date, cells))

    return max(SEPARATORS, key=dates)


class _Reader:
    """Reads rows by what the whole file shows: its columns, the order in its dates, and its currency."""

    def __init__(
        self,
        header: list[str],
        rows: Sequence[Sequence[str]],
        options: FileOptions,
        currency: str,
        titles: list[str],
        where: str,
    ) -> None:
        self._header, self._currency = header, currency
        self._columns = columns = find_columns(header, rows, options, where)
        self.used = {index for indexes in columns.values() for index in indexes}
        day_first = day_comes_first(row[index] for row in rows for index in columns["date"])
        self._parse_day = cache(
            partial(parse_day, day_first=options.date_order == "day-first" if options.date_order else day_first)
        )
        money = [*columns["amount"], *columns["credit"], *columns["debit"], *columns["balance"]]
        self._mark = {"point": ".", "comma": ",", None: None}[options.decimal_mark]
        # Elsewhere a bank writes no third decimal, so 1.250 is in doubt whatever the other amounts show.
        if self._mark is None and minor_digits(currency) == 3:
            marks = decimal_marks(row[index] for row in rows for index in money)
            self._mark = marks.pop() if len(marks) == 1 else None
        self._booked = words.BOOKED | {"", word_key(options.booked_status or "")}
        self._heading_currency = {index: currency_of(header[index]) for index in money}
        stated = chain(self._heading_currency.values(), map(_currency_in_title, titles))
        self._account_currency = next(filter(None, stated), None)

    def headings(self) -> dict[str, list[str]]:
        return {
            role: [self._header[index] or str(index + 1) for index in indexes[: None if role == "reference" else 1]]
            for role, indexes in self._columns.items()
            if indexes and role != "balance"
        }

    def read(self, position: int, cells: list[str], problem: str) -> Transaction:
        texts = (" ".join(cells[index].split()) for index in self._columns["reference"])
        made = partial(
            Transaction,
            row=position,
            references=tuple(text for text in dict.fromkeys(texts) if text not in ("", "NOTPROVIDED")),
            payer=" ".join(self._cell(cells, "payer").split()),
            customer=self._cell(cells, "customer"),
            bank_id=self._cell(cells, "id"),
        )
        written_day, status = self._cell(cells, "date"), self._cell(cells, "status")
        problems = [problem]
        day = nanos = sign = None
        try:
            day = self._parse_day(written_day)
        except Invalid as error:
            problems.append(self._fault(self._columns["date"][0], cells, error, "date order"))
        try:
            nanos, sign = self._amount(cells)
        except Invalid as error:
            problems.append(error.message)
        signs = [each for each in (_currency_in_cell(self._cell(cells, "currency")), sign) if each] or [
            self._account_currency or ""
        ]
        foreign = next((each for each in signs if each and not can_mean(each, self._currency)), None)
        made = partial(made, day=day, nanos=None if nanos is None else abs(nanos), currency=foreign and foreign[:20])

        if not_booked := next((each for each in (status, written_day) if word_key(each) in words.NOT_BOOKED), None):
            return made(kind="pending", problem=f'It is not booked: "{not_booked}".')
        if day is None and (not re.search("[0-9]", written_day) or _BALANCE.search(written_day)):
            return made(kind="other", problem="It has no date.", references=tuple(filter(None, cells)))
        if nanos == 0 and not problem:
            return made(kind="other", problem="It has no amount.", references=tuple(filter(None, cells)))
        if nanos is not None and nanos < 0 and not problem:
            return made(kind="debit")
        if foreign:
            problems.append(f"It is in {foreign[:20]}, and the ledger is in {self._currency}.")
        elif nanos and nanos % minor_nanos(self._currency):
            problems.append(f"Its amount has more decimals than {self._currency} has.")
        if word_key(status) not in self._booked:
            problems.append(f'Its status "{status[:40]}" is not known. If it means booked, say so (--booked-status).')
        return made(kind="credit", problem=problem or " ".join(filter(None, problems)))

    def _cell(self, cells: list[str], role: Role) -> str:
        return cells[indexes[0]] if (indexes := self._columns[role]) else ""

    def _amount(self, cells: list[str]) -> tuple[int, str | None]:
        """Negative for a debit, and with the currency that its cell or its heading names."""
        credit, debit = self._number(cells, "credit"), self._number(cells, "debit")
        if credit[0] and debit[0]:
            raise Invalid("It has both a debit and a credit. Keep one.")
        if debit[0]:
            return -abs(debit[0]), debit[1]
        if credit[0]:
            return credit
        nanos, sign = self._number(cells, "amount")
        if nanos and self._columns["direction"]:
            written = self._cell(cells, "direction")
            where = f'Column "{self._header[self._columns["direction"][0]]}": "{written[:40]}"'
            if not (direction := direction_of(written)):
                raise Invalid(f"{where} says neither debit nor credit. Write one of those.")
            if direction > 0 > nanos:
                raise Invalid(f"{where} stands beside a negative amount. Correct one of them.")
            nanos = direction * abs(nanos)
        return nanos, sign

    def _number(self, cells: list[str], role: Role) -> tuple[int, str | None]:
        if (text := self._cell(cells, role)) in _NOTHING:
            return 0, None
        index = self._columns[role][0]
        after = _DIRECTION_AFTER.search(text)
        mark = self._mark
        # Where a currency has no minor unit, a mark before three digits separates thousands.
        if mark is None and not minor_digits(self._currency) and (thousands := _THOUSANDS.search(text)):
            mark = "." if thousands[0] == "," else ","
        try:
            number, sign = parse_money(text[: after.start()] if after else text, mark)
        except Invalid as error:
            raise Invalid(self._fault(index, cells, error, "decimal mark")) from None
        nanos = -abs(to_nanos(number)) if after and direction_of(after[1]) < 0 else to_nanos(number)
        heading = self._heading_currency[index]
        # "$" beside the amount leaves open what "Amount (CAD)" above it settles.
        return nanos, heading if heading and (not sign or can_mean(sign, heading)) else sign

    def _fault(self, index: int, cells: list[str], error: Invalid, option: str) -> str:
        fault = error.message.removesuffix(" Leave the cell empty if it has no value.")
        if isinstance(error, Ambiguous):
            fault = f"could be {error.readings}. Give the {option} (--{option.replace(' ', '-')})."
        return f'Column "{self._header[index]}": "{cells[index][:40]}" {fault}'


def _currency_in_cell(cell: str) -> str:
    """`EUR` for `eur`, `Euro` and `EUR.`, and a sign as it is."""
    return sign_in(cell) or re.sub(r"\AEUROS?\Z", "EUR", heading_key(unicodedata.normalize("NFKC", cell)).upper())


def _currency_in_title(line: str) -> str | None:
    """From a line such as `Currency: USD`, `USD account` or `Kontostand: 1.616,35 €`."""
    if (stated := _STATED_CURRENCY.search(line[:1000])) and is_currency(code := next(filter(None, stated.groups()))):
        return code
    return sign_in(line) if _BALANCE.search(line[:1000]) else None
