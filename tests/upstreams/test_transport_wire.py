"""What the transport puts on the wire, and when it uses a connection again."""

import asyncio
import contextlib
import os
import re
import socket

import pytest
import uvloop
from websockets.asyncio.server import serve
from yarl import URL

from metering.core.config import Upstream
from metering.upstreams.connection import StreamedBody
from metering.upstreams.connector import Connector
from metering.upstreams.sign_in import Outgoing
from metering.upstreams.target import Target
from metering.upstreams.transport import TRANSPORT_ERRORS, Transport
from metering.upstreams.websocket import open_socket

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
CREDENTIALS = b"proxy-authorization: basic dXNlcjpwQHNz\r\n".lower()  # user:p@ss


class Host:
    """Answers each request with the same bytes. With `tunnel` it is an outbound proxy and the host behind it."""

    def __init__(self, answer=OK, *, tls=None, tunnel=None, reads_body=True, closes=False):
        self.heads, self.bodies, self.writers = [], [], []
        self.hung_up = asyncio.Queue()
        self.answer, self.tls, self.tunnel, self.reads_body, self.closes = answer, tls, tunnel, reads_body, closes

    async def __aenter__(self):
        self.server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self.tls)
        self.port = self.server.sockets[0].getsockname()[1]
        self.url = URL(f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}/v1/x?a=b")
        return self

    async def __aexit__(self, *_):
        self.server.close()
        for writer in self.writers:
            writer.transport.abort()

    async def _serve(self, reader, writer):
        self.writers.append(writer)
        with contextlib.suppress(asyncio.IncompleteReadError, OSError):
            while not writer.is_closing():
                self.heads.append(head := (await reader.readuntil(b"\r\n\r\n")).lower())
                if head.startswith(b"connect "):
                    writer.write(b"HTTP/1.1 %d X\r\n\r\n" % (200 if self.tunnel else 407))
                    if not self.tunnel:
                        continue
                    await writer.start_tls(self.tunnel)
                    continue
                if not self.reads_body:
                    writer.write(self.answer)
                    break
                length = re.search(rb"content-length: (\d+)", head)
                self.bodies.append(await reader.readexactly(int(length[1]) if length else 0))
                writer.write(self.answer)
                if self.closes:
                    writer.close()
        self.hung_up.put_nowait(writer)


async def call(url, headers=(), body=b"{}", method="POST", times=1):
    """The status and body of each answer."""
    transport, answers = Transport(url, 5), []
    try:
        async with asyncio.timeout(20):
            for _ in range(times):
                answer, content = await transport.send(method, url, list(headers), [body]), b""
                while piece := await answer.read():
                    content += piece
                answer.close()
                answers.append((answer.status, content))
    finally:
        transport.close()
    return answers


def exchange(host, **how):
    async def run():
        async with host:
            return await call(host.url, **how)

    return uvloop.run(run())


def through(proxy, url, monkeypatch):
    async def run():
        async with proxy:
            monkeypatch.setenv(f"{url.scheme}_proxy", f"{proxy.url.scheme}://user:p%40ss@127.0.0.1:{proxy.port}")
            return await call(url, times=2)

    return uvloop.run(run())


@pytest.fixture(autouse=True)
def _no_outbound_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize(("method", "body", "added"), [("POST", b"{}", [b"content-length: 2"]), ("GET", b"", [])])
def test_only_the_host_and_the_length_are_added(method, body, added):
    host = Host()
    headers = [(b"accept-encoding", b"gzip"), (b"x-twice", b"1"), (b"x-twice", "é".encode())]
    assert exchange(host, method=method, headers=headers, body=body) == [(200, b"ok")]
    start, *lines = host.heads[0].strip().split(b"\r\n")
    assert start == b"%b /v1/x?a=b http/1.1" % method.lower().encode()
    assert sorted(lines) == sorted([b"host: 127.0.0.1:%d" % host.port, *map(b": ".join, headers), *added])
    assert host.bodies == [body]


def test_a_configured_host_header_replaces_the_usual_one():
    host = Host()
    exchange(host, headers=[(b"host", b"models.example")])
    assert re.findall(rb"host: (\S+)", host.heads[0]) == [b"models.example"]


@pytest.mark.parametrize("value", [b"a\r\nb: c", b"a\nb", b"a\rb"])
def test_a_line_break_in_a_header_is_never_sent(value):
    host = Host()
    with pytest.raises(ValueError, match="header"):
        exchange(host, headers=[(b"x-note", value)])
    assert not host.heads


