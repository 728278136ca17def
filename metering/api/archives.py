"""The endpoint that lists archives."""

from metering.api.routing import Call, Endpoints, Page
from metering.archives.views import ArchiveView, archive_view
from metering.ledger.archived import archives_in

endpoints = Endpoints()


@endpoints.get("/archives", "admin")
def list_archives(call: Call) -> Page[ArchiveView]:
    """List the archived months, oldest first, in one page."""
    with call.ledger.db.read() as connection:
        return Page(list(map(archive_view, archives_in(connection))), None)
