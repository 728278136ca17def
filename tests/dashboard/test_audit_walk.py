"""Every operation, through each front end that offers it. One that `story` lacks fails the test."""

import contextlib
import getpass
import json
import re
from pathlib import Path

import pytest
import sqlalchemy as sa

import metering
from metering.audit.tables import audit_log
from metering.cli.shell import declared as commands
from metering.ledger import segments, settled_records
from metering.ledger.deferred_records import Deferred
from metering.ledger.entries import Entry
from metering.ledger.entry_pricing import priced
from metering.ledger.logged_settlements import log_line
from metering.ledger.tables import set_aside
from metering.operations.runner import all_operations
from metering.webhooks.tables import webhook_deliveries
from metering.wiring.schema import metadata
from tests.support.fake_stripe import stripe_account
from tests.support.mail_server import EMAIL, URL_ENV, mail_server
from tests.support.month_end import open_record

MONTH, AT_MS = "2025-11", 1_763_000_000_000
PERIOD = f"/periods/{MONTH}"
# No row may hold this word, which is in every end user's name and every secret that the story chooses.
PRIVATE = "private"
END_USER = f"{PRIVATE}-person"
OPERATIONS = {each.name: each for each in all_operations()}


@pytest.fixture
def ledger(new_ledger, tmp_path):
    return new_ledger(email=EMAIL, archive_dir=str(tmp_path))


class Walk:
    def __init__(self, via, api, cli, site, folder):
        self.via, self.api, self.cli, self.site, self.folder = via, api, cli, site, folder
        self.admin = site(api.secret)
        self.db, self.walked, self.secrets = api.ledger.db, set(), [api.secret]

    def __call__(self, name, /, *path, wrong=None, form=None, command=None, file=None, repeats=False, **body):
        """Runs an operation wrongly, rightly and again, and gives its row.

        `wrong` has fields to replace; without it the path names nothing. `form` is a page, its action and any other
        fields, and `command` the words of a command that is not generated. Either is False if there is none.
        An operation that `repeats` acts each time, and so has no replay.
        """
        offers = {"api": OPERATIONS[name].route, "cli": command is not False, "dashboard": form}
        via = self.via if offers[self.via] else next(each for each in offers if offers[each])
        call = {"api": self._api, "cli": self._cli, "dashboard": self._dashboard}[via]

        def attempt(path, body, file):
            return call(name, path, body, file, command if via == "cli" else form)

        before = self.rows()
        if wrong is not False:
            fields = dict(wrong or {})
            assert not attempt(path if wrong else ["999999"] * len(path), body | fields, fields.pop("file", file)), name
        if self.via == "cli" and not re.search("send|stripe|events create", name):
            self._changes_nothing_without_its_row(lambda: attempt(path, body, file), name)
        assert self.rows() == before, name
        assert attempt(path, body, file), (name, self.answer)
        (row,) = self.api.get("/audit", params={"cursor": before}).json()["data"]
        actor = getpass.getuser() if via == "cli" else "tests"
        assert (row["action"], row["via"], row["actor"], row["finished"]) == (name.replace(" ", "."), via, actor, True)
        if not repeats:
            attempt(path, body, file)
            assert self.rows() == before + 1, name
        self.walked |= {name} if via == self.via else set()
        return row

    def rows(self):
        with self.db.read() as connection:
            return connection.scalar(sa.select(sa.func.count()).select_from(audit_log))

    def _changes_nothing_without_its_row(self, attempt, name):
        def everything():
            with self.db.read() as connection:
                return [connection.execute(table.select()).all() for table in metadata.sorted_tables]

        before = everything()
        with self.db.write() as connection:
            refuse = "CREATE TRIGGER full_log BEFORE INSERT ON audit_log BEGIN SELECT RAISE(ABORT, 'full'); END"
            connection.exec_driver_sql(refuse)
        with contextlib.suppress(sa.exc.IntegrityError):
            assert not attempt(), name
        with self.db.write() as connection:
            connection.exec_driver_sql("DROP TRIGGER full_log")
        assert everything() == before, name

    def _api(self, name, path, body, file, _):
        method, route = OPERATIONS[name].route.split()
        if file:
            shapes = {"catalogue": {"data": file[1]}, "payments": {"text": file[1]}}
            body = body | shapes.get(name.split()[0], {"files": [{"name": file[0], "text": file[1]}]})
        answer = self.api.request(method, re.sub("{.*?}", "{}", route).format(*path), json=body)
        assert answer.status_code < 500, name
        return self._note(answer.text, answer.is_success)

    def _cli(self, name, path, body, file, command):
        words = [word.format(**body) for word in (command or name).split()] + list(path)
        for field, value in body.items():
            if f"{{{field}}}" not in (command or "") and field != "file":
                words += [f"--{field.replace('_', '-')}"] + [value] * (value is not True)
        if file:
            words.append(self.folder / file[0])
            words[-1].write_text(file[1])
        ran = self.cli(*words, code=None)
        return self._note(ran.out + ran.err, ran.code == 0)

    def _dashboard(self, name, path, body, file, form):
        page, action, *more = form
        fields = body | {field: value.format(*path) for field, value in (more[0] if more else {}).items()}
        answer = self.admin.submit(page.format(*path, **body), action, files=file and {"files": file}, **fields)
        assert answer.status_code < 500, name
        return self._note(answer.text, 'class="notice good"' in answer.text)

    def _note(self, answer, succeeded):
        self.answer = re.findall(r'class="notice[^>]*>([^<]*)', answer) or answer[:500]
        self.secrets += re.findall(r"\b(?:mk|mt|whsec)_[\w+/=]{20,}", answer)
        return succeeded