@pytest.mark.parametrize(
    ("answer", "closes", "expected", "connections"),
    [
        (OK, False, (200, b"ok"), 1),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\n" + OK, False, (200, b"ok"), 1),
        (b"HTTP/1.1 204 No Content\r\n\r\n", False, (204, b""), 1),
        (CHUNKED + b"2\r\nok\r\n0\r\n\r\n", False, (200, b"ok"), 1),
        (CHUNKED + b"2 \r\nok\r\n0\r\nx-trailer: 1\r\n\r\n", False, (200, b"ok"), 1),
        (OK.replace(b"\r\n", b"\n"), False, (200, b"ok"), 1),
        (OK + OK.replace(b"ok", b"no"), False, (200, b"ok"), 3),
        (OK + b"nonsense", False, (200, b"ok"), 3),
        (OK.replace(b"OK\r\n", b"OK\r\nconnection: close\r\n"), False, (200, b"ok"), 3),
        (b"HTTP/1.0 200 OK\r\n\r\nok", True, (200, b"ok"), 3),
    ],
)
def test_a_connection_is_used_again_where_the_answer_allows(answer, closes, expected, connections):
    host = Host(answer, closes=closes)
    assert exchange(host, times=3) == [expected] * 3
    assert len(host.writers) == connections


@pytest.mark.parametrize("secure", [False, True])
def test_a_connection_with_part_of_a_request_unsent_is_not_used_again(tls, secure):
    host = Host(b"HTTP/1.1 413 Too Large\r\ncontent-length: 2\r\n\r\nno", tls=tls if secure else None, reads_body=False)
    assert exchange(host, body=b" " * 32_000_000, times=2) == [(413, b"no")] * 2
    assert len(host.writers) == 2


@pytest.mark.parametrize(
    "answer", [b"", b"nonsense\r\n\r\n", b"HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n"]
)
def test_what_is_no_answer_is_a_broken_call_and_is_not_repeated(answer):
    host = Host(answer, closes=True)
    with pytest.raises(TRANSPORT_ERRORS):
        exchange(host)
    assert len(host.heads) == 1


@pytest.mark.parametrize("headers", [b"a: b\r\n" * 1_001, b"a: " + b"b" * 2_000_000 + b"\r\n"], ids=["many", "long"])
def test_headers_past_the_limits_are_a_broken_call(headers):
    with pytest.raises(TRANSPORT_ERRORS, match="answer"):
        exchange(Host(OK.replace(b"OK\r\n", b"OK\r\n" + headers)))


@pytest.mark.parametrize("answer", [OK.replace(b": 2", b": 3"), CHUNKED + b"2\r\nok\r\n", CHUNKED + b"2\r\nok\r\nzz"])
async def test_a_body_that_breaks_off_gives_what_came_and_then_an_error(answer):
    async with Host(answer, closes=True) as host:
        transport = Transport(host.url, 5)
        answer = await transport.send("POST", host.url, [], [b"{}"])
        assert await answer.read() == b"ok"
        with pytest.raises(TRANSPORT_ERRORS):
            await answer.read()
        transport.close()


async def test_a_connection_that_is_spoken_to_while_idle_is_closed():
    async with Host() as host:
        transport = Transport(host.url, 5)
        for _ in range(2):
            answer = await transport.send("POST", host.url, [], [b"{}"])
            assert (answer.status, await answer.read()) == (200, b"ok")
            host.writers[-1].write(b"HTTP/1.1 408 Request Timeout\r\ncontent-length: 0\r\n\r\n")
            await host.hung_up.get()
        transport.close()


async def test_a_space_before_its_colon_does_not_disguise_a_header():
    async with Host(OK.replace(b"length:", b"length :")) as host:
        transport = Transport(host.url, 5)
        answer = await transport.send("POST", host.url, [], [b"{}"])
        assert (answer.headers, await answer.read()) == ([], b"ok")
        transport.close()


def test_tls_carries_large_requests_on_one_connection(tls):
    host, body = Host(tls=tls), b"x" * 3_000_000
    assert exchange(host, body=body, times=2) == [(200, b"ok")] * 2
    assert (host.bodies, len(host.writers)) == ([body] * 2, 1)


