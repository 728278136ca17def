"""Works out which column of a bank's file holds what."""

import re
from collections.abc import Iterator, Sequence

from metering.bank import words
from metering.bank.options import FileOptions
from metering.bank.words import HEADINGS, Role, word_key
from metering.core.errors import Invalid
from metering.tabular.cells import sign_in
from metering.tabular.reader import heading_key

Columns = dict[Role, list[int]]
"""The indexes of each role's columns, the best first."""

_MONEY: tuple[Role, ...] = ("amount", "credit", "debit")
_NEEDED: dict[Role, Role] = {"date": "date", "amount": "credit", "reference": "customer"}
"""The columns that a file must have, each with one that will do instead."""
_KNOWN = {key for keys in HEADINGS.values() for key in keys}
_DATE = re.compile(r"(?:[0-9]{8}|[0-9]{1,4}[-./ ]\w{1,9}[-./ ][0-9]{2,4})(?:[T ][-+:. \w]{4,30})?")
# What may follow a known heading: "Amount (EUR)", "Betrag in EUR", "Débit euros", "Date (UTC)", "Omschrijving-2".
_SUFFIX = re.compile(
    r"(?:[(\[](?P<bracketed>[^()\[\]]{1,20})[)\]]"
    r"|(?<=[ _])(?P<code>[A-Z]{3}|(?i:euros?|eur|usd|gbp|chf))|(?P<part>[0-9]{1,2}))[^\w)\]]*\Z"
)


def named_columns(options: FileOptions) -> dict[Role, tuple[str, ...]]:
    named = {role: (name,) for role in HEADINGS if (name := getattr(options, f"{role}_column", None))}
    return named | ({"reference": options.reference_columns} if options.reference_columns else {})


def count_known(headings: Sequence[str], options: FileOptions) -> int:
    """How many roles a line fills, if it is the header. One alone may be a word of a title or of a transaction."""
    if any(map(looks_like_a_date, headings)):
        return 0
    keys = set(map(word_key, headings))
    roles = {role for heading in headings for role, _ in _roles(heading)}
    roles |= {role for role, names in named_columns(options).items() if keys & set(map(word_key, names))}
    return len(roles) if len(roles) > 1 else 0


def looks_like_a_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell[:100].strip('" \r\n')))


def find_columns(header: Sequence[str], rows: Sequence[Sequence[str]], options: FileOptions, where: str) -> Columns:
    """`rows` are as wide as the header. They tell what a heading leaves open."""
    named = {role: [_index(name, header, where) for name in names] for role, names in named_columns(options).items()}
    taken = {index for indexes in named.values() for index in indexes}
    ranked: dict[Role, list[tuple[tuple[int, int], int]]] = {role: [] for role in HEADINGS}
    for index, heading in enumerate(header):
        for role, rank in _roles(heading):
            is_overruled = index in taken or role in named or (role in _MONEY and _other_form_is_named(role, named))
            if not is_overruled and _fits(role, heading, {row[index] for row in rows}):
                ranked[role].append((rank, index))
    columns = {role: [index for _, index in sorted(found)] for role, found in ranked.items()} | named
    for role in ("date", *_MONEY):
        best = sorted(ranked[role])[:2]
        if len(best) == 2 and best[0][0] == best[1][0]:
            first, second = (f'{index + 1} ("{header[index]}")' for _, index in best)
            raise Invalid(f"{where}: the columns {first} and {second} could both be the {role}. {_name_it(role)}")
    for role, instead in _NEEDED.items():
        if not (columns[role] or columns[instead]):
            headings = ", ".join(f'"{heading[:40]}"' for heading in header[:30] if heading)
            raise Invalid(f"{where}: no column is known as the {role}. {_name_it(role)} The headings are: {headings}.")
    if columns["amount"] and not (columns["direction"] or columns["credit"]):
        columns["direction"] = _unnamed_direction(rows, columns["amount"][0])
    # Where a balance has a currency of its own, the amount's is the one that follows it.
    money = (columns["amount"] or columns["credit"])[0]
    columns["currency"] = columns["currency"] or _unnamed_currency(header, rows, columns)
    columns["currency"].sort(key=lambda index: index != money + 1)
    return columns


