"""Gemini's resumable upload. Its first request is answered with a URL, to which the file is sent in chunks.

The SDKs send the chunks with no key, so the URL that we give out has a random token, which stands for the key that
began the upload. Only a hash of it is stored, as an object of that key's customer, which any replica can look up.
"""

import hashlib
import re
import secrets
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

from metering.accounts.keys import Key
from metering.core.errors import Conflict, Invalid, NotFound, TooLarge
from metering.meter.objects.ids import Reference, object_id
from metering.meter.objects.made import Finder, Found
from metering.meter.request.form import is_form
from metering.proxy.bodies import SMALL_BYTES
from metering.proxy.context import Context
from metering.proxy.forwarder import Forwarder
from metering.proxy.objects.admission import admitted
from metering.proxy.objects.exchange import Exchange, Whole, parameters_of
from metering.proxy.objects.forms import check_upload
from metering.proxy.objects.handler import read_body
from metering.proxy.objects.hooks import Reading
from metering.proxy.uploads import outgoing_upload, pieces_of
from metering.upstreams.connection import StreamedBody
from metering.upstreams.headers import Incoming
from metering.upstreams.target import choose_without_model

CHOSEN_NAME = "chosen name"
"""The kind that marks a file's id as its caller's choice. Other content can come under it, so its summary may lie."""

_TOKEN = "upload_token"
_URL_HEADERS = (b"x-goog-upload-url", b"x-goog-upload-control-url")
# Google's parser also takes single quotes, or none, as its own examples for curl show.
_CHOSEN_NAME = re.compile(rb"""(?<!\w)name["']?\s*:\s*["']([^"']*)""")
_ESCAPE = re.compile(rb"\\(?:u00([0-9A-Fa-f]{2})|(?=/))")


async def key_of(forwarder: Forwarder, incoming: Incoming) -> Key:
    """For a request with no key that this worker knows."""
    if incoming.secrets or not _parameter(incoming.query, _TOKEN):
        return await forwarder.keys.authenticate_after_reload(incoming)
    upload = await forwarder.objects.of_anyone("upload", _upload_of(incoming.query))
    if upload is None:
        raise _no_such_upload()
    return await forwarder.keys.by_id(upload.key_id)


async def serve(forwarder: Forwarder, context: Context) -> None:
    is_chunk = bool(_parameter(context.incoming.query, "upload_id"))
    # An upload counts once against the rate limit, since the SDKs give up on a chunk that is refused.
    key = context.key.loosened("requests_per_minute") if is_chunk else context.key
    async with admitted(forwarder, context, key) as context:
        forwarder.objects.check_writable()
        await (_send_chunk if is_chunk else _begin)(forwarder, context)


async def _begin(forwarder: Forwarder, context: Context) -> None:
    key, incoming = context.key, context.incoming
    protocol = dict(incoming.forwarded).get(b"x-goog-upload-protocol", b"resumable")
    if protocol.lower() != b"resumable" or is_form(incoming.content_type) or "uploadType=" in incoming.query:
        raise Invalid('Only resumable uploads are supported. Send "X-Goog-Upload-Protocol: resumable".')
    body = await read_body(forwarder, context)
    names = await _check_name(forwarder, key, body)
    exchange = Exchange(forwarder, context, choose_without_model(forwarder.targets, key, context.route, incoming))
    exchange.record([exchange.owned(CHOSEN_NAME, name.id) for name in names])
    answer = await exchange.fetch(exchange.outgoing(body))
    token = secrets.token_urlsafe(24)
    for index, (name, value) in enumerate(answer.headers):
        if name in _URL_HEADERS and answer.is_success:
            given = parameters_of(urlsplit(value.decode("latin-1")).query)
            query = "&".join(pair for parameter, _, pair in given if parameter.startswith("upload_"))
            own_query = f"{query}&{_TOKEN}={token}"
            exchange.record([exchange.owned("upload", _upload_of(one)) for one in (query, own_query)])
            answer.headers[index] = name, f"{incoming.origin()}{incoming.path}?{own_query}".encode("latin-1")
    await _finish(exchange, answer, None)


async def _send_chunk(forwarder: Forwarder, context: Context) -> None:
    key, incoming, name = context.key, context.incoming, _upload_of(context.incoming.query)
    # Without our token, it is an upload that was begun elsewhere. Google takes its id alone as the credential.
    has_token = _parameter(incoming.query, _TOKEN) is not None
    own = await forwarder.objects.check(key, [Reference("upload", name, may_be_unknown=not has_token)])
    target = choose_without_model(forwarder.targets, key, context.route, incoming, own[0].upstream if own else None)
    if not own and target.settings.unknown_ids == "refuse":
        raise _no_such_upload()
    exchange = Exchange(forwarder, context, target)
    check_upload(exchange)
    hooks = forwarder.objects.hooks
    reading = hooks.take_reading(key, name, dict(incoming.forwarded).get(b"x-goog-upload-offset", b"0"))

    async def pieces() -> AsyncIterator[bytes]:
        async for piece in pieces_of(context, forwarder.limits):
            if reading:
                await reading.feed(piece)
            yield piece

    body = StreamedBody(pieces(), incoming.content_length)
    request = outgoing_upload(target, incoming, context.route.protocol.key_header, body)
    request.url = target.url(incoming.path, "&".join(p for n, _, p in parameters_of(incoming.query) if n != _TOKEN))
    answer = await exchange.fetch(request)
    answer.headers = [header for header in answer.headers if header[0] not in _URL_HEADERS]
    if reading and answer.is_success and not _files_in(exchange, answer):
        hooks.keep_reading(name, reading)
    await _finish(exchange, answer, reading)


async def _finish(exchange: Exchange, answer: Whole, reading: Reading | None) -> None:
    for kind, file_id in _files_in(exchange, answer):
        summary = await reading.reader.summary() if reading else None
        exchange.record([exchange.owned(kind, file_id, summary)])
    await exchange.reply(answer)


def _files_in(exchange: Exchange, answer: Whole) -> list[Found]:
    found: list[Found] = []
    if answer.is_success:
        Finder(exchange.objects.makes, (), found.extend)(answer.body)
    return found


async def _check_name(forwarder: Forwarder, key: Key, body: bytes) -> list[Reference]:
    """A caller may choose its file's id. One that was ever another customer's would make the new file theirs."""
    if len(body) > SMALL_BYTES:
        raise TooLarge(f"The description of an upload is over {SMALL_BYTES:,} bytes.")
    plain = _ESCAPE.sub(lambda escape: bytes.fromhex(escape[1].decode()) if escape[1] else b"", body)
    names = [Reference("file", object_id(name.decode("latin-1"))) for name in _CHOSEN_NAME.findall(plain)]
    try:
        await forwarder.objects.check(key, names, passes_unknown=True)
    except NotFound:
        raise Conflict("This name for a file is taken. Choose another, or leave it out.") from None
    return names


def _upload_of(query: str) -> str:
    """The id under which an upload is stored. Neither of the URL's secrets can be found from it."""
    secret = f"{_parameter(query, 'upload_id')}\n{_parameter(query, _TOKEN)}"
    return hashlib.sha256(secret.encode()).hexdigest()


def _parameter(query: str, name: str) -> str | None:
    values = [value for given, value, _ in parameters_of(query) if given == name]
    if len(values) > 1:
        raise Invalid(f'Send the query parameter "{name}" only once.')
    return values[0] if values else None


def _no_such_upload() -> NotFound:
    return NotFound("There is no upload with this URL. Begin it again.")