def test_a_certificate_that_is_not_trusted_gets_no_request(tls, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    host = Host(tls=tls)
    with pytest.raises(TRANSPORT_ERRORS, match="certificate"):
        exchange(host)
    assert not host.heads


def test_each_plain_request_shows_the_outbound_proxy_its_credentials(monkeypatch):
    proxy = Host()
    assert through(proxy, URL("http://127.0.0.1:9/v1"), monkeypatch) == [(200, b"ok")] * 2
    assert [head.startswith(b"post http://127.0.0.1:9/v1 ") and CREDENTIALS in head for head in proxy.heads] == [
        True
    ] * 2


def test_a_tunnel_that_is_refused_gets_no_request(tls, monkeypatch):
    proxy = Host()
    with pytest.raises(TRANSPORT_ERRORS, match="tunnel"):
        through(proxy, URL("https://127.0.0.1:9/v1"), monkeypatch)
    assert len(proxy.heads) == 1


def test_a_certificate_for_another_host_gets_no_request_through_a_tunnel(tls, monkeypatch):
    proxy = Host(tunnel=tls)
    with pytest.raises(TRANSPORT_ERRORS, match="certificate"):
        through(proxy, URL("https://models.invalid/v1"), monkeypatch)
    assert [head.split(b" http/")[0] for head in proxy.heads] == [b"connect models.invalid:443"]


def test_a_host_is_found_by_name_and_sent_small_writes_at_once():
    async def run():
        async with Host() as host:
            transport = await Connector(host.url.with_host("localhost"), 5).connect()
            with contextlib.closing(transport):
                return transport.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)

    assert uvloop.run(run())


@pytest.mark.parametrize("proxy_has_tls", [False, True])
def test_the_outbound_proxys_credentials_stay_out_of_a_tunnel(tls, monkeypatch, proxy_has_tls):
    proxy = Host(tunnel=tls, tls=tls if proxy_has_tls else None)
    assert through(proxy, URL("https://127.0.0.1:9/v1"), monkeypatch) == [(200, b"ok")] * 2
    assert [(head.split(b" http/")[0], CREDENTIALS in head) for head in proxy.heads] == [
        (b"connect 127.0.0.1:9", True),
        (b"post /v1", False),
        (b"post /v1", False),
    ]


@pytest.mark.parametrize("run", [uvloop.run, asyncio.run], ids=["uvloop", "asyncio"])
@pytest.mark.parametrize("way", ["plain", "tls", "tunnel", "tunnel_in_tls"])
def test_a_slow_reader_gets_the_end_of_an_answer_whose_connection_has_closed(tls, monkeypatch, run, way):
    piece, pieces = b"x" * 20_000, 12
    head = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % (len(piece) * pieces)
    host = Host(head, tls=tls if "tls" in way else None, tunnel=tls if "tunnel" in way else None)

    async def read_late():
        async with host:
            url = host.url
            if host.tunnel:
                monkeypatch.setenv("https_proxy", str(url.origin()))
                url = url.with_scheme("https")
            with contextlib.closing(Transport(url, 5)) as transport:
                answer, content = await transport.send("POST", url, [], [b"{}"]), b""
                for _ in range(pieces):
                    host.writers[0].write(piece)
                    await turns_of_the_loop()
                await hang_up(host.writers[0].transport)
                while more := await answer.read():
                    content += more
                    await turns_of_the_loop()
                return len(content)

    assert run(read_late()) == len(piece) * pieces


def test_a_slow_reader_gets_the_last_messages_of_a_socket_whose_connection_has_closed(tls):
    messages, has_hung_up = [str(number) for number in range(8)], asyncio.Event()

    async def send_and_hang_up(connection):
        for message in messages:
            await connection.send(message)
            await turns_of_the_loop()
        await hang_up(connection.transport)
        has_hung_up.set()

    async def read_late():
        async with serve(send_and_hang_up, "127.0.0.1", 0, ssl=tls, close_timeout=0.1) as server:
            url = URL(f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1")
            target = Target(Upstream(name="u", base_url=str(url)))
            upstream = await open_socket(target, Outgoing("GET", url, [], [], "authorization", None), 1000)
            await has_hung_up.wait()
            received = [await upstream.receive() for _ in messages]
            upstream.abort()
            return received

    assert uvloop.run(read_late()) == messages


async def hang_up(transport):
    """Ends the connection below any TLS."""
    with socket.socket(fileno=os.dup(transport.get_extra_info("socket").fileno())) as own_end:
        own_end.shutdown(socket.SHUT_WR)
    await turns_of_the_loop()


async def turns_of_the_loop():
    for _ in range(20):
        await asyncio.sleep(0)


def test_a_call_that_is_given_up_frees_its_socket_though_the_upstream_reads_nothing():
    async def one_piece():
        yield bytes(32_000_000)

    async def run():
        async with Host(CHUNKED, reads_body=False) as host:
            with contextlib.closing(Transport(host.url, 5)) as transport:
                answer = await transport.send("POST", host.url, [], StreamedBody(one_piece(), 32_000_000))
                answer.close()
                await turns_of_the_loop()
                return len(transport._pool.open)

    assert uvloop.run(run()) == 0
