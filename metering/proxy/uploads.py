"""Receives an upload piece by piece, within its limits of size and time."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection

from starlette.requests import ClientDisconnect

from metering.core.config import Limits
from metering.core.errors import Invalid, TooLarge, TooSlow
from metering.meter import BadCall
from metering.meter.request.form import Form, FormReader
from metering.proxy.bodies import check_size
from metering.proxy.context import Context
from metering.proxy.spool import PIECE_BYTES, Spool
from metering.upstreams.connection import StreamedBody
from metering.upstreams.headers import Incoming
from metering.upstreams.sign_in import Outgoing
from metering.upstreams.target import Target


def check_upload_size(size: int, limits: Limits) -> None:
    if size > limits.upload_bytes:
        raise TooLarge(f"The upload is over {limits.upload_bytes:,} bytes (limits.upload_bytes).")


def upload_size(incoming: Incoming) -> int | None:
    """What `pieces_of` will add up to, if that is known."""
    return None if incoming.content_encoding else incoming.content_length


def pieces_of(context: Context, limits: Limits) -> AsyncIterator[bytes]:
    """The caller's body, decoded."""
    return (_decoded_pieces if context.incoming.content_encoding else _arriving_pieces)(context, limits)


async def _decoded_pieces(context: Context, limits: Limits) -> AsyncIterator[bytes]:
    """A compressed upload is decoded in memory, as any other body is, and so `body_bytes` limits it too."""
    check_size(context.incoming.content_length or 0, limits)
    body = await context.body.receive(context.caller, context.receive, context.incoming.content_length)
    check_upload_size(len(body), limits)
    for at in range(0, len(body), PIECE_BYTES):
        yield body[at : at + PIECE_BYTES]
        await asyncio.sleep(0)


async def _arriving_pieces(context: Context, limits: Limits) -> AsyncIterator[bytes]:
    """The body has `send_request_s` to arrive, and as long again for each `body_bytes` that it brings."""
    check_upload_size(context.incoming.content_length or 0, limits)
    size, left_s, more = 0, limits.send_request_s, True
    while more:
        asked_at = time.monotonic()
        try:
            async with asyncio.timeout(left_s):
                message = await context.receive()
        except TimeoutError:
            raise TooSlow("The upload is arriving too slowly (limits.send_request_s).") from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        piece, more = message["body"], message["more_body"]
        left_s += limits.send_request_s * len(piece) / limits.body_bytes - (time.monotonic() - asked_at)
        check_upload_size(size := size + len(piece), limits)
        if piece:
            yield piece


async def receive_form(context: Context, limits: Limits, spool: Spool, names: Collection[str]) -> Form:
    """Reads a whole multipart body into the spool, since its last part may change what is allowed or charged."""
    try:
        reader = FormReader(context.incoming.content_type, names)
        async for piece in pieces_of(context, limits):
            reader.feed(piece)
            await spool.append(piece)
        form = reader.end()
    except BadCall as bad:
        raise Invalid(bad.message, bad.code) from None
    await spool.finish()
    return form


def outgoing_upload(target: Target, incoming: Incoming, key_header: str, body: StreamedBody) -> Outgoing:
    outgoing = target.outgoing(incoming, key_header, [], stream=False)
    attach_upload(outgoing, incoming, body)
    return outgoing


def attach_upload(outgoing: Outgoing, incoming: Incoming, body: StreamedBody) -> None:
    """The request gets this body and the caller's Content-Type. Any other request is sent as JSON."""
    outgoing.body.clear()
    if incoming.content_type:
        outgoing.headers = [header for header in outgoing.headers if header[0] != b"content-type"]
        outgoing.headers.append((b"content-type", incoming.content_type))
    outgoing.upload = body
