import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from metering.core.errors import TooLarge
from metering.upstreams.connection import StreamedBody
from metering.upstreams.transport import TRANSPORT_ERRORS, Transport


class Host:
    def __init__(self):
        self.bodies, self.ports = [], set()
        self.may_read = asyncio.Event()
        self.may_read.set()

    async def handle(self, request):
        await self.may_read.wait()
        self.bodies.append((request.headers.get("content-length"), await request.content.read()))
        self.ports.add(request.transport.get_extra_info("peername")[1])
        return web.Response(body=b"ok")

    async def post(self, pieces, size):
        answer = await self.transport.send("POST", self.url, [], StreamedBody(pieces, size))
        assert (await answer.read(), await answer.read()) == (b"ok", b"")


@pytest.fixture
async def host():
    host = Host()
    async with RawTestServer(host.handle) as server:
        host.url = server.make_url("/")
        host.transport = Transport(host.url, 10)
        yield host
        host.transport.close()


async def each(*pieces):
    for piece in pieces:
        if isinstance(piece, Exception):
            raise piece
        yield piece


async def test_a_body_keeps_its_length_or_goes_in_chunks_and_the_connection_is_reused(host):
    await host.post(each(b"ab", b"", b"cd"), 4)
    await host.post(each(b"ab", b"", b"cd"), None)
    await host.post(each(), 0)
    assert host.bodies == [("4", b"abcd"), (None, b"abcd"), ("0", b"")]
    assert len(host.ports) == 1


@pytest.mark.parametrize("size", [4, None])
async def test_a_body_that_its_source_refuses_at_the_end_is_never_whole(host, size):
    with pytest.raises(TooLarge):
        await host.post(each(b"ab", b"cd", TooLarge("No.")), size)
    await host.post(each(b"next"), 4)
    assert host.bodies == [("4", b"next")]


@pytest.mark.parametrize("size", [3, 5])
async def test_a_body_of_another_length_is_an_error(host, size):
    with pytest.raises(TRANSPORT_ERRORS):
        await host.post(each(b"ab", b"cd"), size)


async def test_the_source_waits_for_an_upstream_that_does_not_read(host):
    taken = 0

    async def megabytes():
        nonlocal taken
        for taken in range(1, 41):  # noqa: B007
            yield bytes(2**20)

    host.may_read.clear()
    posting = asyncio.create_task(host.post(megabytes(), 40 * 2**20))
    while not taken:
        await asyncio.sleep(0)
    for _ in range(200):
        await asyncio.sleep(0)
    assert taken < 30
    host.may_read.set()
    await posting
    assert len(host.bodies[0][1]) == 40 * 2**20
