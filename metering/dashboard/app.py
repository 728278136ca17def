"""Serves the declared screens: find the session, check the audience and the CSRF token, and answer in a thread."""

import importlib
import logging
import pkgutil
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import anyio
from msgspec.structs import replace
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from metering.api.app import Fault, read_body, respond_in_thread, room_for_body
from metering.core.errors import Forbidden, NotFound, Refusal, Unauthorized
from metering.dashboard import pages, pickers
from metering.dashboard.actions import Action
from metering.dashboard.blocks import Notice, Page, Search
from metering.dashboard.form_data import parse
from metering.dashboard.page_request import PageRequest
from metering.dashboard.rendering import render, render_page
from metering.dashboard.routing import Screen, declared
from metering.dashboard.session import ROOT, Flash, Session, flash_of, session_of, set_flash
from metering.dashboard.sign_in import SignIn, csrf_refusal, read_small_body, to_sign_in, with_wait
from metering.ledger.posting import Ledger
from metering.operations.runner import all_operations

# For the pages that need no session: signing in and out, and failures. They use no database connection.
THREADS = 3

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_HEADINGS = {403: "Not allowed", 404: "Not found", 500: "Something went wrong", 503: "Not available just now"}

Handler = Callable[[Request], Awaitable[Response]]
log = logging.getLogger(__name__)


def all_screens() -> list[Screen]:
    for module in pkgutil.iter_modules(pages.__path__, f"{pages.__name__}."):
        importlib.import_module(module.name)
    for operation in all_operations():
        if operation.page is not None:
            declared[operation.page].offer(operation)
    return list(declared.values())


def routes(ledger: Ledger) -> list[BaseRoute]:
    site = _Site(ledger)
    screens = [*all_screens(), Screen("/{unknown:path}", "any", _unknown)]
    return [
        *(Route(path, lambda _: RedirectResponse(ROOT)) for path in ("/", f"{ROOT}/")),
        Mount(f"{ROOT}/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        site.route("/sign-in", site.sign_in.with_secret, "GET", "POST"),
        site.route("/sign-in/sso", site.sign_in.to_provider, "GET"),
        site.route("/sign-in/callback", site.sign_in.from_provider, "GET"),
        site.route("/sign-out", site.sign_in.sign_out, "POST"),
        *(site.route(screen.path, partial(site.serve, screen), "GET", "POST") for screen in screens),
    ]


def _unknown(_: PageRequest, unknown: str) -> Page:
    raise NotFound("There is no such page.")


class _Site:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._threads = anyio.CapacityLimiter(THREADS)
        self.sign_in = SignIn(ledger, self._threads)

    def route(self, path: str, handler: Handler, *methods: str) -> Route:
        async def respond(request: Request) -> Response:
            try:
                response = await handler(request)
            except Refusal as refusal:
                response = await self._failure(refusal)
            except ClientDisconnect:
                response = Response(status_code=400)
            except Exception:
                log.exception("%s %r failed", request.method, request.scope["path"])
                response = await self._failure(Fault("The server failed. Its log has the details."))
            response.headers.update(_HEADERS)
            return response

        return Route(ROOT + path, respond, methods=methods)

    async def serve(self, screen: Screen, request: Request) -> Response:
        ledger, session, query = self._ledger, session_of(request), request.query_params
        try:
            signed_in = await self.sign_in.resume(request)
        except Unauthorized as refusal:
            return to_sign_in(request, refusal.message)
        principal = signed_in.principal
        page_request = PageRequest(ledger, principal, request.scope, query, signed_in.id)
        answer = partial(_answer, screen, page_request, session, request)
        if request.method == "POST":
            async with room_for_body(request, principal):
                # No form that a customer can send takes an upload.
                read = read_body if principal.is_among("unbound") else read_small_body
                act = partial(answer, await read(request, ledger.config.limits))
                only_reads = not principal.is_among("manager")
                return await respond_in_thread(ledger, request, principal, act, only_reads=only_reads)
        if "" in query.values():  # A form sends its empty fields too, which would clutter a URL that people share.
            given = urlencode([pair for pair in query.multi_items() if pair[1]], safe=":")
            return RedirectResponse(f"{page_request.path}?{given}".rstrip("?"), 303)
        return await respond_in_thread(ledger, request, principal, partial(answer, None), only_reads=True)

    async def _failure(self, refusal: Refusal) -> Response:
        values = {"heading": _heading(refusal), "message": refusal.message}
        draw = partial(render, self._ledger, "failure.html", refusal.status, **values)
        return with_wait(refusal, await anyio.to_thread.run_sync(draw, limiter=self._threads))


def _answer(
    screen: Screen, page_request: PageRequest, session: Session, request: Request, body: bytes | None
) -> Response:
    try:
        page_request.principal.require(screen.audience)
        if body is not None:
            return _act(screen, page_request, session, request, body)
        is_picking = pickers.has_typed(page_request.query)
        shown = _pick(screen, page_request, request) if is_picking else screen.show(page_request, **request.path_params)
        if isinstance(shown, Response):
            return shown
        return set_flash(Flash(), request, render_page(screen, page_request, session, shown, flash_of(request)))
    except Refusal as refusal:
        plain = page_request.with_query([])
        page = Page(_heading(refusal), [Notice(refusal.message, "bad")], status=refusal.status)
        return with_wait(refusal, render_page(screen, plain, session, page, offers_forms=False))


def _pick(screen: Screen, page_request: PageRequest, request: Request) -> Page | Response:
    """Leads to the page with the choices that were typed in its filters, or shows those filters alone."""
    sent = page_request.query.multi_items()
    rest = [(name, value) for name, value in sent if not name.endswith(pickers.SUFFIX)]
    page = screen.page(page_request.with_query(rest), **request.path_params)
    searches = [block for block in page.blocks if isinstance(block, Search)]
    typed = {name: value for name, value in sent if name.endswith(pickers.SUFFIX)}
    picked = pickers.pick([field for search in searches for field in search.fields], typed, guesses=True)
    if picked.problem:
        return replace(page, blocks=[Notice(picked.problem, "bad"), *map(picked.offered_in, searches)], subtitle="")
    chosen = [(name, value) for name, value in picked.values.items() if not name.endswith(pickers.SUFFIX)]
    return RedirectResponse(page_request.with_query(rest + chosen).here(), 303)


def _act(screen: Screen, page_request: PageRequest, session: Session, request: Request, body: bytes) -> Response:
    form = parse(request.headers.get("content-type", ""), body)
    refusal = csrf_refusal(session, request, form)
    # Someone who has signed in again in another tab gets the form back. Another site cannot fill one in this way.
    if refusal and request.headers.get("sec-fetch-site") != "same-origin":
        raise refusal
    action = Action(screen, page_request, session, request.path_params, form)
    if refusal:
        return action.refused(Forbidden("You have signed in again since this page was made. Send the form once more."))
    answer = action.answer()
    return (
        answer if isinstance(answer, Response) else set_flash(answer.flash, request, RedirectResponse(answer.to, 303))
    )


def _heading(refusal: Refusal) -> str:
    return _HEADINGS.get(refusal.status, "That did not work")
