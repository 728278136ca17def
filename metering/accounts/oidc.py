"""Signs a person in at the identity provider, through Authlib. Only a server with `[oidc]` imports this module.

Authlib makes and checks `state`, `nonce` and the PKCE verifier. It also checks the discovery document's issuer, and the
ID token's signature, issuer, audience and expiry. What it must remember meanwhile travels in an encrypted cookie, so a
sign-in can return to any replica, and one that is never finished leaves nothing here.
"""

import asyncio
import base64
import hmac
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2
import msgspec
from authlib.integrations.base_client import OAuthError
from authlib.integrations.base_client.errors import InvalidIDTokenError, MismatchingIssuerError
from authlib.integrations.starlette_client import StarletteIntegration, StarletteOAuth2App
from authlib.oidc.discovery import get_well_known_url
from cryptography.fernet import Fernet, InvalidToken
from starlette.requests import Request

from metering.accounts.oidc_roles import Person, client_secret_of, lacks_claims, person_of
from metering.core.config import Oidc, is_protected_url
from metering.core.errors import Refusal, Unauthorized, Unavailable
from metering.core.times import now_ms

MAX_WAITING = 32
MAX_ANSWER_BYTES = 2**20

_DISCOVERY_KEPT_S = 10
# Browsers silently drop a cookie of over 4,096 bytes, and encryption adds a third.
_MAX_FLOWS_BYTES = 2_800

log = logging.getLogger(__name__)


