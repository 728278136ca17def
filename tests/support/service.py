"""The whole service on real sockets, in front of the mock `upstream` (see upstream.py).

    proxy                                   a server in this process, on the `ledger` fixture's kind of database
    serve(include_usage=False, settings={}) the same with other settings: keywords are the upstream's
    launch(workers=2, settings={}, ...)     `metering serve` as a process; `launch(like=other)` shares its database,
                                            and its folder too with `same_folder=True`. `.kill()`, `.stop()`, `.log`

Each is a `Service`. It has a key (`.key`, `.key_id`), the test prices for the model "m", `.api` (an admin's client),
`.ledger`, and `.call(...)`, `.read_then_leave(...)` and `.entries(count)`. A standard call costs 0.003.
"""

import contextlib
import os
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import msgspec
import psutil
import pytest

from tests.support.changes import write
from tests.support.shells import Api, write_settings
from tests.support.sockets import free_port, in_thread, wait_for
from tests.support.upstream import Upstream
from tests.support.wire import WIRES

PRICE = {"input": "2", "output": "10", "cache_read": "0.2", "cache_write": "2.5", "output_audio": "80"}
CHAT = WIRES["openai-chat"]

needs_prlimit = pytest.mark.skipif(
    not hasattr(psutil.Process, "rlimit"), reason="needs prlimit, to limit a running process"
)


class Service:
    def __init__(self, ledger, url, stack, like=None):
        from metering.accounts.tokens import NewToken, create_token

        self.ledger, self.url = ledger, url
        self.http = stack.enter_context(
            httpx.Client(base_url=url, timeout=60, verify=False, trust_env=False, limits=httpx.Limits())
        )
        self.api = Api(
            ledger,
            url,
            like.api.secret if like else write(ledger.db, create_token, NewToken(name="tests", role="admin"))[1],
            stack,
        )
        self.key, self.key_id = (like.key, like.key_id) if like else (None, None)

    def prepare(self):
        if self.key is None:
            wait_for(lambda: self.api.get("/keys").is_success)
            self.api.made("/prices", model="m", effective_from="2020-01-01", **PRICE)
            key = self.api.made("/keys", name="test")
            self.key, self.key_id = key["secret"], key["id"]
        return self

    def call(self, wire=CHAT, *, stream=True, model="m", key=None, headers=(), **fields):
        """Posts one request and reads the whole answer. `fields` go in the body, as do `prompt` and `max_tokens`."""
        headers = wire.headers(key or self.key) | dict(headers)
        body = wire.request(model, stream=stream, **fields)
        return self.http.post(wire.path(model, stream), content=body, headers=headers)

    def open(self, wire=CHAT, *, stream=True, model="m", key=None, **fields):
        """Sends a request on a bare socket, and gives the `Caller` that holds it."""
        return Caller(
            self.url,
            wire.path(model, stream),
            wire.headers(key or self.key),
            wire.request(model, stream=stream, **fields),
        )

    def read_then_leave(self, wire=CHAT, *, words=5, reset=False, **options):
        caller = self.open(wire, **options)
        caller.read_words(words)
        caller.leave(reset)

    def entries(self, count=1, **filters):
        """Waits for `count` entries, checks that there are no more, and gives them as the API shows them."""

        def listed():
            found, cursor = [], {}
            while True:
                response = self.api.get("/entries", params={"limit": 1000, **filters, **cursor})
                if not response.is_success:
                    return None
                found += response.json()["data"]
                if not response.json()["next_cursor"]:
                    return [found] if len(found) >= count else None
                cursor = {"cursor": response.json()["next_cursor"]}

        (found,) = wait_for(listed, every_s=0.05)  # Each look costs about as much as a call.
        assert len(found) == count, found
        return [SimpleNamespace(**entry) for entry in found]

    def entry(self):
        return self.entries(1)[0]


