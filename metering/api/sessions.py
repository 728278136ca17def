"""Endpoints for sessions of the dashboard."""

from metering.accounts import sessions
from metering.accounts.views import SessionView, session_view
from metering.api.routing import Call, Endpoints, Page, Paging
from metering.core.search import Search

endpoints = Endpoints()


class SessionQuery(Paging, frozen=True):
    """`search` looks in the id, holder, name, role, customer's id, method, address and browser."""

    search: Search | None = None


@endpoints.get("/sessions", "admin")
def list_sessions(call: Call, query: SessionQuery) -> Page[SessionView]:
    """List the dashboard's open sessions, newest first."""
    with call.ledger.db.read() as connection:
        found = sessions.list_sessions(connection, before=query.cursor, limit=query.limit + 1, search=query.search)
    return query.page([session_view(session) for session in found], lambda session: session.id)