class Provider:
    """`begin` and `finish` keep a browser's unfinished sign-ins in `request.session`, where Authlib looks for them."""

    FLOW_S = 600
    """How long a person has to sign in at the provider."""

    def __init__(self, settings: Oidc, ledger_id: str) -> None:
        self._settings, self._secret = settings, client_secret_of(settings)
        # Every replica has both. A stranger who tests guesses at the secret on a cookie must guess the id too.
        key = hmac.digest(self._secret.encode(), f"sign-in {ledger_id}".encode(), "sha256")
        self._cipher = Fernet(base64.urlsafe_b64encode(key))
        self._tls = httpx2.create_ssl_context()  # Loading the certificates for each call would stall live streams.
        self._flows = StarletteIntegration("oidc")
        self._flows.expires_in = self.FLOW_S
        self._discovery: asyncio.Task[StarletteOAuth2App | None] | None = None
        self._discovery_at_ms = 0
        self._waiting = 0

    def load_flows(self, request: Request, cookie: str) -> None:
        try:
            flows = self._cipher.decrypt_at_time(cookie.encode(), self.FLOW_S, now_ms() // 1000)
        except InvalidToken:
            flows = b"{}"
        request.scope["session"] = msgspec.json.decode(flows)

    def dump_flows(self, request: Request) -> str:
        """Empty if there are none. The oldest are left out if they do not all fit."""
        flows = dict(request.session)
        while len(encoded := msgspec.json.encode(flows)) > _MAX_FLOWS_BYTES:
            del flows[next(iter(flows))]
        return self._cipher.encrypt_at_time(encoded, now_ms() // 1000).decode() if flows else ""

    async def begin(self, request: Request, redirect_uri: str, wanted: str) -> str:
        """The URL to send the browser to. `wanted` is kept for its return."""
        # Anyone may begin, so the discovery document is shared, or strangers could flood the provider through us.
        if self._discovery is None or abs(now_ms() - self._discovery_at_ms) > _DISCOVERY_KEPT_S * 1000:
            self._discovery, self._discovery_at_ms = asyncio.create_task(self._discover()), now_ms()
        if (client := await asyncio.shield(self._discovery)) is None:
            raise _unavailable()
        async with self._asking():
            flow = await client.create_authorization_url(redirect_uri)
        await client.save_authorize_data(request, redirect_uri=redirect_uri, wanted=wanted, **flow)
        return str(flow["url"])

    async def wanted_by(self, request: Request) -> str:
        """Call it before `finish`: Authlib reports an `error` in the URL unchecked, and anyone can write one."""
        flow = await self._flows.get_state_data(request.session, request.query_params.get("state"))
        if flow is None:
            raise Unauthorized("This sign-in was not begun in this browser, is too old, or has been used. Begin again.")
        return str(flow["wanted"])

    async def finish(self, request: Request) -> Person:
        # A new client fetches the provider's keys again, so a new key works, and a withdrawn one fails, at once.
        client = self._new_client()
        async with self._asking():
            token = await client.authorize_access_token(request)
            if "id_token" not in token:
                raise InvalidIDTokenError(description="There is none")
            id_token, userinfo = token["userinfo"], dict[str, Any]()
            if lacks_claims(self._settings, id_token) and "userinfo_endpoint" in client.server_metadata:
                userinfo = await client.userinfo(token=token)
        return person_of(self._settings, id_token, userinfo)

    async def _discover(self) -> StarletteOAuth2App | None:
        client = self._new_client()
        with suppress(Refusal):
            async with self._asking():
                await client.load_server_metadata()
            return client
        return None

    def _new_client(self) -> StarletteOAuth2App:
        settings = self._settings
        return StarletteOAuth2App(
            self._flows,
            "oidc",
            client_id=settings.client_id,
            client_secret=self._secret,
            issuer=settings.issuer,
            server_metadata_url=get_well_known_url(settings.issuer, external=True),
            client_kwargs={
                "scope": " ".join(settings.scopes),
                "code_challenge_method": "S256",
                "verify": self._tls,
                "timeout": None,  # `_asking` has one for all calls together.
                "headers": {"Accept-Encoding": "identity"},
                "event_hooks": {"request": [_require_protection], "response": [_limit_size]},
            },
        )

    @asynccontextmanager
    async def _asking(self) -> AsyncIterator[None]:
        """Bounds the wait for the provider, and turns its failures into refusals."""
        if self._waiting >= MAX_WAITING:
            raise _unavailable()
        self._waiting += 1
        try:
            async with asyncio.timeout(self._settings.timeout_s):
                yield
        except MismatchingIssuerError as error:
            both_names = str(error.description).partition(" If ")[0]  # The rest is advice for Authlib's callers.
            log.warning("oidc.issuer is not what the provider calls itself: %.300a", both_names)
            raise _unavailable() from None
        except InvalidIDTokenError as error:
            log.warning("Single sign-on: the ID token was refused: %.60a", error.error)
            raise Unauthorized(f"The identity provider's ID token is not valid ({_text_of(error)}).") from None
        except OAuthError as error:
            # The description may repeat the code, so only the browser that sent the code is shown it.
            log.warning("Single sign-on: the provider refused: %.60a", error.error)
            raise Unauthorized(f"The identity provider refused the sign-in ({_text_of(error)}).") from None
        except Exception as error:
            # Authlib lets through whatever a broken answer causes. Only some of those errors surely quote no token.
            cause = str(error) if isinstance(error, httpx2.HTTPError) else ""
            log.warning("Single sign-on: no usable answer from the provider: %s %.300a", type(error).__name__, cause)
            raise _unavailable() from None
        finally:
            self._waiting -= 1


def _unavailable() -> Unavailable:
    message = "Single sign-on is not available just now. Try again shortly, or sign in with a token."
    return Unavailable(message, retry_after_s=_DISCOVERY_KEPT_S)


def _text_of(error: OAuthError) -> str:
    text = ": ".join(str(part) for part in (error.error, error.description) if part)
    return "".join(filter(str.isprintable, text[:300])).rstrip(".")


async def _require_protection(request: httpx2.Request) -> None:
    if not is_protected_url(str(request.url)):
        raise httpx2.RequestError(f"The discovery document names {request.url.host} without https.")


async def _limit_size(response: httpx2.Response) -> None:
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    response.stream = _LimitedStream(response.stream)


class _LimitedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for piece in self._stream:
            if (size := size + len(piece)) > MAX_ANSWER_BYTES:
                raise httpx2.ReadError(f"The answer is over {MAX_ANSWER_BYTES:,} bytes.")
            yield piece

    async def aclose(self) -> None:
        await self._stream.aclose()
