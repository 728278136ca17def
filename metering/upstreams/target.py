"""A configured upstream: which models it serves, and how a caller's request is addressed and sent to it."""

import fnmatch
import logging
import re
import time
from collections.abc import Callable, Sequence
from functools import lru_cache

from yarl import URL

from metering import pricing
from metering.accounts.keys import Key
from metering.core.config import Upstream
from metering.core.errors import Forbidden, Invalid, NotFound
from metering.meter import Counter, Route, load_counter
from metering.meter.request.layout import Pieces
from metering.upstreams.addresses import Addresses
from metering.upstreams.answer import UpstreamAnswer
from metering.upstreams.headers import Incoming
from metering.upstreams.sign_in import SIGN_INS, Outgoing
from metering.upstreams.sign_in import api_key as api_key
from metering.upstreams.transport import Transport
from metering.upstreams.vertex import own_path

log = logging.getLogger(__name__)


def check(settings: Upstream) -> None:
    """Raises `Invalid` if the upstream's sign-in, provider or tokenizer cannot be loaded."""
    SIGN_INS[settings.auth](settings)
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
        self.sign_in = SIGN_INS[settings.auth](settings)
        self.reaches_buckets = settings.auth in ("aws", "google")
        self._addresses = Addresses(settings.base_url)
        self._models = re.compile("|".join(map(fnmatch.translate, settings.models)) or "(?!)")
        self._own_headers = [(name.lower().encode(), value.encode()) for name, value in settings.headers.items()]
        self._auth_header = (settings.auth_header or "").lower()
        self._replaced = {name for name, _ in self._own_headers} | {self._auth_header.encode()}
        self.url = lru_cache(maxsize=256)(self._url)
        self.region_for = lru_cache(maxsize=256)(self._region_for)
        self._warn_after = 0.0
        self.transport = Transport(self._addresses.origin, settings.connect_timeout_s)
        self.provider, self.counter = pricing.provider_of(settings), _counter(settings)
        pricing.warm(self.provider)
        self.counter.warm()

    def serves(self, model: str) -> bool:
        return self._models.match(model) is not None

    def outgoing(self, incoming: Incoming, key_header: str, body: Pieces, *, stream: bool) -> Outgoing:
        headers = [header for header in incoming.forwarded if header[0] not in self._replaced] + self._own_headers
        # Compression would let the upstream hold events back until it has a block's worth.
        headers.append((b"accept-encoding", b"identity" if stream else b"gzip"))
        secret = incoming.adopted_secret if self.settings.forward_key else None
        url = self.url(incoming.path, incoming.query, incoming.raw_path)
        if self._addresses.may_be_azure and key_header == "authorization" and self._addresses.is_azures(incoming.path):
            key_header = "api-key"
        elif key_header == "x-api-key" and "/publishers/" in incoming.path:  # Anthropic's models on Vertex.
            key_header = "authorization"
        return Outgoing(incoming.method, url, headers, body, self._auth_header or key_header, secret)

    async def send(self, request: Outgoing, on_connected: Callable[[], None] | None = None) -> UpstreamAnswer:
        await self.sign_in(request)
        body = request.upload or request.body
        return await self.transport.send(request.method, request.url, request.headers, body, on_connected)

    def warn(self, message: str) -> None:
        """Logs at most once in ten seconds, since every request may meet the same trouble."""
        if time.monotonic() >= self._warn_after:
            self._warn_after = time.monotonic() + 10
            log.warning('Upstream "%s" %s', self.name, message)

    def _url(self, path: str, query: str, raw_path: bytes = b"") -> URL:
        return self._addresses.url(own_path(self.settings, path), query, raw_path)

    def _region_for(self, model: str, location: str | None = None) -> str | None:
        """`location` is the one in a Vertex path. It counts unless the settings or the host fix the region."""
        region = pricing.region_of(self.settings, model)
        if location and not self.settings.region and region in (None, "global"):
            return location.lower()
        return region or ("global" if self.settings.project else None)


def usable_by(key: Key, targets: Sequence[Target]) -> Sequence[Target]:
    if key.upstreams or key.customer_limits:
        return [target for target in targets if key.allows_upstream(target.name)]
    return targets


def check_allowed(key: Key, model: str) -> None:
    if who := key.who_forbids_model(model):
        raise Forbidden(f'{who} may not use the model "{model}".', "model_not_allowed")


def choose(targets: Sequence[Target], key: Key, model: str) -> Target:
    check_allowed(key, model)
    for target in usable_by(key, targets):
        if target.serves(model):
            return target
    raise NotFound(f'No upstream that {_limited(key)} may use serves the model "{model}".', "model_not_found")


def choose_without_model(
    targets: Sequence[Target], key: Key, route: Route, incoming: Incoming, made_by: str | None = None
) -> Target:
    """`made_by` is the upstream that made the object which the call names."""
    usable = usable_by(key, targets)
    if name := made_by or incoming.upstream:
        for target in usable:
            if target.name == name:
                return target
        who = key.who_forbids_upstream(name) or "This key"
        raise Forbidden(f"{who} may use no upstream named {name[:100]!a}.", "upstream_not_allowed")
    if not usable:
        raise NotFound(f"There is no upstream that {_limited(key)} may use.")
    return next((target for target in usable if target.provider in route.providers), usable[0])


def _limited(key: Key) -> str:
    """Whose lists of upstreams apply."""
    if not (key.customer_limits and key.customer_limits.upstreams):
        return "this key"
    return f'{"both this key and " * bool(key.upstreams)}the customer "{key.customer_id}"'
