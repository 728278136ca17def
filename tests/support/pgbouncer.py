"""PgBouncer in transaction mode, in front of every database of a `Cluster`. Tests can stop it and start it again."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support.sockets import free_port, wait_for

# Round robin gives successive transactions different sessions, so that whatever relies on one session fails at once.
_SETTINGS = """
[databases]
* = host=127.0.0.1 port={database_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = {folder}/users
pool_mode = transaction
server_round_robin = 1
server_login_retry = 0.2
"""


def find_pgbouncer():
    return shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


class PgBouncer:
    def __init__(self, cluster, *settings):
        """`settings` are further lines for pgbouncer.ini."""
        self.port, self._database_port = free_port(), cluster.port
        self._folder = Path(tempfile.mkdtemp(prefix="metering-pgbouncer-"))
        # It refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._folder, self._user)
        text = _SETTINGS.format(database_port=cluster.port, port=self.port, folder=self._folder)
        (self._folder / "pgbouncer.ini").write_text(text + "\n".join(settings) + "\n")
        (self._folder / "users").write_text('"metering" ""\n')
        self.start()

    def url(self, direct_url):
        return direct_url.replace(f":{self._database_port}/", f":{self.port}/")

    def start(self):
        log = self._folder / "log"
        with log.open("ab") as file:
            command = [find_pgbouncer(), self._folder / "pgbouncer.ini"]
            self._process = subprocess.Popen(command, user=self._user, stdout=file, stderr=file)

        def listens():
            assert self._process.poll() is None, log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        wait_for(listens)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)
