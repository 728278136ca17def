"""Signing in, with a secret or at the identity provider, and signing out."""

import logging
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import anyio
import sqlalchemy as sa
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from metering.accounts import get_customer, sessions
from metering.accounts.credentials import digest_of
from metering.accounts.oidc_roles import Person, principal_of
from metering.accounts.sessions import Client, StoredSession
from metering.accounts.sign_in_rate_limit import SignInRateLimit
from metering.accounts.submissions import is_first_use
from metering.api.app import SMALL_BODY_BYTES, read_body
from metering.core.config import OIDC_CALLBACK_PATH, Limits, Oidc
from metering.core.errors import Forbidden, NotFound, Refusal, TooLarge, Unauthorized
from metering.core.pacing import giving_way
from metering.dashboard.form_data import FormData, parse
from metering.dashboard.page_request import url
from metering.dashboard.rendering import render
from metering.dashboard.session import (
    ROOT,
    Flash,
    Session,
    flash_of,
    session_of,
    set_cookie,
    set_flash,
    set_session,
    was_signed_in,
)
from metering.dashboard.session_store import SessionStore
from metering.ledger.posting import Ledger
from metering.upstreams.headers import origin_of

if TYPE_CHECKING:
    from metering.accounts.oidc import Provider

_FLOWS = "metering_sign_in"
# It must fit in that cookie.
_MAX_NEXT_BYTES = 1_000

log = logging.getLogger(__name__)


class SignIn:
    def __init__(self, ledger: Ledger, threads: anyio.CapacityLimiter) -> None:
        self._ledger, self._threads, self._store = ledger, threads, SessionStore(ledger)
        self._rate_limit = SignInRateLimit(ledger.config.limits.failed_sign_ins_per_minute)
        self._provider: Provider | None = None
        if ledger.config.oidc:
            from metering.accounts import oidc

            self._provider = oidc.Provider(ledger.config.oidc, ledger.id)

    async def resume(self, request: Request) -> StoredSession:
        """Raises `Unauthorized` if the visitor is not signed in."""
        if (session := session_of(request)).is_anonymous:
            raise Unauthorized(sessions.ENDED)
        return await self._store.resume(session.secret, _address_of(request))

    async def with_secret(self, request: Request) -> Response:
        wanted = _wanted(request)
        if request.method != "POST":
            return await self._form(request, wanted)
        body = await read_small_body(request, self._ledger.config.limits)
        try:
            secret = (await self._checked_form(request, body)).text("secret")
            principal = await self._rate_limit.authenticate(self._ledger.db, secret, _address_of(request))
            begin = partial(
                sessions.begin_with_credential, principal=principal, credential=secret, client=_client_of(request)
            )
            return await self._enter(request, wanted, begin)
        except Refusal as refusal:
            return await self._form(request, wanted, refusal)

    async def to_provider(self, request: Request) -> Response:
        (provider, settings), wanted = self._single_sign_on(request), _wanted(request)
        try:
            redirect_uri = settings.redirect_uri or origin_of(request.scope) + OIDC_CALLBACK_PATH
            target = await provider.begin(
                request, redirect_uri, wanted if len(wanted.encode()) <= _MAX_NEXT_BYTES else ROOT
            )
        except Refusal as refusal:
            return await self._form(request, wanted, refusal)
        return _set_flows(provider, request, RedirectResponse(target, 303))

    async def from_provider(self, request: Request) -> Response:
        (provider, settings), wanted = self._single_sign_on(request), ROOT
        try:
            with self._rate_limit.attempt(_address_of(request)):
                wanted = await provider.wanted_by(request)
                person = await provider.finish(request)
                response = await self._enter(request, wanted, partial(_admit, settings, person, request))
        except Refusal as refusal:
            response = await self._form(request, wanted, refusal)
        return _set_flows(provider, request, response)

    async def sign_out(self, request: Request) -> Response:
        """If the database is unavailable the cookie stays, so that signing out can be tried again."""
        response = RedirectResponse(url("sign-in"), 303)
        body = await read_small_body(request, self._ledger.config.limits)
        if (session := session_of(request)).is_anonymous:
            return response
        await self._checked_form(request, body)
        await self._store.write(_address_of(request), partial(sessions.sign_out, secret=session.secret))
        return set_session(Session(), request, response)

    def _single_sign_on(self, request: Request) -> tuple["Provider", Oidc]:
        if not self._provider or not self._ledger.config.oidc:
            raise NotFound("Single sign-on is not set up here.")
        self._provider.load_flows(request, request.cookies.get(_FLOWS, ""))
        return self._provider, self._ledger.config.oidc

    async def _enter(self, request: Request, wanted: str, begin: Callable[[sa.Connection], str]) -> Response:
        """The new session takes the place of any that this browser had."""

        def change(connection: sa.Connection) -> str:
            sessions.sign_out(connection, session_of(request).secret)
            return begin(connection)

        secret = await self._store.write(_address_of(request), change)
        return set_session(Session(secret), request, RedirectResponse(wanted, 303))

    async def _form(self, request: Request, wanted: str, refusal: Refusal | None = None) -> Response:
        session, then = session_of(request), None if wanted == ROOT else wanted
        draw = partial(
            render,
            self._ledger,
            "sign_in.html",
            refusal.status if refusal else 200,
            csrf_token=session.csrf_token,
            message=refusal.message if refusal else flash_of(request).text,
            action=url("sign-in", next=then),
            sso_url=self._provider and url("sign-in", "sso", next=then),
        )
        page = set_flash(Flash(), request, await anyio.to_thread.run_sync(giving_way()(draw), limiter=self._threads))
        # A form from another site comes with no cookie, and a new one would sign the visitor out.
        if session.is_anonymous and not (request.method == "POST" and _is_foreign(request)):
            set_session(session, request, page)
        return with_wait(refusal, page) if refusal else page

    async def _checked_form(self, request: Request, body: bytes) -> FormData:
        """Parses in a thread: anyone can send a sign-in form, and even a small one could delay live streams."""
        parse_it = giving_way()(partial(parse, request.headers.get("content-type", ""), body))
        form = await anyio.to_thread.run_sync(parse_it, limiter=self._threads)
        if refusal := csrf_refusal(session_of(request), request, form):
            raise refusal
        return form