def currency_of(heading: str) -> str | None:
    """The code or the sign in a heading such as `Amount (EUR)`."""
    suffix = None if word_key(heading) in _KNOWN else _SUFFIX.search(heading[:100])
    text = (suffix["bracketed"] or suffix["code"] or "") if suffix else ""
    if code := re.fullmatch(r"(?:IN |EN )?([A-Z]{3})(?:(?<=EUR)OS?)?", text.upper()):
        return code[1] if is_currency(code[1]) else None
    return sign_in(heading)


def is_currency(code: str) -> bool:
    """Three letters may as well be NET or UTC."""
    import iso4217

    return code in iso4217.raw_table


def direction_of(cell: str) -> int:
    """1 for money that came in, -1 for money that went out, and 0 if the cell says neither."""
    key = word_key(cell)
    return 1 if cell == "+" or key in words.CREDIT_WORDS else -1 if cell == "-" or key in words.DEBIT_WORDS else 0


def _roles(heading: str) -> Iterator[tuple[Role, tuple[int, int]]]:
    """Each role that the heading may have, with its rank among that role's columns."""
    if len(heading) > 100:
        return
    heading = heading.strip('" \r\n')
    suffix = _SUFFIX.search(heading)
    whole, stem = word_key(heading), word_key(heading[: suffix.start()]) if suffix else ""
    if stem not in _KNOWN:
        stem = re.sub("(in|en)$", "", stem)
    for role, keys in HEADINGS.items():
        if whole in keys:
            yield role, (keys.index(whole), 0)
        elif suffix and stem in keys and (role == "reference" or not suffix["part"]):
            yield role, (keys.index(stem), int(suffix["part"] or 0))


def _other_form_is_named(role: Role, named: Columns) -> bool:
    """Naming one signed column sets a pair of debit and credit aside, and the other way round."""
    return "credit" in named if role == "amount" else "amount" in named


def _fits(role: Role, heading: str, cells: set[str]) -> bool:
    if role == "status" and word_key(heading) in words.VAGUE_HEADINGS:
        return any(word_key(cell) in words.BOOKED | words.NOT_BOOKED for cell in cells)
    if heading_key(heading) == "valuta":  # A date in German, and a currency in Dutch.
        return any(re.search("[0-9]", cell) for cell in cells) == (role == "date")
    return True


def _unnamed_direction(rows: Sequence[Sequence[str]], amount: int) -> list[int]:
    """Where no amount has a sign, debits would pass for payments if a column such as "Type" were overlooked."""
    if any(re.search(r"[-−(]", row[amount]) and re.search("[0-9]", row[amount]) for row in rows):
        return []
    for index, cells in enumerate(zip(*(row for row in rows if row[amount]), strict=True)):
        by_cell = {cell: direction_of(cell) for cell in set(cells) if 0 < len(cell) < 12 and cell != "-"}
        if -1 in by_cell.values() and 2 * sum(bool(by_cell.get(cell)) for cell in cells) >= len(cells):
            return [index]
    return []


def _unnamed_currency(header: Sequence[str], rows: Sequence[Sequence[str]], columns: Columns) -> list[int]:
    """A column of nothing but currency codes. If it were overlooked, dollars would be recorded as euros."""
    taken = {index for indexes in columns.values() for index in indexes}
    for index, cells in enumerate(zip(*rows, strict=True)):
        codes = {cell.upper() for cell in cells if cell}
        is_other = index in taken or re.search(words.OTHER_CURRENCY, header[index], re.IGNORECASE)
        if codes and not is_other and all(map(is_currency, codes)):
            return [index]
    return []


def _index(name: str, header: Sequence[str], where: str) -> int:
    if name.isascii() and name.isdigit() and 1 <= int(name) <= len(header):
        return int(name) - 1
    found = [index for index, heading in enumerate(header) if heading and word_key(heading) == word_key(name)]
    if len(found) > 1:
        found = [index for index in found if header[index] == name]
    if len(found) != 1:
        raise Invalid(
            f'{where}: no single column is "{name}". Give its heading, or its number from 1 to {len(header)}.'
        )
    return found[0]


def _name_it(role: str) -> str:
    return f"Name the {role} column (--{role}-column)."
