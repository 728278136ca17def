"""Wires the parts into one ASGI application."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from metering.api.app import routes as api_routes
from metering.dashboard.app import routes as dashboard_routes
from metering.ledger.posting import Ledger
from metering.proxy.sockets.asgi import run_as_request
from metering.server.connections import shared_state
from metering.server.worker import Worker


def create_app(
    ledger: Ledger,
    metrics_folder: Path | None = None,
    on_stopped: Callable[[], None] | None = None,
    on_unstored: Callable[[int], None] | None = None,
) -> ASGIApp:
    """The application of one worker. Workers of one server share `metrics_folder`, so that each can report for all.

    If it stops with settlements that are only in the log, `on_unstored` is told how many, before `on_stopped`.
    """
    routes = [*api_routes(ledger), *dashboard_routes(ledger)]
    worker = Worker(ledger, metrics_folder)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[dict[str, object]]:
        try:
            async with worker.running():
                yield shared_state(ledger.config)
        finally:  # A second Ctrl-C cancels the lifespan.
            if worker.unstored and on_unstored:
                on_unstored(worker.unstored)
        if on_stopped:
            on_stopped()

    forwarded = Middleware(ProxyHeadersMiddleware, os.environ.get("FORWARDED_ALLOW_IPS", "127.0.0.1"))
    site = Starlette(routes=[*worker.routes, *routes], middleware=[forwarded], lifespan=lifespan)
    # The rest of /api is Ollama's.
    own_paths = ("/api/v1", "/dashboard", "/v1/organization/", *(route.path for route in worker.routes))

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        # The proxy is reached directly, since Starlette's error handling would wrap the sending of every event.
        if scope["type"] == "http" and not (scope["path"].startswith(own_paths) or scope["path"] == "/"):
            await worker.proxy(scope, receive, send)
        elif scope["type"] == "websocket":
            await run_as_request(worker.proxy, scope, receive, send)
        else:
            await site(scope, receive, send)

    if not ledger.config.cors_origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=ledger.config.cors_origins,
        allow_methods=["GET", "POST", "PATCH", "DELETE"],
        allow_headers=["*"],
        expose_headers=["*"],
    )