def accounts(do):
    wrong = {"country": "Atlantis"}
    do("customers create", id="acme", email="ap@example.com", wrong=wrong, form=("/customers", "create"))
    row = do("customers update", "acme", name="Acme", email="ap@example.com", form=("/customers/{}", "update"))
    assert (row["object_id"], row["before"]["name"], row["after"]["name"]) == ("acme", "acme", "Acme")
    do("seller set", name="Seller Ltd", wrong=wrong, form=("/seller", "save"))
    assert do("seller remove", wrong=False, form=("/seller", "remove"))["before"]["name"] == "Seller Ltd"
    do.api.patch("/seller", json={"name": "Seller Ltd"})

    new = {"id": "1", "name": "app", "customer_id": "acme", "secret": f"{PRIVATE}-secret-of-a-key"}
    do("keys create", **new, wrong={"customer_id": "nobody"}, form=("/keys", "create"))
    do("keys update", "key_1", name="renamed", form=("/keys/{}", "update"))
    do("keys rotate", "key_1", repeats=True, form=("/keys/{}", "rotate"))
    do("keys revoke", do.api.key().key_id, form=("/keys/{}", "revoke"))
    do("tokens create", id="1", name="finance", wrong={"customer_id": "nobody"}, form=("/tokens", "create"))
    do("tokens revoke", "tok_1", form=("/tokens", "revoke", {"token_id": "{}"}))
    holder = do.api.made("/tokens", name="visitor")
    visitors = [do.site(holder["secret"]) for _ in range(3)]
    do.secrets += [visitor.cookies["metering_session"] for visitor in visitors]
    session = do.api.get("/sessions").json()["data"][0]["id"]
    do("sessions end", session, form=("/sessions", "end", {"session_id": "{}"}))
    row = do("sessions end-all", holder=holder["id"], wrong={"holder": ""}, form=("/sessions", "end-all"))
    assert row["after"]["ended"] == 2

    new = {"id": "b", "customer_id": "acme", "limit": "5", "period": "day", "end_user": END_USER}
    do("budgets create", **new, wrong={"limit": "much"}, form=("/budgets", "create", {"owner": "customer_id:acme"}))
    row = do("budgets update", "b", limit="6", form=("/budgets/{}", "update"))
    assert (row["before"]["limit"], row["after"]["limit"]) == ("5.000000000", "6.000000000")
    assert do("budgets delete", "b", form=("/budgets/{}", "delete"))["after"] is None


def webhooks(do):
    # Nothing is sent to it: only a whole server delivers webhooks.
    url = do.api.url.replace("//", f"//user:{PRIVATE}@") + f"/{PRIVATE}?token={PRIVATE}"
    hook = do("webhooks create", url=url, wrong={"url": "ftp://x"}, repeats=True, form=("/webhooks", "create"))
    hook = hook["object_id"]
    do("webhooks update", hook, url=f"{url}2", form=("/webhooks/{}", "edit"))
    do("webhooks rotate", hook, repeats=True, form=("/webhooks/{}", "rotate"))
    delivery = do("webhooks test", hook, repeats=True, form=("/webhooks/{}", "test"))["after"]["id"]
    do("webhooks retry", hook, delivery, repeats=True, form=("/webhooks/{}/deliveries/{}", "retry"))
    with do.db.write() as connection:
        connection.execute(webhook_deliveries.update().values(state="failed", next_attempt_at_ms=None))
    do("webhooks retry-failed", hook, form=("/webhooks/{}", "retry-failed"))
    do("webhooks delete", hook, form=("/webhooks/{}", "delete"))


