"""A configured upstream: which models it serves, and how a caller's request is addressed and signed for it."""

import fnmatch
import logging
import os
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from urllib.parse import quote

from yarl import URL

from metering import pricing
from metering.accounts.keys import Key
from metering.core.config import Upstream
from metering.core.errors import Forbidden, Invalid, NotFound
from metering.meter import Counter, load_counter
from metering.meter.request.layout import Pieces
from metering.upstreams.headers import Headers, Incoming
from metering.upstreams.transport import Answer, Transport

log = logging.getLogger(__name__)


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


def check(settings: Upstream) -> None:
    """Refuses the settings that can only be judged by trying them."""
    api_key(settings)
    pricing.provider_of(settings)
    _counter(settings)


def _counter(settings: Upstream) -> Counter:
    try:
        return load_counter(settings.tokenizer)
    except ValueError as error:
        raise Invalid(f'Upstream "{settings.name}": tokenizer: {error}') from None


class Target:
    """Making one loads its tokenizer and list prices, so that no request waits for them."""

    def __init__(self, settings: Upstream) -> None:
        self.settings = settings
        self.name = settings.name
        self._key = api_key(settings)
        self._base = URL(settings.base_url, encoded=True)
        self._models = re.compile("|".join(map(fnmatch.translate, settings.models)) or "(?!)")
        self._own_headers = [(name.lower().encode(), value.encode()) for name, value in settings.headers.items()]
        self._replaced = {name for name, _ in self._own_headers} | {(settings.auth_header or "").lower().encode()}
        self._url = lru_cache(maxsize=256)(self._build_url)
        self._warn_after = 0.0
        self.transport = Transport(self._base, settings.connect_timeout_s)
        self.provider, self.counter = pricing.provider_of(settings), _counter(settings)
        pricing.warm(self.provider)
        self.counter.warm()

    def serves(self, model: str) -> bool:
        return self._models.match(model) is not None

    def secret_for(self, key: Key, callers_secret: str) -> str | None:
        """A key that we issued means nothing to an upstream, so only an adopted one is sent on."""
        return callers_secret if self.settings.forward_key and key.adopted else self._key

    def headers(self, incoming: Incoming, key_header: str, secret: str | None, *, stream: bool) -> Headers:
        headers = [header for header in incoming.forwarded if header[0] not in self._replaced] + self._own_headers
        # Compression would let the upstream hold events back until it has a block's worth.
        headers.append((b"accept-encoding", b"identity" if stream else b"gzip"))
        if secret:
            name = (self.settings.auth_header or key_header).lower()
            headers.append((name.encode(), (f"Bearer {secret}" if name == "authorization" else secret).encode()))
        return headers

    def send(
        self,
        method: str,
        path: str,
        query: str,
        headers: Headers,
        body: bytes | Pieces,
        on_connected: Callable[[], None] | None = None,
    ) -> Awaitable[Answer]:
        return self.transport.send(method, self._url(path, query), headers, body, on_connected)

    def warn(self, message: str) -> None:
        """At most once in ten seconds, since every request may meet the same trouble."""
        if time.monotonic() >= self._warn_after:
            self._warn_after = time.monotonic() + 10
            log.warning('Upstream "%s" %s', self.name, message)

    def _build_url(self, path: str, query: str) -> URL:
        base_path, base_query = self._base.raw_path, self._base.raw_query_string
        path = quote(path, safe="/:@")
        if base_path := base_path.rstrip("/"):
            path = base_path + path[path.index("/", 1) :]
        query = "&".join(filter(None, (base_query, quote(query, safe="%&=+/:@,;$!*'()?[]", encoding="latin-1"))))
        return URL(f"{self._base.origin()}{path}{'?' if query else ''}{query}", encoded=True)


def usable_by(key: Key, targets: Sequence[Target]) -> Sequence[Target]:
    return [target for target in targets if target.name in key.upstreams] if key.upstreams else targets


def choose(targets: Sequence[Target], key: Key, model: str) -> Target:
    if not key.allows_model(model):
        raise Forbidden(f'This key may not use the model "{model}".', "model_not_allowed")
    for target in usable_by(key, targets):
        if target.serves(model):
            return target
    raise NotFound(f'No upstream that this key may use serves the model "{model}".', "model_not_found")


def blanked(body: bytes, secret: str | None) -> bytes:
    """An error's text less the upstream's key, which some hosts quote, whole or by its ends around asterisks."""
    # A placeholder such as "none", which local servers accept, is an ordinary word.
    if secret is None or len(secret) < 8:
        return body
    key = secret.encode()
    for form in (key, key.replace(b"/", b"\\/")):
        body = body.replace(form, b"[redacted]")
    return body.replace(key[:8] + b"***", b"*" * 11).replace(b"***" + key[-4:], b"*" * 7)
