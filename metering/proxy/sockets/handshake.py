"""The handler of a socket's route: it refuses the handshake as an HTTP error, or accepts it and runs the relay."""

from functools import partial
from urllib.parse import parse_qsl

from msgspec.structs import replace

from metering.core.errors import Invalid, NotFound
from metering.meter.lenient_json import MAX_NAME_CHARS
from metering.meter.sockets import live, realtime_frames, responses
from metering.meter.sockets.frames import Reader
from metering.meter.sockets.realtime import RealtimeSession
from metering.proxy.client_response import BadGateway, reply
from metering.proxy.context import Context
from metering.proxy.forwarder import Forwarder, describe_unread
from metering.proxy.relay import Ending
from metering.proxy.sockets.client import ClientSocket
from metering.proxy.sockets.link import Link, NewSession
from metering.proxy.sockets.relay import SocketRelay
from metering.upstreams.target import check_allowed, choose, choose_without_model, usable_by
from metering.upstreams.websocket import Declined, offered_subprotocols

# Their first frame names the model, so the upstream is called only then.
_MODEL_IN_FRAME: dict[str, tuple[Reader, NewSession]] = {
    "gemini-live": (live.read, live.LiveSession),
    "openai-responses": (responses.read, responses.ResponsesSession),
}
# With these, a socket joins a session that began elsewhere, whose owner and earlier usage are not known.
_JOINS = ("call_id", "conversation_id")
_MODELS = ("model", "deployment")


async def handle(forwarder: Forwarder, context: Context) -> None:
    incoming, client = context.incoming, ClientSocket(context, forwarder.limits)
    incoming.tags(), incoming.end_user()  # Every turn has them, so a mistake is refused now.
    query = [(name.lower(), value) for name, value in parse_qsl(incoming.query.replace(";", "&"))]
    if model := _model_in(query, context.route.model):
        # Some gateways take the model from the query on any socket, as Azure takes a deployment from the path.
        check_allowed(context.key, model)
        context = replace(context, route=replace(context.route, model=model))
    await _check_limits(forwarder, context)
    if parts := _MODEL_IN_FRAME.get(context.route.protocol.name):
        link = Link(forwarder, context, *parts)
    else:
        link = _realtime_link(forwarder, context, query)
    try:
        upstream = None
        if link.session:
            await link.parts()[1].hold_ahead()
            upstream = await link.connect()
        # A browser gives up unless one of its subprotocols is chosen.
        offered = next(iter(offered_subprotocols(incoming.forwarded)), None)
        await client.accept((upstream and upstream.subprotocol) or offered, upstream.headers if upstream else [])
    except BaseException as error:
        await link.finish(Ending("upstream_error"))
        if not isinstance(error, Declined):
            raise
        if error.status < 400:
            raise BadGateway(f"The upstream answered the handshake with status {error.status}.") from None
        await reply(context.send, error.status, error.headers, error.body)
    else:
        await SocketRelay(forwarder, context, client, link).run()


async def _check_limits(forwarder: Forwarder, context: Context) -> None:
    key, limiter = context.key, forwarder.limiter
    if limiter.is_limited(key):
        async with limiter.check_rate_limits(key):
            providers = [target.provider for target in usable_by(key, forwarder.targets)]
            await limiter.precheck(key, describe_unread(key, context.incoming), providers)


def _realtime_link(forwarder: Forwarder, context: Context, query: list[tuple[str, str]]) -> Link:
    key, incoming, route = context.key, context.incoming, context.route
    for name, _ in query:
        if name in _JOINS:
            raise NotFound(f"The proxy does not meter a socket with {name}, since its session began elsewhere.")
    model = route.model
    is_transcription = {value for name, value in query if name == "intent"} == {"transcription"}
    if not (model or is_transcription):
        raise Invalid("The address needs ?model=NAME, or ?intent=transcription.", "missing_model")
    targets = forwarder.targets
    target = choose(targets, key, model) if model else choose_without_model(targets, key, route, incoming)
    asks_for_preview = any(b"realtime=v1" in value or b"realtime-v1" in value for _, value in incoming.forwarded)
    is_preview = asks_for_preview or ("azure" in route.parts and "/v1/" not in incoming.path)
    new_session = partial(RealtimeSession, transcriber=model if is_transcription else None, is_preview=is_preview)
    link = Link(forwarder, context, realtime_frames.read, new_session)
    link.begin(target, None if is_transcription else model)
    return link


def _model_in(query: list[tuple[str, str]], in_path: str | None) -> str | None:
    names = {value for name, value in query if name in _MODELS} | ({in_path} if in_path else set())
    if len(names) > 1:
        raise Invalid("The address names more than one model or deployment.", "ambiguous_field")
    if any(len(name) > MAX_NAME_CHARS or not name.isprintable() for name in names):
        raise Invalid(f"The model must be at most {MAX_NAME_CHARS} printable characters.", "invalid_model")
    return next(iter(names), None)
