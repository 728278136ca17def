"""How long each migration since the pinned release takes: `python -m benchmarks.migrations [--size 10000000]`.

That release fills a ledger with made-up entries, and serves it. The migrations then run in one transaction, as they do
at a start. Meanwhile a key with no limits and a key with a hard budget call the release's server, and its backlog's age
shows for how long its writer is blocked. At the end, each request that it served must have its entry.
"""

import argparse
import contextlib
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
from alembic import command
from alembic.config import Config as AlembicConfig

from benchmarks.gateways import temporary_folder
from benchmarks.installations import Installation, cluster_for
from metering.db import Database
from metering.db.migrate import SCRIPTS
from scripts.commits import RELEASE, unpack
from tests.support.sockets import wait_for
from tests.support.upstream import Upstream

_ROW = "  {:26}{:>10}{:>24}{:>24}{:>16}"
_REQUEST = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 100}


def migrations(db):
    """Runs them, and gives each one's name, start and end. The last one includes the commit."""
    spans = []
    with db.write() as connection:
        released = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar_one()
        config = AlembicConfig(attributes={"connection": connection})
        config.set_main_option("script_location", str(SCRIPTS))
        for name in sorted(script.stem for script in SCRIPTS.glob("versions/[0-9]*.py")):
            if (revision := name.partition("_")[0]) > released:
                started = time.monotonic()
                command.upgrade(config, revision)
                spans.append([name, started, time.monotonic()])
    spans[-1][2] = time.monotonic()
    return spans


def keep_asking(ask, done):
    """Gives the start, the end and the answer of each call."""
    calls = []
    while not done.wait(0.1):
        started, answer = time.monotonic(), ask()
        calls.append((started, time.monotonic(), answer))
    return calls


def questions(http):
    def made(path, **body):
        return http.post(f"/api/v1{path}", json=body).raise_for_status().json()

    def call_with(key):
        headers = {"authorization": f"Bearer {key['secret']}"}
        return lambda: http.post("/v1/chat/completions", json=_REQUEST, headers=headers).is_success

    plain, budgeted = made("/keys", name="plain"), made("/keys", name="budgeted")
    made("/budgets", key_id=budgeted["id"], limit="1000000", period="total")
    return call_with(plain), call_with(budgeted), lambda: http.get("/readyz").json()["backlog_age_s"]


def show(name, start, end, asked):
    plain, budgeted, ages = ([call for call in calls if call[0] < end and call[1] > start] for calls in asked)
    cells = [
        f"{sum(served for *_, served in calls)} of {len(calls)}, {max(b - a for a, b, _ in calls):.2f} s"
        if calls
        else ""
        for calls in (plain, budgeted)
    ]
    blocked = f"{max(age_s for *_, age_s in ages):.1f} s" if ages else ""
    print(_ROW.format(name, f"{end - start:.2f} s", *cells, blocked), flush=True)


def measure(stack, url, size):
    upstream = stack.enter_context(contextlib.closing(Upstream()))
    release = Installation(stack, unpack(RELEASE, temporary_folder(stack)), url)
    settings = f'upstreams = [{{ name = "mock", base_url = "{upstream.url}/v1", provider = "openai" }}]'
    (release.folder / "metering.toml").write_text(settings)
    started = time.monotonic()
    release.load(size)
    print(f"  loaded in {time.monotonic() - started:.0f} s", flush=True)
    options = {"headers": {"authorization": f"Bearer {release.token}"}, "timeout": None, "trust_env": False}
    address = f"http://127.0.0.1:{release.serve(stack).port}"
    asks = questions(stack.enter_context(httpx.Client(base_url=address, **options)))
    db, done = stack.enter_context(contextlib.closing(Database(release.database_url))), threading.Event()

    def last_id():
        with db.read() as connection:
            return connection.exec_driver_sql("SELECT last_entry_id FROM books").scalar_one()

    if not (asks[0]() and asks[1]()):
        sys.exit("The release refuses a request before any migration has run.")
    wait_for(lambda: last_id() == size + 2)
    with ThreadPoolExecutor(len(asks)) as pool:
        asking = [pool.submit(keep_asking, ask, done) for ask in asks]
        try:
            spans = migrations(db)
        finally:
            done.set()
    asked = [each.result() for each in asking]
    print(_ROW.format("", "", "No limits:", "Hard budget:", "Oldest in"))
    print(_ROW.format("", "Took", "served, slowest", "served, slowest", "the backlog"))
    for span in [*spans, ("all", spans[0][1], spans[-1][2])]:
        show(*span, asked)
    served = sum(served for calls in asked[:2] for *_, served in calls)
    wait_for(lambda: last_id() == size + 2 + served, 120)
    print(f"  each of the {served} requests that were served meanwhile has its entry", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10_000_000)
    parser.add_argument("--databases", default="sqlite,postgresql")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that being terminated, too, removes the data.
    for database in options.databases.split(","):
        with contextlib.ExitStack() as stack:
            cluster = cluster_for(stack, database)
            url = cluster and cluster.create_database()
            print(f"{database}, {options.size:,} entries", flush=True)
            measure(stack, url, options.size)


if __name__ == "__main__":
    main()
