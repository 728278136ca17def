"""The table of routes. The proxy answers any other method or path with a 404."""

import re
from functools import lru_cache

import msgspec

from metering.meter.protocol import Protocol
from metering.meter.protocols import anthropic, chat, completions, embeddings, gemini, responses


class Route(msgspec.Struct, frozen=True):
    protocol: Protocol
    metered: bool = True
    """A route that is not metered is free, and writes no entry."""
    model: str | None = None
    """`route_for` fills this in from a path with `{model}` in it. Otherwise the body names the model."""
    stream: bool = False
    """Whether the path itself asks for a stream."""
    lists_models: bool = False
    """The proxy answers it by merging the upstreams' lists of models."""


ROUTES = {
    ("POST", "/v1/chat/completions"): Route(chat.PROTOCOL),
    ("POST", "/v1/completions"): Route(completions.PROTOCOL),
    ("POST", "/v1/responses"): Route(responses.PROTOCOL),
    ("POST", "/v1/responses/input_tokens"): Route(responses.PROTOCOL, metered=False),
    ("POST", "/v1/embeddings"): Route(embeddings.PROTOCOL),
    ("POST", "/v1/messages"): Route(anthropic.PROTOCOL),
    ("POST", "/v1/messages/count_tokens"): Route(anthropic.PROTOCOL, metered=False),
    ("POST", "/{version}/models/{model}:generateContent"): Route(gemini.PROTOCOL),
    ("POST", "/{version}/models/{model}:streamGenerateContent"): Route(gemini.PROTOCOL, stream=True),
    ("POST", "/{version}/models/{model}:countTokens"): Route(gemini.PROTOCOL, metered=False),
    ("GET", "/v1/models"): Route(chat.PROTOCOL, metered=False, lists_models=True),
}
PROTOCOLS = {route.protocol.name: route.protocol for route in ROUTES.values()}

_PLACEHOLDERS = {
    "version": "v1(?:beta)?",
    # The model's name goes into the upstream's path, so it has no character that means something in a URL.
    "model": r"(?!.*\.\.)(?P<model>[A-Za-z0-9][A-Za-z0-9._@-]{0,255})",
}
# The 404 for an unknown path has the error format of the first of these prefixes that the path begins with.
_ERROR_FORMATS = {"/v1beta": gemini.PROTOCOL, "/v1/messages": anthropic.PROTOCOL, "": chat.PROTOCOL}
BASE_URL_HINT = "The base URL ends in /v1 for OpenAI's clients, and has no path for Anthropic's and Google's."

_PATTERNS = [(method, re.compile(path.format_map(_PLACEHOLDERS)), route) for (method, path), route in ROUTES.items()]


@lru_cache(maxsize=64)
def route_for(path: str, method: str = "POST") -> Route | None:
    """The route of a request for `path`, which has no query."""
    added = [("POST", protocol.path, Route(protocol)) for protocol in PROTOCOLS.values() if protocol.path]
    for route_method, pattern, route in (*_PATTERNS, *added):
        if method == route_method and (match := pattern.fullmatch(path)):
            parts = match.groupdict()
            metered, stream = route.metered and not parts.get("free"), route.stream or bool(parts.get("stream"))
            return msgspec.structs.replace(route, metered=metered, model=parts.get("model"), stream=stream)
    return None


def protocol_for_unknown(path: str) -> Protocol:
    return next(protocol for prefix, protocol in _ERROR_FORMATS.items() if path.startswith(prefix))
