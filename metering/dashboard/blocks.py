"""What pages are made of. Each block is rendered by the template of its name in `templates/blocks`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, Literal, Protocol, TypeVar

import msgspec

from metering.tabular import writer
from metering.tabular.writer import csv_pieces

Tone = Literal["", "good", "warn", "bad", "info", "quiet"]
Span = Literal["full", "wide", "half", "narrow"]
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

MOST_CHOICES = 200
"""A field with more is a box to type a name in."""


class Cell(msgspec.Struct, frozen=True):
    """A value as it is shown. A file gets `exact` in its place, if there is one."""

    text: str
    href: str | None = None
    exact: writer.Cell | msgspec.UnsetType = msgspec.UNSET
    note: str = ""
    """A second line, in smaller type."""
    tone: Tone = ""
    """Makes it a badge, or colours its bar."""
    bar: float | None = None
    """A share, from 0 to 1."""
    code: bool = False


class Link(msgspec.Struct, frozen=True):
    text: str
    href: str
    is_current: bool = False


class Block(msgspec.Struct, frozen=True, kw_only=True):
    span: Span = "full"


class Notice(Block, frozen=True):
    text: str
    tone: Tone = "info"
    link: Link | None = None


class Code(Block, frozen=True):
    """Text to copy."""

    title: str
    text: str
    note: str = ""


class Stat(msgspec.Struct, frozen=True):
    label: str
    value: str
    note: str = ""
    href: str | None = None
    change: str = ""
    tone: Tone = "quiet"
    is_name: bool = False
    """A name wraps, where a figure never does."""


class Stats(Block, frozen=True):
    items: Sequence[Stat]


class Facts(Block, frozen=True):
    title: str
    rows: Mapping[str, Cell | str | None]
    """Those with no value are left out."""


class Item(msgspec.Struct, frozen=True):
    title: str
    text: str
    tone: Tone = "warn"
    link: Link | None = None


class Items(Block, frozen=True):
    title: str
    items: Sequence[Item]
    empty: str = ""


class Steps(Block, frozen=True):
    steps: Sequence[tuple[str, bool]]
    """Each with whether it is done."""


class Field(msgspec.Struct, frozen=True):
    name: str
    label: str = ""
    value: str = ""
    kind: Literal["text", "decimal", "date", "area", "check", "files", "hidden"] = "text"
    choices: Mapping[str, str] | None = None
    """Makes it a list to choose from: labels by value."""
    hint: str = ""
    required: bool = False

    @property
    def has_long_list(self) -> bool:
        return len(self.choices or ()) > MOST_CHOICES


class Form(Block, frozen=True):
    """It posts to the page that it is on. `buttons` gives the label for each action's name."""

    title: str
    fields: Sequence[Field]
    buttons: Mapping[str, str]
    note: str = ""
    folded: bool = True
    is_final: bool = False
    """Whether it cannot be undone."""
    edits: bool = False
    """Whether its fields show something's present values, so that only those that are changed should be saved."""


class Search(Block, frozen=True):
    """A form whose values go in the URL."""

    fields: Sequence[Field]
    presets: Sequence[Link] = ()
    chips: Sequence[Link] = ()
    """Further filters in force, each linking to the page without it."""
    button: str = "Apply"
    title: str = ""


Row = Sequence[Cell | str]


class Sliced(Protocol[T_co]):
    """A list, or a query that reads only the part that is asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, part: slice, /) -> Sequence[T_co]: ...


class Rows(msgspec.Struct, Generic[T], frozen=True):
    """The rows of a list that grows. It can be searched, and only the rows that are shown are made."""

    items: Sliced[T]
    text_of: Callable[[T], str] | None
    """What a search looks in."""
    make: Callable[[Sequence[T]], Sequence[Row]]
    """Gets one page of the items, or for a file all of them."""
    find: Callable[[Sequence[str]], Sequence[T]] | None = None
    """In place of `text_of`: gives the items that have all these words."""

    def matching(self, words: Sequence[str]) -> Sliced[T]:
        if not words:
            return self.items
        if self.find:
            return self.find(words)
        assert self.text_of
        texts = ((item, self.text_of(item).casefold()) for item in self.items[:])
        return [item for item, text in texts if all(word in text for word in words)]


class Window(msgspec.Struct, frozen=True):
    """One page of the rows that match a search."""

    rows: Sequence[Row]
    start: int
    matches: int
    total: int


class Table(Block, frozen=True):
    """`?csv=NAME` downloads all its rows. A heading that begins with `#` is that of a column of figures."""

    name: str
    title: str
    headings: Sequence[str]
    rows: Sequence[Row] | Rows[Any]
    empty: str = "There are none."
    totals: Sequence[Row] = ()
    """Left out of the CSV, where a spreadsheet would add them to the other rows."""
    note: str = ""
    links: Sequence[Link] = ()
    most_rows: int = 100
    csv_form: str | None = None
    """For a table that only a POST can make: the action that makes it, and so the form to send again."""

    def window(self, search: str | None, page: str | None) -> Window:
        """A row matches if it has each of the words, in any case. A page that does not exist is the first."""
        rows, words = self._rows(), (search or "").casefold().split()
        found = rows.matching(words)
        starts = {str(place): at for place, at in enumerate(range(0, len(found), self.most_rows), 1)}
        start = starts.get(page or "", 0)
        return Window(rows.make(found[start : start + self.most_rows]), start, len(found), len(rows.items))

    def csv(self) -> Iterator[bytes]:
        """If any figure has a note, such as what it leaves out, a last column has those."""
        header, source = [heading.removeprefix("#") for heading in self.headings], self._rows()
        rows = source.make(source.items[:])
        notes = [self._notes_on_figures(row) for row in rows]
        if not any(notes):
            return csv_pieces(header, (list(map(_exact, row)) for row in rows))
        return csv_pieces(
            [*header, "Notes"], ([*map(_exact, row), note] for row, note in zip(rows, notes, strict=True))
        )

    def _notes_on_figures(self, row: Row) -> str:
        figures = ((name[1:], cell) for name, cell in zip(self.headings, row, strict=False) if name.startswith("#"))
        return "; ".join(f"{name}: {cell.note}" for name, cell in figures if isinstance(cell, Cell) and cell.note)

    def _rows(self) -> Rows[Any]:
        return self.rows if isinstance(self.rows, Rows) else Rows(self.rows, _text, list)


class Page(msgspec.Struct, frozen=True):
    title: str
    blocks: Sequence[Block | None]
    subtitle: str = ""
    links: Sequence[Link] = ()
    parent: Link | None = None
    badge: Cell | None = None
    status: int = 200


def _text(row: Row) -> str:
    return " ".join(cell if isinstance(cell, str) else f"{cell.text} {cell.note}" for cell in row)


def _exact(cell: Cell | str) -> writer.Cell:
    if isinstance(cell, str):
        return cell
    return cell.text if cell.exact is msgspec.UNSET else cell.exact
