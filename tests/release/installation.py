"""metering as an operator has it: a folder with settings and data, the command line, and a server on a port.

Nothing here imports the product, so the same code drives the release and the working tree.
"""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import httpx
import psycopg

from tests.support.sockets import free_port, wait_for

WORKING_TREE = Path(__file__).resolve().parents[2]
PINNED = Path(__file__).with_name("pinned")

_SETTINGS = """
currency = "EUR"
timezone = "Europe/Berlin"
seller = {{ name = "Example GmbH", address = "1 Example Street", tax_id = "DE000000000", payment_details = "DE00 1" }}
upstreams = [{{ name = "mock", base_url = "{upstream_url}/v1", provider = "openai" }}]
"""


class Installation:
    def __init__(self, folder, upstream, database_url=None, source=WORKING_TREE, env=()):
        self.folder, self.upstream, self.database_url = folder, upstream, database_url
        self.data_dir = folder / "metering-data"
        self.data_dir.mkdir(parents=True)
        (folder / "metering.toml").write_text(_SETTINGS.format(upstream_url=upstream.url))
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("METERING_")} | dict(env)
        self.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(source), self.env.get("PYTHONPATH")]))
        if database_url:
            self.env["METERING_DATABASE_URL"] = database_url

    def restore(self):
        """Puts the release's database and journal in place, as they were when its server was killed."""
        shutil.copytree(PINNED / "journal", self.data_dir / "journal")
        with self.connect() as connection:
            if self.database_url:
                connection.execute((PINNED / "postgresql.sql").read_bytes())
            else:
                connection.executescript((PINNED / "sqlite.sql").read_text(encoding="utf-8"))
        return self

    def connect(self):
        if self.database_url:
            return psycopg.connect(self.database_url, options="-c timezone=UTC")
        return contextlib.closing(sqlite3.connect(self.data_dir / "metering.db", timeout=30))

    def run(self, *arguments):
        """A command, which must succeed. Gives its output."""
        command = [sys.executable, "-m", "metering", *arguments]
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @contextlib.contextmanager
    def serving(self, admin_secret, *options):
        """The server is killed at the end of the block."""
        port, log = free_port(), self.folder / "log"
        command = [sys.executable, "-m", "metering", "serve", "--port", str(port), *options]
        self.url, headers = f"http://127.0.0.1:{port}", bearer(admin_secret)
        with (
            log.open("ab") as output,
            httpx.Client(base_url=self.url, headers=headers, timeout=60, verify=False, trust_env=False) as self.http,
            subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=output, stderr=output) as server,
        ):

            def is_up():
                assert server.poll() is None, log.read_text()
                with contextlib.suppress(httpx.TransportError):
                    return self.http.get("/healthz").is_success

            try:
                wait_for(is_up, 90)
                yield self
            finally:
                server.kill()

    def api(self, method, path, /, **body):
        """An admin's call, which must succeed. Gives its JSON."""
        response = self.http.request(method, f"/api/v1{path}", json=body or None)
        assert response.is_success, f"{method} {path}: {response.text}"
        return response.json()


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}
