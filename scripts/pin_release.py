"""Makes `tests/release/pinned/` by running the release itself: `python -m scripts.pin_release`. It needs PostgreSQL.

Ids and secrets are random, so each run gives other files. Run it only to pin more of the release, never to make a
failing test pass.
"""

import contextlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.commits import RELEASE, ROOT, unpack
from tests.faults.wall_clock import WallClock
from tests.release import interface, questions
from tests.release.installation import PINNED, Installation, bearer
from tests.release.questions import CLOSED, OPEN
from tests.support.postgres import Cluster, find_binaries
from tests.support.sockets import wait_for
from tests.support.upstream import HANG, Upstream
from tests.support.wire import WIRES

CHAT, MESSAGES = WIRES["openai-chat"], WIRES["anthropic-messages"]
RATES = {"input": "2", "cache_read": "0.2", "cache_write": "2.5", "cache_write_1h": "4", "web_search": "0.01"}
EVERY_COUNT = {
    "uncached_input_tokens": 2_000_000,
    "cache_read_tokens": 300_000,
    "cache_write_tokens": 40_000,
    "output_tokens": 500_001,
    "reasoning_tokens": 6_000,
    "details": {"web_searches": 7, "cache_write_1h_tokens": 800, "input_audio_tokens": 90},
}


