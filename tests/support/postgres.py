"""A PostgreSQL cluster of the tests' own, which they can stop, freeze and start again."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import psycopg

from tests.support.sockets import free_port


def find_binaries():
    """The folder that holds `initdb`, or None where PostgreSQL is not installed."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), *filter(None, [shutil.which("initdb")])]
    return Path(found[-1]).resolve().parent if found else None


class Cluster:
    def __init__(self, *settings):
        """`settings` are lines for postgresql.conf. With none, it is tuned for tests and not for durability."""
        self._binaries = find_binaries()
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        self._folder = Path(tempfile.mkdtemp(prefix="metering-postgres-"))
        self._numbers = itertools.count()
        self.port = free_port()
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=metering", "--encoding=UTF8", "--no-locale")
        lines = (f"port = {self.port}", "listen_addresses = '127.0.0.1'", "unix_socket_directories = ''")
        with (self._folder / "data" / "postgresql.conf").open("a") as file:
            file.writelines(f"{line}\n" for line in (*lines, *(settings or ["fsync = off"])))
        self.start()

    def url(self, name):
        return f"postgresql://metering@127.0.0.1:{self.port}/{name}"

    def execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def create_database(self, template_url=None):
        name = f"ledger_{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {(template_url or 'template1').rpartition('/')[2]}")
        return self.url(name)

    def drop_database(self, url):
        self.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log", self._folder / "log")

    def stop(self):
        """As in a crash: no connection is closed politely."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def freeze(self):
        self._signal(signal.SIGSTOP)

    def thaw(self):
        self._signal(signal.SIGCONT)

    def remove(self):
        if (self._folder / "data" / "postmaster.pid").exists():
            self.thaw()
            self.stop()
        shutil.rmtree(self._folder)

    def _signal(self, number):
        postmaster = psutil.Process(int((self._folder / "data" / "postmaster.pid").read_text().split()[0]))
        postmaster.send_signal(number)
        for child in postmaster.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                child.send_signal(number)

    def _run(self, program, *arguments):
        command = [self._binaries / program, "--pgdata", self._folder / "data", *arguments]
        subprocess.run(command, check=True, user=self._user, cwd=self._folder, stdout=subprocess.DEVNULL)
