"""The table of ways to authenticate to an upstream."""

import logging
import os
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import msgspec
from yarl import URL

from metering.core.config import Upstream
from metering.core.errors import Invalid
from metering.meter.request.layout import Pieces
from metering.upstreams import sigv4, tokens
from metering.upstreams.connection import StreamedBody
from metering.upstreams.credentials import Credentials
from metering.upstreams.credentials import SignInFailed as SignInFailed
from metering.upstreams.headers import Headers


class Outgoing(msgspec.Struct):
    """A request for an upstream, which lacks only its credentials."""

    method: str
    url: URL
    headers: Headers
    body: Pieces
    key_header: str
    """The header in which the upstream takes an API key."""
    secret: str | None
    """The caller's own key, if that is to be forwarded. A sign-in sets it to the secret that it sends."""
    upload: StreamedBody | None = None
    """Sent in place of `body`."""

    def redact(self, text: bytes) -> bytes:
        """Removes the secret from an error. Some hosts quote it, whole or by its ends around asterisks."""
        # A placeholder such as "none", which local servers accept, is an ordinary word.
        if self.secret is None or len(self.secret) < 8:
            return text
        key = self.secret.encode()
        text = text.replace(key, b"[redacted]").replace(key.replace(b"/", b"\\/"), b"[redacted]")
        return text.replace(key[:8] + b"***", b"*" * 11).replace(b"***" + key[-4:], b"*" * 7)

    def redact_headers(self, headers: Headers) -> Headers:
        return [(name, self.redact(value)) for name, value in headers]


SignIn = Callable[[Outgoing], Awaitable[None]]
"""Adds credentials to a request just before it is sent. It may sign any part of it, and may raise `SignInFailed`."""


def api_key(settings: Upstream) -> str | None:
    if settings.api_key_env is None:
        return None
    key = os.environ.get(settings.api_key_env, "").strip()
    if not re.fullmatch("[ -~]+", key):
        # The setting's value is not quoted, because the usual mistake is to put the key itself there.
        named = settings.api_key_env if re.fullmatch("[A-Z0-9_]+", settings.api_key_env) else "that api_key_env names"
        problem = "holds characters that a header cannot" if key else "is not set"
        raise Invalid(f'Upstream "{settings.name}": the environment variable {named} {problem}.')
    return key


def _with_api_key(settings: Upstream) -> SignIn:
    configured_key = api_key(settings)

    async def sign_in(request: Outgoing) -> None:
        request.secret = key = request.secret or configured_key
        if key:
            name = request.key_header
            request.headers.append((name.encode(), (f"Bearer {key}" if name == "authorization" else key).encode()))

    return sign_in


def _with_signature(settings: Upstream) -> SignIn:
    with _library_of(settings, "botocore"):
        signer = sigv4.Signer(settings)
    credentials = Credentials(settings, signer.fetch, "Try `aws sts get-caller-identity` as the server's user.")

    async def sign_in(request: Outgoing) -> None:
        # The hash of an upload is known only once it has been sent.
        body_hash = sigv4.UNSIGNED_PAYLOAD if request.upload else await sigv4.hash_of(request.body)
        current = await credentials.get()
        # AWS quotes the session's token when it refuses a signature.
        request.secret = current.token or current.access_key
        request.headers += signer.headers(current, request.method, request.url, body_hash)

    return sign_in


def _with_google_token(settings: Upstream) -> SignIn:
    with _library_of(settings, "google.auth", "google.oauth2"):
        fetch = tokens.from_google()
    return _with_token(Credentials(settings, fetch, "Try `gcloud auth application-default print-access-token`."))


def _with_azure_token(settings: Upstream) -> SignIn:
    with _library_of(settings, "azure.identity", "azure.core", "msal"):
        fetch = tokens.from_azure()
    return _with_token(Credentials(settings, fetch, "Check the AZURE_* variables, or the managed identity."))


def _with_token(credentials: Credentials[tokens.TokenHeaders]) -> SignIn:
    async def sign_in(request: Outgoing) -> None:
        headers, present = await credentials.get(), dict(request.headers)
        request.secret = headers["authorization"].removeprefix("Bearer ")
        request.headers += [
            (name.encode(), value.encode()) for name, value in headers.items() if name.encode() not in present
        ]

    return sign_in


@contextmanager
def _library_of(settings: Upstream, *loggers: str) -> Iterator[None]:
    """Around the import of an extra. Its log is turned off, since that can quote tokens and token servers."""
    try:
        yield
    except ImportError:
        install = f"pip install 'metering[{settings.auth}]'"
        raise Invalid(f'Upstream "{settings.name}": auth = "{settings.auth}" needs an extra: {install}') from None
    for name in loggers:
        logging.getLogger(name).setLevel(logging.CRITICAL)


SIGN_INS: dict[str, Callable[[Upstream], SignIn]] = {
    "key": _with_api_key,
    "aws": _with_signature,
    "google": _with_google_token,
    "azure": _with_azure_token,
}
"""Each makes an upstream's sign-in from its settings, or raises `Invalid`. Credentials are fetched at first use."""
