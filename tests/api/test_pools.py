"""One caller against the rest, in the API and the dashboard of one worker."""

import contextlib
import select
import socket
import threading
from collections import Counter

import httpx
import pytest
import sqlalchemy as sa

from metering.api.pools import LARGE_BODIES, OPEN_DOWNLOADS, READING, REQUESTS
from metering.core.cancellation import Cancellation, Cancelled
from metering.core.pacing import paced
from tests.api.test_exports import parquet_writers
from tests.dashboard.conftest import Visitor
from tests.support.databases import postgresql_only, sqlite_only
from tests.support.entries import book
from tests.support.sockets import wait_for

# Its endless statements sleep, where SQLite's would compute.

# Each takes minutes, and so longer than any test waits.
ENDLESS = {
    "sqlite": "(WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 2e9) SELECT count(*) FROM n) > 0",
    "postgresql": "(SELECT count(*) FROM pg_sleep(300)) > 0",
}


class Server:
    """The whole service, with callers on bare sockets, and a count of the statements that list entries."""

    def __init__(self, service, stack):
        self.api, self.db, self.url, self._stack = service.api, service.ledger.db, service.url, stack
        self.ledger = service.ledger
        self.started = self.running = 0
        self._counting = threading.Lock()

    def make_listing_endless(self):
        book(self.ledger, {})
        with self.db.write() as connection:
            connection.exec_driver_sql("ALTER TABLE entry_blocks RENAME TO blocks")
            view = f"CREATE VIEW entry_blocks AS SELECT * FROM blocks WHERE {ENDLESS[connection.dialect.name]}"
            connection.exec_driver_sql(view)
        sa.event.listen(self.db.engine, "before_cursor_execute", lambda *call: self._count(call[2], 1))
        sa.event.listen(self.db.engine, "handle_error", lambda failure: self._count(failure.statement or "", -1))

    def _count(self, statement, change):
        if "FROM entry_blocks" in statement:
            with self._counting:
                self.started, self.running = self.started + max(change, 0), self.running + change

    def ask(self, client, path, method="GET", headers="", body=""):
        """Sends a request, and reads nothing."""
        caller = self._stack.enter_context(socket.socket())
        caller.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        caller.settimeout(30)
        caller.connect(("127.0.0.1", httpx.URL(self.url).port))
        if isinstance(client, Visitor):
            headers += f"cookie: metering_session={client.cookies['metering_session']}\r\n"
        else:
            path, headers = f"/api/v1{path}", f"{headers}authorization: Bearer {client.secret}\r\n"
        caller.sendall(f"{method} {path} HTTP/1.1\r\nhost: x\r\n{headers}\r\n{body}".encode())
        return caller

    def visitor(self, client):
        visitor = Visitor(self.url)
        self._stack.callback(visitor.close)
        assert visitor.sign_in(client.secret).is_success
        return visitor

    def customer(self, name):
        return self.api.made("/customers", id=name, name=name)["id"]


@pytest.fixture
def server_with(serve):
    with contextlib.ExitStack() as stack:
        yield lambda **limits: Server(serve({"limits": limits}), stack)


@pytest.fixture
def server(server_with):
    return server_with()


def status_of(caller):
    return int(caller.recv(12)[9:])


def test_a_statement_stops_when_its_caller_leaves(server, caplog):
    key = server.api.key()
    visitor = server.visitor(key)
    server.make_listing_endless()
    paths = ["/entries", "/exports/entries.csv", "/exports/entries.parquet"]
    for client, path in [*((key, path) for path in paths), (visitor, "/dashboard/requests?period=2026-03")]:
        with server.ask(client, path):
            wait_for(lambda: server.running == 1)
        wait_for(lambda: server.running == 0 and not parquet_writers())
    assert key.get("/usage").is_success
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []


@postgresql_only
def test_a_key_waits_for_its_own_share_up_to_a_bound_and_what_it_drops_never_starts(server):
    key = server.api.key()
    server.make_listing_endless()
    running = [server.ask(key, "/entries") for _ in range(READING.credential)]
    wait_for(lambda: server.running == READING.credential)
    waiting = [server.ask(key, "/entries") for _ in range(REQUESTS.credential - READING.credential + 1)]
    answered = select.poll()
    for caller in waiting:
        answered.register(caller, select.POLLIN)
    assert len(answered.poll(30_000)) == 1
    refused = key.get("/usage")
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert "256 requests are open, which is the limit for this credential" in refused.text
    assert server.api.key().get("/usage").is_success

    for caller in waiting:
        caller.close()
    # The server has seen them go by the time that it has answered a later caller.
    assert server.api.get("/keys").is_success
    for caller in running:
        caller.close()
    assert key.get("/usage").is_success
    wait_for(lambda: server.running == 0)
    assert server.started == READING.credential


