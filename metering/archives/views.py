"""Archives as the API and the command line show them."""

from typing import Literal

import msgspec

from metering.core.views import view_from
from metering.ledger.archived import Archive, Status


class ArchiveView(msgspec.Struct, frozen=True, kw_only=True):
    """The file has all of the month's `entries`, and the database lacks `removed` of them.

    The status `archiving` or `restoring` means that a command is at work, or was cut short and must be run again.
    """

    period: str
    status: Status | Literal["restored"]
    path: str
    sha256: str
    entries: int
    removed: int
    archived_at: str


def archive_view(archive: Archive) -> ArchiveView:
    return view_from(ArchiveView, archive)
