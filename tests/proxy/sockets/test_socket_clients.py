"""The official SDKs work with only the URL and the key changed. The samples are those in the docs."""

import asyncio
import contextlib
import re
import threading
from pathlib import Path

import pytest
from google import genai
from google.genai.errors import APIError
from openai import AsyncOpenAI

from tests.support.service import Service, running
from tests.support.websockets import REALTIME, SocketUpstream, dial

PAGE = (Path(__file__).parents[3] / "docs" / "websockets.md").read_text()
OPENAI, AZURE, GOOGLE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


async def _pipe(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(65_536):
            writer.write(data)


@pytest.fixture
async def https_url(service, tls):
    """The proxy behind something that ends TLS."""

    async def forward(reader, writer):
        inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", int(service.url.rpartition(":")[2]))
        await asyncio.gather(_pipe(reader, inner_writer), _pipe(inner_reader, writer))

    with contextlib.closing(await asyncio.start_server(forward, "127.0.0.1", 0, ssl=tls)) as server:
        yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"


def run(sample, user, https_url=""):
    sample = sample.replace("127.0.0.1:8080", user.url.partition("//")[2]).replace("YOUR_METERING_KEY", user.key)
    exec(sample.replace("https://metering.example.com", https_url), {})


def test_the_sample_for_openai_runs(user, capsys):
    run(OPENAI, user)
    assert capsys.readouterr().out == " word" * 6
    charged = [(entry.protocol, entry.amount) for entry in user.entries(2)]
    assert charged == [("openai-realtime", "0.005600000"), ("openai-responses", "0.002250000")]


def test_the_sample_for_azure_runs(user, provider, capsys):
    run(AZURE, user)
    assert capsys.readouterr().out == "response.done\n"
    assert provider.peers[0].path.endswith("/realtime?api-version=2025-04-01-preview&deployment=gpt-realtime")
    assert user.entry().amount == "0.005600000"


@pytest.mark.parametrize(("option", "service_name"), [("", "GenerativeService"), ("vertexai=True, ", "LlmBidiService")])
async def test_the_sample_for_google_runs(user, provider, https_url, capsys, option, service_name):
    await asyncio.to_thread(run, GOOGLE.replace("api_key=", f"{option}api_key="), user, https_url)
    assert capsys.readouterr().out == " word" * 3
    assert service_name in provider.peers[0].path
    assert (user.entry().model, user.entry().amount) == ("gemini-live-2.5-flash", "0.000700000")


async def test_a_refusal_is_each_sdks_usual_error(new_user, https_url):
    user = new_user(models=["m"])
    google = genai.Client(api_key=user.key, http_options={"base_url": https_url})
    with pytest.raises(APIError, match=r"1008.*model_not_allowed"):
        async with google.aio.live.connect(model="other"):
            pass
    async with AsyncOpenAI(base_url=f"{user.url}/v1", api_key=user.key).responses.connect() as connection:
        await connection.response.create(model="other", input="Hello")
        event = await connection.recv()
    assert (event.type, event.status, event.error.code) == ("error", 403, "model_not_allowed")


def test_an_upstream_is_reached_with_tls_through_the_outbound_proxy(new_ledger, tls, monkeypatch):
    tunnels, loop = [], asyncio.new_event_loop()

    async def tunnel(reader, writer):
        tunnels.append(await reader.readuntil(b"\r\n\r\n"))
        inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", int(secure.url.rpartition(":")[2]))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(_pipe(reader, inner_writer), _pipe(inner_reader, writer))

    outbound = loop.run_until_complete(asyncio.start_server(tunnel, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    monkeypatch.setenv("https_proxy", f"http://user:secret@127.0.0.1:{outbound.sockets[0].getsockname()[1]}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with SocketUpstream(tls) as secure, contextlib.ExitStack() as stack:
        stack.callback(loop.call_soon_threadsafe, loop.stop)
        ledger = new_ledger(upstreams=[{"name": "mock", "base_url": f"{secure.url}/v1"}])
        with dial(Service(ledger, stack.enter_context(running(ledger)), stack).prepare(), REALTIME) as socket:
            socket.ask()
            socket.read_turn()
    assert tunnels[0].startswith(b"CONNECT 127.0.0.1:") and b"Proxy-Authorization: Basic" in tunnels[0]
