"""Who is signed in to the dashboard."""

from collections.abc import Sequence
from functools import partial

from metering.accounts.sessions import StoredSession, list_sessions
from metering.core.times import format_time
from metering.dashboard import display
from metering.dashboard.blocks import Cell, Field, Form, Page, Row, Rows, Table
from metering.dashboard.form_data import FormData
from metering.dashboard.page_request import PageRequest
from metering.dashboard.routing import Done, screen
from metering.operations.sessions import Holder, end_all_sessions, end_session

_HEADINGS = ["Who", "Role", "Sees", "From", "Signed in", "Last seen", "Expires"]
_METHODS = {"token": "Token", "key": "API key", "admin_token": "Admin token", "oidc": "Single sign-on"}
# Each browser also claims to be those that come after it here.
_BROWSERS = {"Edg": "Edge", "Firefox/": "Firefox", "Chrome/": "Chrome", "Safari/": "Safari"}


@screen("/sessions", "admin")
def sessions(request: PageRequest) -> Page:
    with request.ledger.db.read() as connection:
        found = list_sessions(connection)

    def text_of(session: StoredSession) -> str:
        return f"{session.searched_text()} {_METHODS[session.method]} {_sees(request, session).text}"

    each_session = {
        each.id: f"{each.name} ({_short_id(each.id)}{', this one' * (each.id == request.session_id)})" for each in found
    }
    holders = {each.holder: f"{each.name} ({_METHODS[each.method]}, {_short_id(each.holder)})" for each in found}
    which = Field("session_id", "Session", choices={"": "Choose one"} | each_session, required=True)
    whose = Field("holder", "Who", choices={"": "Choose one"} | holders, required=True)
    rows = Rows(found, text_of, partial(_rows, request))
    blocks = [
        Table("sessions", "Open sessions", _HEADINGS, rows, note="Last seen may be five minutes behind."),
        Form("End a session", [which], {"end": "End session"}, "That browser is signed out.", is_final=True),
        Form("Sign someone out everywhere", [whose], {"end-all": "End all their sessions"}, is_final=True),
    ]
    return Page("Sessions", blocks, "Who is signed in to this dashboard.")


@sessions.action("end")
def end(request: PageRequest, form: FormData) -> Done:
    return Done(f"Ended a session of “{request.run(end_session, form.text('session_id')).result.name}”.")


@sessions.action("end-all")
def end_all(request: PageRequest, form: FormData) -> Done:
    result = request.run(end_all_sessions, Holder(form.text("holder"))).result
    return Done(f"Ended {display.counted(result.ended, 'session')} of “{result.name}”." if result.ended else "")


def _rows(request: PageRequest, shown: Sequence[StoredSession]) -> list[Row]:
    def moment(at_ms: int) -> Cell:
        day, _, time = display.moment(at_ms, request.zone).partition(", ")
        return Cell(day, exact=format_time(at_ms), note=time)

    return [
        [
            Cell(each.name, note="This session" if each.id == request.session_id else _short_id(each.id)),
            Cell("API key") if each.role == "key" else Cell(display.label(each.role), note=_METHODS[each.method]),
            _sees(request, each),
            Cell(
                each.address,
                note=next((name for mark, name in _BROWSERS.items() if mark in each.browser), each.browser[:24]),
            ),
            *map(moment, (each.created_at_ms, each.last_seen_at_ms, each.expires_at_ms)),
        ]
        for each in shown
    ]


def _sees(request: PageRequest, session: StoredSession) -> Cell:
    return request.customer(session.customer_id) if session.customer_id else Cell("All customers")


def _short_id(id: str) -> str:
    """Enough to tell apart two of the same name."""
    return id if len(id) <= 12 else f"…{id[-6:]}"