class History:
    """Two months of a small business, which end with a crash."""

    def __init__(self, site, clock, secrets):
        self.site, self.api, self.clock, self.secrets = site, site.api, clock, secrets
        self.key_ids, self.repeatable = {}, []

    def set_up(self):
        api = self.api
        webhook = api("POST", "/webhooks", url="https://hooks.invalid/metering", events=["balance.low"])
        api("PATCH", f"/webhooks/{webhook['id']}", enabled=False)
        self.secrets["webhook"] = webhook["secret"]
        self.once("/customers", id="acme", name="Acme Köln GmbH", address="Domplatz 1", tax_id="DE1", tax_percent="19")
        self.once("/customers", id="globex", name="Globex, Inc.", email="ap@globex.example", prepaid=True)
        self.secrets["bound reader"] = api("POST", "/tokens", name="portal", customer_id="globex")["secret"]
        self.key(
            "search", customer_id="acme", tags={"team": "search"}, models=["m", "routed", "gpt-*"], upstreams=["mock"]
        )
        self.key("agent", customer_id="globex", requests_per_minute=600, max_concurrent=5, secret="adopted-by-globex")
        self.key("revoked", customer_id="acme", expires_at="2100-01-01")
        api("DELETE", f"/keys/{self.key_ids['revoked']}")

        since = {"effective_from": "2025-01-01"}
        api("POST", "/exchange-rates", currency="USD", rate="0.9", **since)
        self.mistake = api("POST", "/prices", model="m", currency="USD", output="100", **RATES, **since)
        api("POST", "/prices", model="*", side="sell", markup_percent="20", **since)
        api(
            "POST",
            "/prices",
            model="m",
            side="sell",
            customer_id="globex",
            output="15",
            request="0.001",
            **RATES,
            **since,
        )
        api("POST", "/budgets", id="lifetime", customer_id="acme", limit="900", period="total", hard=False)
        api("POST", "/budgets", id="monthly", key_id=self.key_ids["agent"], limit="50", period="month", hard=True)
        self.once("/customers/globex/credits", id="bought", kind="purchase", amount="100", alert_below="10")
        self.once("/customers/globex/credits", id="welcome", kind="grant", amount="5", reason="Welcome")
        self.once("/customers/acme/credits", id="trial", kind="grant", amount="2.5")

    def first_month(self):
        self.clock.set(f"{CLOSED}-20T10:00:00Z")
        self.api("POST", "/periods/2025-08/close")  # So that the invoice has a line of late usage.
        self.traffic("search")
        self.traffic("agent")
        everything = {"upstream": "mock", "protocol": "openai-chat", "service_tier": "flex", "end_user": "Zoë"}
        self.events(
            self.event("full", "search", f"{CLOSED}-10", **EVERY_COUNT, **everything, tags={"z": "é", "a": "1"}),
            self.event("listed", "search", f"{CLOSED}-11", model="gpt-4o", output_tokens=70_000, end_user="forgotten"),
            self.event("prepaid", "agent", f"{CLOSED}-12", output_tokens=1_000_000),
            self.event("august", "agent", "2025-08-30", output_tokens=3_000),
            self.event("unpriced", "search", f"{CLOSED}-13", model="home-made", output_tokens=500),
        )
        self.api("DELETE", "/end-users/forgotten")
        self.once("/adjustments", id="support", customer_id="acme", amount="25", cost="3", reason="Support")
        self.wait_for_entries(14)
        self.api("POST", f"/prices/{self.mistake['id']}/withdraw")
        self.api("POST", "/prices", model="m", currency="USD", output="10", **RATES, effective_from="2025-01-01")
        self.api("POST", "/rerate", **{"from": f"{CLOSED}-01", "to": f"{OPEN}-01"}, reason="The output rate was wrong")

    def month_end(self):
        self.clock.set(f"{OPEN}-02T09:00:00Z")
        wait_for(lambda: [one["code"] for one in self.api("GET", f"/periods/{CLOSED}")["blockers"]] == ["unpriced"])
        self.api("POST", f"/periods/{CLOSED}/close", force=True)
        self.api("POST", f"/periods/{CLOSED}/invoices")
        (invoice,) = self.api("GET", "/invoices?customer_id=acme")["data"]
        self.once(f"/invoices/{invoice['number']}/credit-notes", id="outage", amount="4", reason="An outage")
        self.events(self.event("late", "search", f"{CLOSED}-29", output_tokens=200_000))
        self.once("/customers/globex/credits", id="returned", kind="refund", amount="20")

    def crash(self, stack):
        """Leaves a journal with requests that the database has, requests that it lacks, and a stream that is open."""
        site, entries = self.site, len(self.api("GET", "/entries")["data"])
        self.call("agent")
        self.wait_for_entries(entries + 1)
        site.upstream.streams(words=40, then=HANG)
        headers = bearer(self.secrets["agent"]) | {"X-Metering-Tags": "job=long", "X-Metering-User": "ada"}
        body = CHAT.request(stream=True, max_tokens=1000)
        stack.enter_context(site.http.stream("POST", CHAT.path(), content=body, headers=headers))
        database = stack.enter_context(site.connect())
        wait_for(lambda: database.execute("SELECT 1 FROM open_requests WHERE record LIKE '%output_tokens%'").fetchall())
        database.execute("BEGIN IMMEDIATE")
        self.traffic("search")

    def traffic(self, key):
        """Four requests, which between them fill every field of a journal record."""
        upstream = self.site.upstream
        self.call(key, headers={"X-Metering-Tags": "env=prod", "X-Metering-User": "Zoë".encode()})
        usage = CHAT.usage((900, 80)) | {"cost": 0.0125, "completion_tokens_details": {"reasoning_tokens": 30}}
        usage |= {"prompt_tokens_details": {"cached_tokens": -1}}  # Nonsense, which earns the entry a flag.
        answer = json.loads(CHAT.plain("Hi", model="m-0901")) | {"usage": usage, "service_tier": "flex"}
        upstream.answers(json.dumps(answer).encode())
        # The model "routed" has no price, so its cost is the reported one. A prepaid key may not call it.
        self.call(key, scripted=True, model="routed" if key == "search" else "m")
        usage = {"input_tokens": 700, "output_tokens": 60, "cache_read_input_tokens": 5000}
        usage |= {"cache_creation_input_tokens": 400, "cache_creation": {"ephemeral_1h_input_tokens": 300}}
        usage |= {"server_tool_use": {"web_search_requests": 2}}
        upstream.answers(json.dumps(json.loads(MESSAGES.plain("Hi")) | {"usage": usage}).encode())
        self.call(key, MESSAGES, scripted=True)
        upstream.answers(b'{"error": {"message": "Slow down"}}', status=429)
        self.call(key, scripted=True)

    def call(self, key, wire=CHAT, scripted=False, headers=(), model="m"):
        if not scripted:
            self.site.upstream.streams()
        body, calls = wire.request(model, stream=not scripted, max_tokens=1000), len(self.site.upstream.calls)
        answer = self.site.http.post(wire.path(), content=body, headers=bearer(self.secrets[key]) | dict(headers))
        assert len(self.site.upstream.calls) == calls + 1, answer.text

    def key(self, name, **settings):
        key = self.api("POST", "/keys", name=name, **settings)
        self.key_ids[name], self.secrets[name] = key["id"], key["secret"]

    def event(self, name, key, day, model="m", **fields):
        return {"id": name, "key_id": self.key_ids[key], "model": model, "started_at": f"{day}T12:00:00Z", **fields}

    def events(self, *events):
        self.once("/events", events=events)

    def once(self, path, **body):
        self.repeatable.append([path, body])
        self.api("POST", path, **body)

    def wait_for_entries(self, count):
        wait_for(lambda: len(self.api("GET", "/entries")["data"]) == count)


