"""Reads a caller's frame, and checks the models and stored objects that it names against the key."""

from functools import partial

from msgspec.structs import replace

from metering.accounts.keys import Key
from metering.core.errors import Invalid
from metering.meter import Route
from metering.meter.sockets.frames import Frame, Reader, read_frame
from metering.proxy.context import Context
from metering.proxy.forwarder import Forwarder, check_named_models
from metering.proxy.max_tokens import with_max_tokens
from metering.upstreams.target import Target, choose_without_model

# Realtime's items live in the session, and the caller may choose their ids.
_SESSION_KINDS = {"openai-realtime": ("item",)}


async def read(forwarder: Forwarder, key: Key, reader: Reader, route: Route, data: bytes, is_text: bool) -> Frame:
    frame = await forwarder.offloader.decode(key.id, partial(read_frame, reader, route, is_text), data)
    if not isinstance(frame, Frame):
        raise Invalid(*frame)
    if frame.call is None:
        return frame
    return replace(frame, call=replace(frame.call, body=data[slice(*frame.body_span)] if frame.body_span else data))


async def check(
    forwarder: Forwarder, context: Context, key: Key, frame: Frame, model: str | None, target: Target | None
) -> tuple[Frame, Target]:
    """`model` and `target` are the socket's, if it has them yet. The frame's call comes back ready to admit."""
    call = frame.call
    if call and call.model:
        checked, chosen = await forwarder.check(key, call)
        if target and chosen is not target:
            message = f'The model "{call.model}" has another upstream than this socket. Open a second socket for it.'
            raise Invalid(message, "model_not_on_socket")
        capped = with_max_tokens(checked, key.lowest("max_output_tokens"), chosen)
        call, target = replace(capped, model=call.model), chosen
    target = target or choose_without_model(forwarder.targets, key, context.route, context.incoming)
    if call is None:
        return frame, target
    if model and not call.model:
        call = replace((await forwarder.check(key, replace(call, model=model), target))[0], model="")
    check_named_models(key, replace(call, named_models=frame.named_models))
    local = _SESSION_KINDS.get(context.route.protocol.name, ())
    references = frozenset(
        one for one in await forwarder.offloader.references(key.id, call.body) if one.kind not in local
    )
    await forwarder.objects.check(key, references, target)
    return replace(frame, call=replace(call, references=references)), target
