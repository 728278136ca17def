from collections.abc import Sequence
from typing import TYPE_CHECKING

from metering.ledger.entries import Entry

if TYPE_CHECKING:
    from metering.ledger.books import Books


def add(books: "Books", posted: Sequence[Entry]) -> None:
    pass
