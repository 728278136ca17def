"""Creating a key among many and among few: `python -m benchmarks.new_keys [--keys 20000] [--postgresql]`.

Each ledger has a server of its own, and they take turns. The time runs until the answer, which the worker sends once
its caches have the key. Each new key must then open the API. An earlier commit is measured in the same way.
"""

import argparse
import contextlib
import json
import os
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import sqlalchemy as sa

from metering.db import Database
from scripts.commits import RELEASE, ROOT, unpack
from tests.support.postgres import Cluster
from tests.support.sockets import free_port, wait_for

FEW, KEYS_EACH = 200, 4
ADMIN = secrets.token_hex(24)
_CUSTOMERS = sa.text(
    "INSERT INTO customers (id, name, prepaid, tax_percent, payment_days) VALUES (:id, :id, false, '0', 30)"
)
_KEYS = sa.text("""
INSERT INTO api_keys (id, digest, hint, adopted, name, customer_id, tags, models, upstreams, created_at_ms)
VALUES (:id, :digest, '', false, :id, :customer_id, '{}', '[]', '[]', 0)
""")


class Server:
    """`source` holds the files to run. Its upstream is itself, and is there only for the warnings to consider."""

    def __init__(self, stack, source, keys, url):
        folder, port = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="metering-keys-"))), free_port()
        url, address = url or f"sqlite:///{folder}/metering.db", f"http://127.0.0.1:{port}"
        upstream = f'[[upstreams]]\nname = "own"\nbase_url = "{address}/v1"\nprovider = "none"'
        (folder / "metering.toml").write_text(f'data_dir = "{folder}"\ndatabase_url = "{url}"\n{upstream}\n')
        self._options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(source), "METERING_ADMIN_TOKEN": ADMIN}}
        self.by_command()
        with contextlib.closing(Database(url)) as db, db.write() as connection:
            connection.execute(_CUSTOMERS, [{"id": f"c{n}"} for n in range(keys // KEYS_EACH)])
            rows = [
                {"id": f"key_{n}", "digest": b"%032d" % n, "customer_id": f"c{n // KEYS_EACH}"} for n in range(keys)
            ]
            connection.execute(_KEYS, rows)
        command = [sys.executable, "-m", "metering", "serve", "--port", str(port)]
        stack.callback(stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL, **self._options)).kill)
        self._http = stack.enter_context(httpx.Client(base_url=address, timeout=60, trust_env=False))
        wait_for(self._is_up, 120)
        self._post_form("/dashboard/sign-in", self._http.get("/dashboard/sign-in"), secret=ADMIN)
        self._page = self._http.get("/dashboard/keys")

    def by_api(self):
        headers = {"Authorization": f"Bearer {ADMIN}"}
        return self._http.post("/api/v1/keys", json={"name": "new"}, headers=headers).json()["secret"]

    def by_dashboard(self):
        """With the page that follows, which shows the secret."""
        answer = self._post_form("/dashboard/keys", self._page, do="create", name="new", customer_id="default")
        return re.search("mk_[0-9a-f]{48}", answer.text)[0]

    def by_command(self):
        command = [sys.executable, "-m", "metering", "keys", "create", "--name", "new", "--json"]
        return json.loads(subprocess.run(command, capture_output=True, check=True, **self._options).stdout)["secret"]

    def milliseconds(self, create):
        started = time.perf_counter()
        secret = create(self)
        took_s = time.perf_counter() - started
        self._http.get("/api/v1/entries", headers={"Authorization": f"Bearer {secret}"}).raise_for_status()
        return took_s * 1000

    def _post_form(self, path, page, **fields):
        csrf_token = re.search('name="csrf_token"[^>]* value="([^"]*)"', page.text)[1]
        return self._http.post(path, data={"csrf_token": csrf_token, **fields}, follow_redirects=True)

    def _is_up(self):
        with contextlib.suppress(httpx.TransportError):
            return self._http.get("/healthz").is_success


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=30, help="the command, which is slow to start, gets a fifth")
    parser.add_argument("--against", default=RELEASE, help="a commit, or nothing")
    parser.add_argument("--postgresql", action="store_true")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        if cluster := Cluster() if options.postgresql else None:
            stack.callback(cluster.remove)
        sources = {"working tree": ROOT}
        if options.against:
            sources[options.against] = unpack(options.against, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        print(f"{'ms, among so many keys':32}{FEW:10,}{options.keys:10,}{'ratio':>8}")
        for name, source in sources.items():
            with contextlib.ExitStack() as servers:
                sizes = FEW, options.keys
                pair = [Server(servers, source, keys, cluster and cluster.create_database()) for keys in sizes]
                ways = {"API": Server.by_api, "dashboard": Server.by_dashboard, "command": Server.by_command}
                for way, create in ways.items():
                    rounds = range(max(options.rounds // 5, 1) if way == "command" else options.rounds)
                    times = [[server.milliseconds(create) for server in pair] for _ in rounds]
                    few_ms, many_ms = map(statistics.median, zip(*times, strict=True))
                    print(f"{f'{name}, {way}':32}{few_ms:10.1f}{many_ms:10.1f}{many_ms / few_ms:8.2f}", flush=True)


if __name__ == "__main__":
    main()
