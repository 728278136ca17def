"""Ending sessions of the dashboard."""

from typing import Annotated

import msgspec
from msgspec import Meta

from metering.accounts import sessions
from metering.accounts.authentication import ADMIN_TOKEN_ENV
from metering.accounts.sessions import StoredSession
from metering.accounts.views import SessionView, session_view
from metering.core.phrases import counted
from metering.ledger.posting import Ledger
from metering.operations.runner import Context, Preview, operation

_HOW_TO_KEEP_OUT = {
    "token": "revoke the token",
    "key": "rotate or revoke the key",
    "admin_token": f"change {ADMIN_TOKEN_ENV}",
    "oidc": "remove them at the identity provider, or from [[oidc.roles]]",
}
_NONE_OPEN = "They have no open session. If you expected one, check the address or id against the list of sessions."


class Holder(msgspec.Struct, frozen=True):
    holder: Annotated[str, Meta(description="A person's email address, a token's or key's id, or `operator`.")]


class EndedSessions(msgspec.Struct, frozen=True):
    """`holder` and `name` are null if there was no session to end."""

    holder: str | None
    name: str | None
    ended: int


@operation("sessions end", "DELETE /sessions/{id}")
def end_session(context: Context, id: str) -> SessionView:
    """End a session, on every replica."""
    session = sessions.get_session(context.connection, id)
    sessions.end_sessions(context.connection, [session])
    return session_view(session)


@operation("sessions end-all", "POST /sessions/end-all")
def end_all_sessions(context: Context, body: Holder) -> EndedSessions:
    """End every session of one person, token or key. It is idempotent."""
    if not (found := sessions.sessions_of(context.connection, body.holder)):
        context.warnings.append(_NONE_OPEN)
        return EndedSessions(None, None, 0)
    sessions.end_sessions(context.connection, found)
    context.notes.append(_can_return(found[0]))
    return EndedSessions(found[0].holder, found[0].name, len(found))


@end_all_sessions.on_preview
def _(ledger: Ledger, body: Holder) -> Preview:
    with ledger.db.read() as connection:
        found = sessions.sessions_of(connection, body.holder)
    if not found:
        return Preview()
    return Preview([f'This ends {counted(len(found), "session")} of "{found[0].name}".', _can_return(found[0])])


def _can_return(session: StoredSession) -> str:
    return f"They can sign in again. To prevent that, {_HOW_TO_KEEP_OUT[session.method]}."