def to_sign_in(request: Request, reason: str) -> Response:
    """Leads to the sign-in page, and from there back. `reason` is shown to a visitor who was signed in."""
    wanted = request.scope["raw_path"].decode("latin-1") + (f"?{request.query_params}" if request.query_params else "")
    response = RedirectResponse(url("sign-in", next=None if wanted == ROOT else wanted), 303)
    if was_signed_in(request):
        set_session(Session(), request, set_flash(Flash(reason), request, response))
    return response


def csrf_refusal(session: Session, request: Request, form: FormData) -> Forbidden | None:
    if _is_foreign(request) or not session.accepts(form.text("csrf_token")):
        return Forbidden("The form is out of date, or came from another site. Load the page again, and resend it.")
    return None


async def read_small_body(request: Request, limits: Limits) -> bytes:
    try:
        return await read_body(request, replace(limits, api_body_bytes=SMALL_BODY_BYTES))
    except TooLarge:
        raise TooLarge(f"The form is over {SMALL_BODY_BYTES:,} bytes.") from None


def with_wait(refusal: Refusal, response: Response) -> Response:
    if refusal.retry_after_s is not None:
        response.headers["Retry-After"] = str(refusal.retry_after_s)
    return response


def _admit(settings: Oidc, person: Person, request: Request, connection: sa.Connection) -> str:
    if (customer_id := principal_of(settings, person).customer_id) is not None:
        try:
            get_customer(connection, customer_id)
        except NotFound:
            log.warning("Single sign-on: oidc.roles names the customer %a, which does not exist.", customer_id)
            raise Forbidden("Your access is for a customer that is not set up yet. Tell an admin.") from None
    # The browser forgets a state that it has used, but a copy of its cookie does not.
    if not is_first_use(connection, digest_of(request.query_params["state"])):
        raise Unauthorized("This sign-in has been used. Begin it again.")
    return sessions.begin_with_person(connection, settings, person, _client_of(request))


def _set_flows(provider: "Provider", request: Request, response: Response) -> Response:
    flows = provider.dump_flows(request)
    return set_cookie(request, response, _FLOWS, flows, provider.FLOW_S if flows else 0)


def _wanted(request: Request) -> str:
    """The page to go to afterwards. Nothing that begins like this can name another site."""
    wanted = request.query_params.get("next", "")
    return wanted if wanted.startswith((f"{ROOT}/", f"{ROOT}?")) else ROOT


def _is_foreign(request: Request) -> bool:
    return request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none")


def _address_of(request: Request) -> str:
    return request.client.host if request.client else ""


def _client_of(request: Request) -> Client:
    return Client(_address_of(request), request.headers.get("user-agent", ""))
