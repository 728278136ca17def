"""Finds the numbers of invoices in what a payer wrote, and a bank has wrapped."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence

import msgspec

from metering.bank.words import AND_WORD, INVOICE_WORD, NUMBER_WORD

_DIGITS = 6
"""A number has at least so many after its prefix."""

_GAP = r"[-\s_./#:‐-―−]{0,4}"
_NO_LETTER_BEFORE = r"(?:(?<![^\W\d_])|(?-i:(?<=[a-z])(?=[A-Z])))"
_RUN = re.compile(r"[0-9]{1,20}(?: [0-9]{1,20}){0,6}")
_MORE_DIGITS = re.compile(r" ([0-9]+)")
_GOES_ON = re.compile(r"[-.,/:]?[0-9]")
_NEXT_IN_LIST = re.compile(rf" ?(?:[,;+&/ ]|{AND_WORD}) ?(?=[0-9])", re.IGNORECASE)
_AFTER_INVOICE_WORD = re.compile(
    rf"{_NO_LETTER_BEFORE}(?:{INVOICE_WORD}){_GAP}(?:(?:{NUMBER_WORD}){_GAP})?(?=[0-9])", re.IGNORECASE
)


class Mentions(msgspec.Struct, frozen=True):
    certain: list[str]
    """Documents that exist, in the order in which they are named."""
    possible: list[str]
    """Documents whose digits are there, with too little to show that they are meant."""
    unknown: list[str]
    """What looks like the number of a document, and is none."""


class Finder:
    def __init__(self, customer_by_number: Mapping[str, str], series: Collection[str]) -> None:
        self._customers, self._series = customer_by_number, sorted(series)
        by_letters: dict[str, list[str]] = {}
        for prefix in self._series:
            by_letters.setdefault(re.sub("[-_]", "", prefix).upper(), []).append(prefix)
        # A prefix such as "" or "1-" does not tell a number from an order's or a customer's.
        self._bare = [each for key, group in by_letters.items() if re.fullmatch("[0-9]{0,3}", key) for each in group]
        self._patterns = [
            (_prefix_pattern(key), by_letters[key])
            for key in sorted(by_letters, key=len, reverse=True)
            if by_letters[key][0] not in self._bare
        ]

    def find(self, references: Sequence[str]) -> Mentions:
        """A number may be broken over two of the `references`, which are a row's cells."""
        text = " ".join(unicodedata.normalize("NFKC", " ".join(references)).split())
        certain: dict[int, list[str]] = {}
        possible, unknown = [], []
        ends: set[int] = set()
        for pattern, series in self._patterns:
            for prefix in pattern.finditer(text):
                digits, end = _digits_at(text, prefix.end())
                # Longer prefixes come first, so that EU-INV-000012 is not also INV-000012.
                if end in ends:
                    continue
                ends.add(end)
                numbers = self._existing(series, digits)
                numbers = [each for each in numbers if each == text[prefix.start() : end]] or numbers
                # If the bank's space may have cut INV-1000001 short, it is not known to be INV-100000.
                if numbers and (more := _MORE_DIGITS.match(text, end)):
                    numbers += self._existing(series, digits + more[1])
                if len(numbers) == 1:
                    certain[end] = [*numbers, *self._listed_after(numbers[0], digits, text, end)]
                elif numbers:
                    possible += numbers
                else:
                    unknown.append(text[prefix.start() : end])
        for word in _AFTER_INVOICE_WORD.finditer(text):
            for bare in self._bare:
                if text.startswith(bare, word.end()) and _RUN.match(text, word.end() + len(bare)):
                    digits, end = _digits_at(text, word.end() + len(bare))
                    if end not in ends and (numbers := self._existing([bare], digits)):
                        ends.add(end)
                        certain[end] = [*numbers, *self._listed_after(numbers[0], digits, text, end)]
            digits, end = _digits_at(text, word.end())
            if end not in ends:
                possible += self._existing(self._series, digits)
        for cell in references:
            possible += self._existing(["", *self._series], cell) if re.fullmatch("[-_0-9]+", cell) else []
        named = list(dict.fromkeys(number for end in sorted(certain) for number in certain[end]))
        return Mentions(named, [each for each in dict.fromkeys(possible) if each not in named], unknown)

    def _existing(self, series: Sequence[str], digits: str) -> list[str]:
        return [prefix + digits for prefix in series if len(digits) >= _DIGITS and prefix + digits in self._customers]

    def _listed_after(self, first: str, first_digits: str, text: str, at: int) -> Iterator[str]:
        """The rest of "INV-000012, 000013 and 000014". Digits alone are trusted only for the same customer."""
        while comma := _NEXT_IN_LIST.match(text, at):
            digits, at = _digits_at(text, comma.end())
            number = first.removesuffix(first_digits) + digits
            if self._customers.get(number) != self._customers[first]:
                return
            yield number


def _prefix_pattern(letters: str) -> re.Pattern[str]:
    before = "(?<![0-9])" if letters[0].isdigit() else _NO_LETTER_BEFORE
    return re.compile(rf"{before}{_GAP.join(letters)}{_GAP}(?:(?:{NUMBER_WORD}){_GAP})?(?=[0-9])", re.IGNORECASE)


def _digits_at(text: str, start: int) -> tuple[str, int]:
    """The digits there and their end. Too few are joined with those after a space, unless these begin a date."""
    run = _RUN.match(text, start)
    assert run
    groups = run[0].split()
    taken = next((n for n in range(1, len(groups)) if len("".join(groups[:n])) >= _DIGITS), len(groups))
    end = start + len(" ".join(groups[:taken]))
    if taken > 1 and _GOES_ON.match(text, end):
        return groups[0], start + len(groups[0])
    return "".join(groups[:taken]), end
