"""Passes a WebSocket's handshake to the proxy as a request, so that it is authenticated, limited and refused as one."""

from urllib.parse import unquote_plus

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from metering.meter.route_table.sockets import METHOD
from metering.proxy.disconnects import Caller

# A browser cannot set a header on a socket, so its key comes as a subprotocol or in the query.
_KEY_SUBPROTOCOLS = ("openai-insecure-api-key.", "xai-client-secret.")
_KEY_PARAMETERS = ("api-key", "access_token", "authorization")
_ACCOUNT_SUBPROTOCOLS = ("openai-organization.", "openai-project.")


async def run_as_request(proxy: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    await receive()
    is_accepted, can_refuse = False, "websocket.http.response" in (scope.get("extensions") or {})

    async def send_on_socket(message: Message) -> None:
        nonlocal is_accepted
        if message["type"].startswith("websocket."):
            is_accepted = True
            await send(message)
        elif is_accepted:
            return  # The refusal has gone out as a frame.
        elif can_refuse:
            await send({**message, "type": f"websocket.{message['type']}"})
        elif message["type"] == "http.response.start":
            await send({"type": "websocket.close"})

    await proxy(_request_scope(scope), receive, send_on_socket)


def _request_scope(scope: Scope) -> Scope:
    secrets, subprotocols, parameters = [], [], []
    for name in scope.get("subprotocols", ()):
        if name.lower().startswith(_KEY_SUBPROTOCOLS):
            secrets.append(name.partition(".")[2])
        elif not name.lower().startswith(_ACCOUNT_SUBPROTOCOLS):
            subprotocols.append(name)
    for pair in scope["query_string"].decode("latin-1").split("&"):
        name, _, value = pair.partition("=")
        if unquote_plus(name).lower() in _KEY_PARAMETERS:
            secrets.append(unquote_plus(value))
        else:
            parameters.append(pair)
    headers = [header for header in scope["headers"] if not header[0].startswith(b"sec-websocket-")]
    headers += [(b"authorization", secret.encode(errors="replace")) for secret in secrets]
    if subprotocols:
        headers.append((b"sec-websocket-protocol", ", ".join(subprotocols).encode("latin-1", "replace")))
    return {
        **scope,
        "method": METHOD,
        "headers": headers,
        "query_string": "&".join(parameters).encode("latin-1"),
        "state": {"caller": Caller()},
    }
