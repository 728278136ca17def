"""Serves the declared endpoints: authenticate, read the request, run the function in a thread, answer."""

import asyncio
import importlib
import logging
import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import cache
from typing import TypeVar

import anyio.to_thread
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from metering.accounts.access import WRITERS, Audience, Principal
from metering.accounts.authentication import authenticate
from metering.accounts.keys import keyring_of
from metering.accounts.tokens import tokens_of
from metering.api.downloads import within_share
from metering.api.inputs import arguments_of
from metering.api.openapi import describe
from metering.api.pools import Job, pools
from metering.api.responses import answer, answer_outcome, refuse
from metering.api.routing import PREFIX, Call, Endpoint, Previewing, endpoint_of
from metering.core.cancellation import Cancellation, Cancelled
from metering.core.config import Limits
from metering.core.errors import NotFound, Refusal, TooLarge, TooSlow, Unauthorized
from metering.core.pacing import giving_way
from metering.db import Database, DatabaseUnavailable
from metering.ledger.posting import Ledger
from metering.operations.runner import Actor, all_operations
from metering.operations.self_service import as_meant_by

MODULES = (
    *("customers", "keys", "tokens", "prices", "catalogue"),
    *("entries", "usage", "exports", "openai_usage"),
    *("periods", "seller", "invoices", "invoice_xml", "accounting"),
    *("budgets", "credits", "plans", "webhooks", "deferred"),
    "mail",
    "audit",
    "archives",
    "receivables",
    "sessions",
)
SMALL_BODY_BYTES = 32 * 2**10

T = TypeVar("T")
log = logging.getLogger(__name__)


class WrongMethod(Refusal):
    status, code = 405, "method_not_allowed"


class Fault(Refusal):
    status, code = 500, "internal_error"


def all_endpoints() -> list[Endpoint]:
    reads = [endpoint for name in MODULES for endpoint in importlib.import_module(f"metering.api.{name}").endpoints]
    return [endpoint_of(operation) for operation in all_operations() if operation.route] + reads


def routes(ledger: Ledger) -> list[BaseRoute]:
    """The whole API. Some paths lie under /v1/organization, so put these ahead of the proxy's /v1."""
    # Loaded now, so that credentials can be checked even if the database is unavailable by the first request.
    keyring_of(ledger.db), tokens_of(ledger.db)
    endpoints = all_endpoints()
    by_path: dict[str, dict[str, Endpoint]] = {}
    for endpoint in sorted(endpoints, key=lambda endpoint: endpoint.path.count("{")):
        by_path.setdefault(endpoint.path, {})[endpoint.method] = endpoint
    by_path[PREFIX + "/{unknown:path}"] = {}
    description = cache(lambda: describe(endpoints))
    return [
        Route(f"{PREFIX}/openapi.json", lambda _: answer(description())),
        *(_route(path, _Resource(ledger, methods)) for path, methods in by_path.items()),
    ]


def _route(path: str, resource: "_Resource") -> Route:
    """Starlette's own pattern stops at a line break, which an end user's name may have."""
    route = Route(path, resource)
    route.path_regex = re.compile(route.path_regex.pattern, re.DOTALL)
    return route


async def require_access(ledger: Ledger, request: Request, audience: Audience) -> Principal:
    """Authenticates the caller and checks its access. Cached credentials work while the database is unavailable."""
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secret.strip():
        raise Unauthorized('Send a token or an API key, as "Authorization: Bearer SECRET".')
    principal = await authenticate(ledger.db, secret.strip())
    principal.require(audience)
    return principal


async def in_thread(db: Database, work: Callable[[], T], threads: anyio.CapacityLimiter | None = None) -> T:
    """Waits for `work` however long it takes, unless the database stops answering meanwhile."""
    task = asyncio.create_task(anyio.to_thread.run_sync(giving_way()(work), abandon_on_cancel=True, limiter=threads))
    try:
        while not (await asyncio.wait([task], timeout=0.5))[0]:
            _refuse_if_unavailable(db)
        return task.result()
    finally:
        task.cancel()


