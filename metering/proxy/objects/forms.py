"""Passes a multipart upload on in bounded memory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from metering.core.errors import Invalid
from metering.meter import BadCall
from metering.meter.objects.ids import Reference, object_id
from metering.meter.request.form import FormReader
from metering.proxy.objects.exchange import Exchange
from metering.proxy.spool import Spool
from metering.proxy.uploads import check_upload_size, outgoing_upload, pieces_of, receive_form
from metering.upstreams.connection import StreamedBody
from metering.upstreams.sign_in import Outgoing


@asynccontextmanager
async def upload(exchange: Exchange) -> AsyncIterator[Outgoing]:
    """The request that has the caller's form as its body."""
    forwarder, context = exchange.forwarder, exchange.context
    incoming, key_header = context.incoming, context.route.protocol.key_header
    check_upload(exchange)
    if exchange.objects.form == "streamed":
        body = StreamedBody(_well_formed(exchange, _reader(incoming.content_type)), incoming.content_length)
        yield outgoing_upload(exchange.target, incoming, key_header, body)
        return
    with Spool(forwarder.spools, context.key.id, incoming.content_length) as spool:
        form = await receive_form(context, forwarder.limits, spool, ("file_id",))
        await forwarder.objects.check(context.key, [Reference("file", object_id(one)) for one in form.fields.values()])
        yield outgoing_upload(exchange.target, incoming, key_header, spool.body())


def check_upload(exchange: Exchange) -> None:
    incoming = exchange.context.incoming
    check_upload_size(incoming.content_length or 0, exchange.forwarder.limits)
    if incoming.content_encoding:
        raise Invalid("An upload cannot have a Content-Encoding. Send it as it is.", "unsupported_encoding")


def _reader(content_type: bytes) -> FormReader:
    try:
        return FormReader(content_type, ())
    except BadCall as bad:
        raise Invalid(bad.message, bad.code) from None


async def _well_formed(exchange: Exchange, reader: FormReader) -> AsyncIterator[bytes]:
    """The upstream never gets the end of a form that is malformed."""
    read_upload = exchange.forwarder.objects.hooks.read_upload
    # An upload to a named object is only a part of a file.
    file_reader = read_upload(exchange.context.key) if read_upload and not exchange.named else None
    try:
        async for piece in pieces_of(exchange.context, exchange.forwarder.limits):
            for _, data in reader.feed(piece):
                if file_reader:
                    await file_reader.feed(data)
            yield piece
        files = [part for part in reader.end().parts if part.is_file or part.name.casefold().startswith("file")]
    except BadCall as bad:
        raise Invalid(bad.message, bad.code) from None
    if file_reader and len(files) == 1 and files[0].is_file:
        exchange.summary = await file_reader.summary()