def store_data(site, clock, cluster):
    admin = json.loads(site.run("tokens", "create", "--name", "admin", "--role", "admin", "--json"))["secret"]
    history = History(site, clock, {"admin": admin})
    with contextlib.ExitStack() as outlives_server, site.serving(admin):
        history.set_up()
        history.first_month()
        history.month_end()
        history.crash(outlives_server)
    write("secrets.json", json.dumps(history.secrets, indent=2))
    write("repeatable.json", "[\n" + ",\n".join(map(compact, history.repeatable)) + "\n]")
    shutil.copytree(site.data_dir / "journal", PINNED / "journal")
    with site.connect() as connection:
        connection.execute("UPDATE workers SET host = 'host'")
        connection.commit()
        write("sqlite.sql", "\n".join(connection.iterdump()))

    clock.step(3600)  # The copy is refused while the killed server's lease lasts.
    site.run("db", "copy", url := cluster.create_database())
    command = [find_binaries() / "pg_dump", "--inserts", "--no-owner", url]
    dump = subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout
    # Comments, blank lines and psql's own commands.
    write("postgresql.sql", re.sub(r"(?m)^(--.*|\\.*|)\n", "", dump).strip())


def ask(site):
    with site.restore().serving(questions.pinned("secrets.json")["admin"]):
        questions.wait_for_recovery(site)
        exports = questions.read_exports(site)
        views = questions.read_views(site)
        steps = (
            questions.read_ledger,
            questions.read_with_each_secret,
            questions.repeat_writes,
            questions.end_open_month,
        )
        answers = {step.__name__: step(site) for step in steps}
        names = {"routes": list(interface.routes(site)), "metrics": interface.metrics(site)}
    site.run("verify")
    return (answers, exports, names), views


def store_answers(on_sqlite, on_postgresql):
    (shared, sqlite_views), (again, postgresql_views) = ask(on_sqlite), ask(on_postgresql)
    assert shared == again, "An answer depends on the database or on the date."
    answers, exports, names = shared
    answers |= {"views on sqlite": sqlite_views, "views on postgresql": postgresql_views}
    for group, found in answers.items():
        write(f"answers/{group.replace(' ', '_')}.json", by_lines(found))
    (PINNED / "exports").mkdir()
    for name, content in exports.items():
        (PINNED / "exports" / name).write_bytes(content)
    command = [sys.executable, interface.__file__]
    names |= json.loads(subprocess.check_output(command, cwd=on_sqlite.folder, env=on_sqlite.env))
    for kind, lines in names.items():
        write(f"interface/{kind}.txt", "\n".join(lines))


def by_lines(value):
    """JSON with a line for each object of a list, so that it is short and a difference can be read."""
    if isinstance(value, dict) and len(compact(value)) > 1500:
        return "{\n" + ",\n".join(f"{compact(name)}:{by_lines(item)}" for name, item in value.items()) + "\n}"
    if isinstance(value, list) and len(compact(value)) > 200:
        return "[\n" + ",\n".join(map(compact, value)) + "\n]"
    return compact(value)


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def write(name, text):
    (PINNED / name).parent.mkdir(parents=True, exist_ok=True)
    (PINNED / name).write_text(f"{text}\n", encoding="utf-8")


def main():
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        release = unpack(RELEASE, folder / "source")
        stack.callback((upstream := Upstream()).close)
        stack.callback((cluster := Cluster()).remove)

        def install(name, moment, database_url=None):
            clock = WallClock(folder / f"{name}.clock", moment)
            return Installation(folder / name, upstream, database_url, release, clock.env), clock

        shutil.rmtree(PINNED, ignore_errors=True)
        store_data(*install("history", f"{CLOSED}-01T08:00:00Z"), cluster)
        store_answers(
            install("sqlite", "2025-11-05T00:00:00Z")[0],
            install("postgresql", "2041-03-17T00:00:00Z", cluster.create_database())[0],
        )
    print(f"Pinned {RELEASE} in {PINNED.relative_to(ROOT)}.")


if __name__ == "__main__":
    main()