async def respond_in_thread(
    ledger: Ledger, request: Request, principal: Principal, work: Callable[[], Response], *, only_reads: bool
) -> Response:
    """As `in_thread`, within the caller's share of threads. Read the body first.

    If the caller leaves, work that only reads is cancelled, which raises `ClientDisconnect`. A change is still made.
    """
    cancellation = Cancellation(allowed=only_reads)
    job = Job(pools().reading if only_reads else pools().for_changes_by(principal), principal, work, cancellation)
    watching = asyncio.create_task(_on_disconnect(request, job.cancel if only_reads else cancellation.request))
    try:
        while not (await asyncio.wait([job.task], timeout=0.5))[0]:
            _refuse_if_unavailable(ledger.db)
    finally:
        watching.cancel()
        job.cancel()
    if job.task.cancelled() or isinstance(job.task.exception(), Cancelled):
        raise ClientDisconnect
    if not only_reads:  # The answer to a change that has been made is never refused.
        return job.task.result()
    return within_share(job.task.result(), principal, ledger.config.limits.stalled_client_s)


async def _on_disconnect(request: Request, act: Callable[[], None]) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    act()


def room_for_body(request: Request, principal: Principal) -> AbstractAsyncContextManager[None]:
    """Waits while the caller has its share of large bodies in memory. One of unknown length may be large."""
    is_small = int(request.headers.get("content-length", 0)) <= SMALL_BODY_BYTES
    if is_small and "transfer-encoding" not in request.headers:
        return nullcontext()
    return pools().large_bodies.slot(principal)


class _Resource:
    """The ASGI application of one path."""

    def __init__(self, ledger: Ledger, methods: dict[str, Endpoint]) -> None:
        self._ledger = ledger
        self._methods = methods

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(Request(scope, receive))
        except Refusal as refusal:
            response = refuse(refusal)
        except ClientDisconnect:
            return
        except Exception:
            log.exception("%s %r failed", scope["method"], scope["path"])
            response = refuse(Fault("The server failed. Its log has the details."))
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        if not self._methods:
            raise NotFound(f"There is no such route. {PREFIX}/openapi.json lists them all.")
        endpoint = self._methods.get(request.method)
        if endpoint is None:
            allowed = ", ".join(self._methods)
            response = refuse(WrongMethod(f"This route takes only {allowed}."))
            response.headers["Allow"] = allowed
            return response
        ledger = self._ledger
        call = Call(ledger, await require_access(ledger, request, endpoint.audience))
        _refuse_if_unavailable(ledger.db)
        only_reads = request.method == "GET" or endpoint.audience not in WRITERS

        def run() -> Response:
            arguments = arguments_of(endpoint, request.path_params, request.scope["query_string"], body)
            if not (operation := endpoint.operation):
                return answer(endpoint.function(call, **arguments))
            actor = Actor(call.principal, "api")
            arguments = {name: as_meant_by(call.principal, value) for name, value in arguments.items()}
            if arguments.pop("query", Previewing()).preview:
                return answer(operation.preview(ledger, actor, **arguments))
            return answer_outcome(operation.run(ledger, actor, **arguments), operation.creates)

        async with room_for_body(request, call.principal):
            body = b"" if request.method == "GET" else await read_body(request, ledger.config.limits)
            return await respond_in_thread(ledger, request, call.principal, run, only_reads=only_reads)


def _refuse_if_unavailable(db: Database) -> None:
    if db.unavailable:
        raise DatabaseUnavailable("the database does not answer")


async def read_body(request: Request, limits: Limits) -> bytes:
    too_large = TooLarge(f"The body is over {limits.api_body_bytes:,} bytes, which limits.api_body_bytes allows.")
    if int(request.headers.get("content-length", 0)) > limits.api_body_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(limits.send_request_s):
            async for piece in request.stream():
                body += piece
                if len(body) > limits.api_body_bytes:
                    raise too_large
    except TimeoutError:
        raise TooSlow(f"The body did not arrive within {limits.send_request_s:g} seconds.") from None
    return bytes(body)