@postgresql_only
def test_no_number_of_keys_keeps_another_customer_or_an_admin_waiting(server):
    api, admin = server.api, server.visitor(server.api)
    first, second = ([api.key(name) for _ in range(6)] for name in map(server.customer, "ab"))
    server.make_listing_endless()

    def flood(keys):
        for key in keys:
            for path in ["/entries"] * 3:
                server.ask(key, path)

    flood(first)
    wait_for(lambda: server.running == READING.customer)
    assert second[0].get("/usage").is_success
    flood(second)
    wait_for(lambda: server.running == READING.non_admins)
    assert api.get("/usage").is_success
    assert "Revoked" in admin.done(f"/keys/{first[0].key_id}", "revoke")
    flood([api])
    wait_for(lambda: server.running == READING.total)
    assert api.delete(f"/keys/{first[1].key_id}").json()["status"] == "revoked"


@postgresql_only
def test_a_key_whose_exports_find_nothing_for_long_delays_no_other_download(server):
    key, other = server.api.key(), server.api.key()
    server.make_listing_endless()
    assert [status_of(server.ask(key, "/exports/entries.jsonl")) for _ in range(6)] == [200] * 6
    wait_for(lambda: server.running)
    assert other.get("/usage?format=csv").is_success and server.api.get("/usage?format=csv").is_success
    assert server.running == 1


def test_a_change_is_made_although_its_caller_leaves(server):
    key = server.api.key()
    with server.db.write() as connection:
        connection.execute(sa.text("UPDATE api_keys SET name = name"))  # The revocation waits for this lock.
        server.ask(server.api, f"/keys/{key.key_id}", "DELETE").close()
        assert key.get("/usage").is_success
    wait_for(lambda: key.get("/usage").status_code == 401)


@sqlite_only
def test_cancelled_work_stops_between_slices_and_statements_unless_it_has_begun_to_write(ledger):
    def slices(cancel):
        paced(lambda number: (done.append(number), cancel()), range(10), 2)

    def statements(cancel):
        with ledger.db.read() as connection:
            for number in range(10):
                done.append(connection.scalar(sa.select(number)))
                cancel()

    def change(cancel):
        with ledger.db.write():
            cancel()
        statements(cancel)

    for work, steps in ((slices, 2), (statements, 1), (change, 10)):
        done, cancellation = [], Cancellation()
        with contextlib.suppress(Cancelled):
            cancellation.run(lambda: work(cancellation.request))  # noqa: B023
        assert len(done) == steps


def book_megabytes(server, count, key):
    book(server.ledger, *[{"reason": "x" * 10_000, "key_id": key.key_id}] * (100 * count))


@sqlite_only
@pytest.mark.parametrize("path", ["/exports/entries.jsonl", "/entries?limit=1000"])
def test_a_key_has_only_its_share_of_unread_answers(server, path):
    key = server.api.key()
    book_megabytes(server, 6, key)
    readers = [server.ask(key, path) for _ in range(OPEN_DOWNLOADS.credential + 1)]
    assert Counter(map(status_of, readers)) == {200: OPEN_DOWNLOADS.credential, 429: 1}
    assert key.get("/usage").is_success and len(server.api.get(path).content) > 6_000_000
    for reader in readers:
        reader.close()
    wait_for(lambda: key.get(path).is_success)


@postgresql_only
def test_keys_leave_parquet_writers_for_each_other_and_for_an_admin(server):
    first, sibling, other = (server.api.key(name) for name in ("default", "default", server.customer("b")))
    server.make_listing_endless()
    clients = [first, first, first, sibling, sibling, other, other, server.api]
    statuses = [status_of(server.ask(client, "/exports/entries.parquet")) for client in clients]
    assert statuses == [200, 200, 429, 200, 429, 200, 429, 200]


@sqlite_only
def test_a_download_that_is_read_too_slowly_is_cut_off(new_ledger, api_for, caplog):
    # The API alone, since the whole server would also drop a client that takes nothing at all.
    api = api_for(new_ledger(limits={"stalled_client_s": 0.2}))
    book(api.ledger, *[{"reason": "x" * 10_000}] * 2_000)
    with api.stream("GET", "/exports/entries.jsonl") as answer:
        wait_for(lambda: "reads too slowly" in caplog.text)
        with pytest.raises(httpx.RemoteProtocolError):
            answer.read()


@sqlite_only
def test_slow_senders_have_a_share_of_bodies_and_delay_nobody_else(server):
    api, reader = server.api, server.api.reader()
    headers = "content-length: 1000000\r\nexpect: 100-continue\r\n"

    def send():
        return server.ask(reader, "/reconciliations", "POST", headers)

    senders = [send() for _ in range(LARGE_BODIES.credential)]
    assert [status_of(sender) for sender in senders] == [100] * LARGE_BODIES.credential
    last = send()
    assert reader.get("/usage").is_success
    assert api.post("/keys", content=b'{"name": "a"}'.ljust(100_000)).is_success
    last.setblocking(False)
    with pytest.raises(BlockingIOError):
        last.recv(1)
    last.settimeout(30)
    senders[0].close()
    assert status_of(last) == 100
