"""An installation that runs from one commit's files, for benchmarks of whole commands. It makes its own ledger."""

import argparse
import compileall
import contextlib
import os
import resource
import secrets
import signal
import subprocess
import sys
import time

from benchmarks.gateways import _start, temporary_folder
from scripts.commits import RELEASE, ROOT, unpack
from tests.support.postgres import Cluster
from tests.support.sockets import free_port

_LOAD = """
import sys
from benchmarks import history
from metering.config import load_config
from metering.ledger.books import open_ledger
history.load(open_ledger(load_config(None)), int(sys.argv[1]))
"""


class Installation:
    def __init__(self, stack, source, database_url):
        self.folder, self.token = temporary_folder(stack), secrets.token_hex()
        self.database_url = database_url or f"sqlite:///{self.folder}/metering.db"
        upstreams = 'upstreams = [{ name = "mock", base_url = "http://127.0.0.1:9/v1", provider = "openai" }]'
        (self.folder / "metering.toml").write_text(upstreams)
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("METERING_")}
        self._env |= {"PYTHONPATH": str(source), "METERING_ADMIN_TOKEN": self.token}
        self._env |= {"METERING_DATABASE_URL": self.database_url}
        # An installed package has its bytecode. Without it, every command would compile its modules first.
        compileall.compile_dir(source / "metering", quiet=1)

    def load(self, entries):
        """Adds the customers, keys and entries of `history`."""
        self._python("-c", _LOAD, str(entries))

    def run(self, *arguments):
        """Gives the command's output, its seconds, and its seconds of CPU, which leave out a PostgreSQL server's."""
        started_s, cpu_before_s = time.monotonic(), _children_cpu_s()
        output = self._python("-m", "metering", *arguments)
        return output, time.monotonic() - started_s, _children_cpu_s() - cpu_before_s

    def serve(self, stack):
        port = free_port()
        command = [sys.executable, "-m", "metering", "serve", "--port", str(port)]
        return _start(stack, "metering", port, command, cwd=self.folder, env=self._env, stderr=subprocess.DEVNULL)

    def _python(self, *arguments):
        options = {"cwd": self.folder, "env": self._env, "stdin": subprocess.DEVNULL, "capture_output": True}
        ended = subprocess.run([sys.executable, *arguments], check=False, **options)
        assert ended.returncode == 0, ended.stderr.decode()
        return ended.stdout


def _children_cpu_s():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def parser_for(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--databases", default="sqlite,postgresql")
    parser.add_argument("--against", default=RELEASE, metavar="COMMIT")
    return parser


def cluster_for(stack, database):
    """A PostgreSQL server with room for a large ledger, or None for SQLite."""
    if database != "postgresql":
        return None
    cluster = Cluster("shared_buffers = 1GB", "max_wal_size = 8GB")
    stack.callback(cluster.remove)
    return cluster


@contextlib.contextmanager
def pair(commit, database):
    """The commit's installation and the working tree's, on databases with their usual durability."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that being terminated, too, removes them.
    with contextlib.ExitStack() as stack:
        cluster = cluster_for(stack, database)
        sources = unpack(commit, temporary_folder(stack)), ROOT
        yield [Installation(stack, source, cluster and cluster.create_database()) for source in sources]


def show(name, theirs, ours):
    """Each side is its seconds and its seconds of CPU."""
    figures = (f"{old:6.1f} s / {new:5.1f} s = {old / new:4.1f}" for old, new in zip(theirs, ours, strict=True))
    print(f"{name:34}", "   CPU ".join(figures), flush=True)