def prices(do):
    do.api.made("/prices", model="m", input="2", output="10", effective_from="2025-01-01")
    new = {"model": "m", "input": "3", "output": "10", "effective_from": "2025-02-01"}
    row = do("prices add", **new, wrong={"input": "cheap"}, repeats=True, form=("/prices", "add"))
    assert (row["before"]["input"], row["after"]["input"]) == ("2", "3")
    do("prices withdraw", row["object_id"], form=("/prices", "withdraw", {"price_id": "{}"}))
    listed = "prices.csv", "model,input,output,effective_from\nother,1,2,2025-01-01\n"
    wrong = {"file": ("prices.csv", "model,input\nx,cheap")}
    row = do("prices import", file=listed, wrong=wrong, form=("/prices", "import"))
    assert do.api.get("/audit?history_of=price:3").json()["data"] == [row]
    rate = {"currency": "EUR", "rate": "1.1"}
    do("exchange-rates add", **rate, wrong={"rate": "0"}, repeats=True, form=("/prices", "exchange-rates-add"))
    model = {"id": "listed", "match": {"equals": "listed"}, "prices": {"input_mtok": 1}}
    data = "data.json", json.dumps([{"id": "openai", "models": [model]}])
    do("catalogue update", file=data, wrong={"file": ("data.json", "[")}, form=("/catalogue", "update"))
    do("catalogue reset", wrong=False, form=("/catalogue", "reset"))


def usage(do):
    ledger = do.api.ledger
    event = {"id": "e1", "key_id": "key_1", "model": "new", "upstream": "u", "end_user": END_USER}
    event |= {"started_at": f"{MONTH}-02T00:00:00Z", "uncached_input_tokens": 5_000_000}
    do("events create", events=[event], wrong={"events": [event | {"key_id": "key_0"}]}, command=False)
    lines = "events.jsonl", json.dumps(event | {"id": "e2", "model": "m", "upstream": "other"})
    row = do("events import", file=lines, wrong={"file": ("events.jsonl", "{")}, form=("/events", "import"))
    assert row["after"]["amount"] == "10.000000000"
    new = {"id": "fee", "customer_id": "acme", "amount": "5", "reason": "Set-up", "booked_at": f"{MONTH}-03"}
    do("adjustments create", **new, wrong={"amount": "much"}, form=("/customers/acme", "adjust"))

    work = Deferred("openai-batch", "batch_1", "/v1/batches/batch_1", "/v1/chat/completions")
    settled_records.enter(ledger, [open_record(AT_MS, outcome="completed", deferred=work)], [])
    do("deferred poll", "batch_1", repeats=True, form=(PERIOD, "poll", {"work": "{}"}))
    do("deferred abandon", "batch_1", form=(PERIOD, "abandon", {"work": "{}"}))
    for action in ("retry", "drop"):
        with do.db.write() as connection:
            record = segments.encode(open_record(AT_MS, f"req_{action}", outcome="completed"))
            connection.execute(set_aside.insert().values(id="r", set_aside_at_ms=0, reason="x", record=record))
        do(f"set-aside {action}", "r", form=(PERIOD, action, {"record": "{}"}))
    line = segments.encode(open_record(AT_MS, "req_logged", outcome="completed"))
    do("settlements import", file=("log", log_line(ledger.id, line)), wrong={"file": ("log", log_line("other", line))})


def reconciliation(do):
    page, wrong, is_api = f"{PERIOD}/reconcile", {"file": ("bill.csv", "no,bill\n1,2")}, do.via == "api"
    bill = "bill.csv", f"date,model,input_tokens,output_tokens,cost\n{MONTH}-02,new,5000000,0,10.00\n"
    options = {"upstream": "u", "period": MONTH, "file": bill, "wrong": wrong}
    if is_api:
        do("reconcile book-files", **options, causes=["unpriced"], command=False)
    else:
        form = page, "book", {"unpriced": "true"}
        do("reconcile book", **options, command="reconcile --book --cause unpriced", form=form)
    do.api.made("/prices", model="new", input="2", output="10", effective_from="2025-01-01")
    do("rerate", period=MONTH, end_user=END_USER, wrong={"period": "May"}, form=("/prices", "rerate"))
    form = "/periods/{period}/reconcile", "take-back"
    do("reconcile take-back", period=MONTH, wrong={"period": "May"}, command="reconcile --take-back", form=form)

    def statement(id):
        counted = {"usage_source": "counted", "outcome": "client_disconnected"}
        counted |= {"customer_id": "acme", "model": "m", "started_at_ms": AT_MS, "settled_at_ms": AT_MS}
        with do.api.ledger.transaction() as txn:
            txn.post(priced(txn, [Entry(request_id=id, upstream=id, upstream_response_id=id, **counted)]))
        text = f"generation_id,created_at,cost_total,tokens_prompt,tokens_completion\n{id},{MONTH}-13,0.1,10,99"
        return options | {"upstream": id, "file": ("activity.csv", text)}

    if is_api:
        do("reconcile correct-files", **statement("one"), command=False)
    else:
        do("reconcile correct", **statement("one"), command="reconcile --correct", form=(page, "correct"))
    do("reconcile correct-and-book", **statement("two"), command="reconcile --correct --book")


