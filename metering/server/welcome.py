"""The message printed at startup: the server's addresses and, on the first run, its credentials."""

import asyncio
import json
import socket
from contextlib import closing

import msgspec
from yarl import URL

from metering.core.config import Config, Upstream
from metering.upstreams.example_call import PLACEHOLDER_MODEL, example_call, known_model
from metering.upstreams.target import api_key
from metering.upstreams.transport import TRANSPORT_ERRORS, Transport

_LIST_TIMEOUT_S = 3


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def greeting(config: Config, url: str, admin_secret: str | None, key_secret: str | None) -> str:
    if config.log_format == "json":
        given = {"admin_token": admin_secret, "api_key": key_secret}
        return json.dumps(
            {"level": "info", "message": "Listening.", "url": url} | {n: s for n, s in given.items() if s}
        )
    lines = [f"metering is listening on {url}", f"  Dashboard    {url}/dashboard", f"  Data         {config.data_dir}"]
    lines += [f"  Upstream     {one.name}: {one.base_url.partition('?')[0]}" for one in config.upstreams]
    if not config.upstreams:
        lines.append("  No upstream is set, so nothing can be proxied. Pass --upstream URL, or write metering.toml.")
    if admin_secret or key_secret:
        lines += ["", "Shown only this once, so keep them:"]
        secrets = {"Admin token": admin_secret, "API key": key_secret}
        lines += [f"  {name:12} {secret}" for name, secret in secrets.items() if secret]
    if key_secret and config.upstreams:
        upstream = config.upstreams[0]
        lines += ["", "Try it:", f"  {example_call(url, key_secret, upstream, _example_model(upstream))}"]
    return "\n".join([*lines, ""])


class _Model(msgspec.Struct):
    id: str


class _ModelList(msgspec.Struct):
    data: list[_Model]


# Lists also hold models that cannot chat.
_NOT_FOR_CHAT = ("embed", "whisper", "tts", "dall-e", "image", "audio", "realtime", "moderation", "rerank")


def _example_model(upstream: Upstream) -> str:
    """A model that the upstream serves: from its settings, else from its list of models, else a guess."""
    if upstream.named_models:
        return upstream.named_models[0]
    try:
        listed = [model.id for model in msgspec.json.decode(asyncio.run(_list_models(upstream)), type=_ModelList).data]
    except (*TRANSPORT_ERRORS, ValueError):
        listed = []
    served = filter(upstream.serves, listed)
    chat_models = [one for one in served if not any(word in one.lower() for word in _NOT_FOR_CHAT)]
    # A small model makes the first try a cheap one.
    return min(
        chat_models, key=lambda one: "mini" not in one.split("-"), default=known_model(upstream) or PLACEHOLDER_MODEL
    )


async def _list_models(upstream: Upstream) -> bytes:
    base, key = URL(upstream.base_url), api_key(upstream)
    name = (upstream.auth_header or "authorization").lower()
    given = upstream.headers | ({name: f"Bearer {key}" if name == "authorization" else key} if key else {})
    headers = [(name.lower().encode(), value.encode()) for name, value in given.items()]
    url = base.with_path(f"{base.path.rstrip('/') or '/v1'}/models", keep_query=True)
    with closing(Transport(url, _LIST_TIMEOUT_S)) as transport:
        async with asyncio.timeout(_LIST_TIMEOUT_S):
            answer, body = await transport.send("GET", url, headers, []), b""
            while piece := await answer.read():
                body += piece
    return body