class Caller:
    def __init__(self, url, path, headers, body):
        url = httpx.URL(url)
        self.socket = socket.create_connection((url.host, url.port), timeout=60)
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.socket.sendall(
            f"POST {path} HTTP/1.1\r\nhost: x\r\ncontent-length: {len(body)}\r\n{lines}\r\n".encode() + body
        )
        self.received = b""

    def read_until(self, text, count=1):
        while self.received.count(text) < count:
            piece = b""
            with contextlib.suppress(TimeoutError):
                piece = self.socket.recv(65536)
            assert piece, self.received[-2000:]
            self.received += piece
        return self.received

    def read_words(self, count):
        return self.read_until(b" word", count)

    def read_to_end(self):
        return self.read_until(b"\r\n0\r\n\r\n")

    def leave(self, reset=False):
        if reset:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()


class Process(Service):
    def __init__(self, ledger, folder, stack, workers=1, like=None, env=()):
        self.port, self.folder, self.data_dir = free_port(), folder, Path(ledger.config.data_dir)
        self.config_path = folder / f"metering-{self.port}.toml"
        write_settings(self.config_path, ledger.config)
        self._command = [
            sys.executable,
            "-m",
            "metering",
            "serve",
            "--config",
            self.config_path,
            "--port",
            str(self.port),
        ]
        self._command += ["--workers", str(workers)]
        self._env = os.environ | dict(env)
        super().__init__(ledger, f"http://127.0.0.1:{self.port}", stack, like)
        stack.callback(self.kill)
        self.start()

    @property
    def log(self):
        return self.config_path.with_suffix(".log").read_text()

    def start(self, wait=True):
        with self.config_path.with_suffix(".log").open("ab") as log:
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=self._env, start_new_session=True
            )
        if wait:
            wait_for(self.is_up, 90, every_s=0.05)

    def is_up(self):
        assert self.process.poll() is None, self.log
        with contextlib.suppress(httpx.TransportError):
            return self.http.get("/healthz").is_success

    def workers(self):
        """The processes that serve."""
        parent = psutil.Process(self.process.pid)
        found = []
        for child in parent.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [child] * ("spawn_main" in " ".join(child.cmdline()))
        return found or [parent]

    def signal(self, number):
        """To the server and all its workers."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self):
        if self.process.poll() is None:
            self.signal(signal.SIGKILL)
            self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(90)


@pytest.fixture
def upstream():
    mock = Upstream()
    yield mock
    mock.close()


def _settings(upstream, settings, options):
    return {"upstreams": [{"name": "mock", "base_url": f"{upstream.url}/v1", **options}], **(settings or {})}


def running(ledger):
    """The application as `metering serve` runs it, in a thread. Gives its URL."""
    from metering.server.app import create_app
    from metering.server.processes import listen, uvicorn_config

    return in_thread(uvicorn_config(create_app(ledger), ledger.config), listen("127.0.0.1", 0))


@pytest.fixture
def serve(new_ledger, upstream):
    def start(settings=None, **options):
        ledger = new_ledger(**{"shutdown_grace_s": 0} | _settings(upstream, settings, options))
        return Service(ledger, stack.enter_context(running(ledger)), stack).prepare()

    stack = contextlib.ExitStack()
    yield start
    stack.close()


@pytest.fixture
def proxy(serve):
    return serve()


@pytest.fixture
def launch(new_ledger, upstream, tmp_path_factory):
    def start(workers=1, settings=None, like=None, same_folder=False, env=(), **options):
        from metering.ledger.posting import Ledger

        folder = tmp_path_factory.mktemp("server")
        if like is None:
            ledger = new_ledger(**_settings(upstream, settings, options))
        else:
            config = like.ledger.config
            own = {} if same_folder else {"data_dir": str(folder), "database_url": config.database}
            ledger = Ledger(msgspec.structs.replace(config, **own), like.ledger.db, like.ledger.projections)
        return Process(ledger, folder, stack, workers, like, env).prepare()

    with contextlib.ExitStack() as stack:
        yield start