def billing(do):
    acme = "/customers/{}"
    do("plans create", id="pro", fee="9", wrong={"fee": "much"}, form=("/plans", "create"))
    do("subscriptions create", "acme", id="s", plan_id="pro", form=(acme, "subscribe"))
    do("credits add", "acme", id="trial", kind="grant", amount="1", form=(acme, "credit"))
    do("credits void", "acme", "trial", form=(acme, "void", {"credit_id": "{1}"}))
    do("credits invoice", "acme", id="lot", amount="100", form=(acme, "sell"))
    do("periods close", MONTH, force=True, form=("/periods/{}", "close"))
    number = do("invoices issue", MONTH, form=("/periods/{}", "issue"))["after"]["issued"][0]
    do("invoices credit", number, id="n", amount="1", reason="Outage", form=("/invoices/{}", "credit"))
    paid = {"id": "p", "customer_id": "acme", "amount": "1", "invoice": number}
    do("payments add", **paid, wrong={"amount": "much"}, form=("/payments", "pay"))
    do("payments reverse", "p", reason="Chargeback", form=("/payments/{}", "reverse"))
    bank = "bank.csv", f"date,amount,reference\n2025-12-20,2.00,{number}\n"
    do("payments import", file=bank, wrong={"file": ("bank.csv", "no,bank\n1,2")}, form=("/bank-import", "import"))
    for program in ("xero", "quickbooks"):
        form = f"/exports/{MONTH}", program
        do(f"export {program}-options", date_order="ymd", wrong={"date_order": "any"}, form=form)
    with mail_server() as mailbox, pytest.MonkeyPatch.context() as patch:
        patch.setenv(URL_ENV, mailbox.url)
        do("invoices send", number, id="m", form=("/invoices/{}", "send"))
        do.api.patch("/customers/default", json={"email": "us@example.com"})
        do("periods send", MONTH, form=("/periods/{}/mail", "send"))
    with stripe_account() as fake:
        theirs = fake.add("customers", email="ap@example.com")["id"]
        link = {"command": "stripe link {customer_id} {stripe_id}", "form": (f"{PERIOD}/stripe", "link")}
        do("stripe link", customer_id="acme", stripe_id=theirs, wrong={"stripe_id": "cus_0"}, **link)
        do.api.made("/customers/default/credit-invoices", amount="5")
        month = do.api.get("/invoices", params={"customer_id": "default"}).json()["data"][-1]["period"]
        do("stripe push", period=month, wrong={"period": "May"}, form=("/periods/{period}/stripe", "push"))
    do("invoices write-off", number, reason="Insolvent", form=("/invoices/{}", "write_off"))
    for action in ("archive", "restore"):
        do(f"periods {action}", MONTH, form=("/archives", action, {"period": "{}"}))
    do("end-users forget", END_USER, wrong=False)


def story(do):
    for chapter in (accounts, webhooks, prices, usage, reconciliation, billing):
        chapter(do)


def offered_by(via):
    if via == "api":
        return {name for name, each in OPERATIONS.items() if each.route}
    source = "".join(path.read_text() for path in Path(metering.__file__).with_name(via).rglob("*.py"))
    called = {name for name, each in OPERATIONS.items() if re.search(rf"[ .(]{each.function.__name__}[,)]", source)}
    generated = OPERATIONS.keys() & commands
    return called | (generated if via == "cli" else {name for name, each in OPERATIONS.items() if each.page})


@pytest.mark.parametrize(
    ("database", "via"), [("sqlite", "api"), ("sqlite", "cli"), ("sqlite", "dashboard"), ("postgresql", "api")]
)
def test_each_operation_writes_one_row_and_none_if_it_fails_or_is_a_replay(via, api, cli, site, tmp_path):
    cli("--help")  # It declares every command.
    story(walk := Walk(via, api, cli, site, tmp_path))
    assert set().union(*map(offered_by, ("api", "cli", "dashboard"))) == set(OPERATIONS)
    # A comparison changes nothing.
    assert offered_by(via) - walk.walked - {"reconcile compare"} == set()
    with api.ledger.db.read() as connection:
        stored = str(
            [
                connection.execute(table.select()).all()
                for table in metadata.sorted_tables
                if table.name.startswith("audit")
            ]
        )
    assert len(walk.secrets) > 4 and "Chargeback" in stored
    assert [each for each in (PRIVATE, *walk.secrets) if each in stored] == []
    for row in api.get("/audit", params={"limit": 1000}).json()["data"] * (via == "dashboard"):
        assert row["action"] in walk.admin.words(f"/audit/{row['id']}")
