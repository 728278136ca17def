"""What is asked of the release's data. The release's own answers are in `pinned/answers/`.

No answer depends on today's date: the ledger's months are long past, and no question is about the present one.
"""

import json

from tests.release.installation import PINNED, bearer
from tests.support.sockets import wait_for

CLOSED, OPEN = "2025-09", "2025-10"
CUSTOMERS = ("acme", "globex")
VIEWS = ("report_entries", "report_daily_usage", "report_daily_tags")
EXPORTS = ("entries.csv", "entries.jsonl", "focus.csv", "xero.csv", "quickbooks.csv")


def pinned(name):
    return json.loads((PINNED / name).read_text(encoding="utf-8"))


def wait_for_recovery(site):
    """A journal's folder is removed once all of it is in the ledger."""
    left = [site.data_dir / "journal" / folder.name for folder in (PINNED / "journal").iterdir()]
    wait_for(lambda: not any(folder.exists() for folder in left))


def read_ledger(site):
    paths = ["/entries", "/customers", "/keys", "/tokens", "/prices", "/exchange-rates", "/webhooks"]
    paths += ["/budgets/lifetime", "/invoices", "/invoices?kind=credit_note", f"/periods/{CLOSED}", f"/periods/{OPEN}"]
    paths += ["/usage?group_by=customer_id,model&bucket=month", "/usage?group_by=tag:team,end_user"]
    for customer in CUSTOMERS:
        parts = ("balance", "credits?billed=true", "roll-forward?limit=2")
        paths += [f"/customers/{customer}/{part}" for part in parts]
    answers = {path: site.api("GET", path) for path in paths}
    monthly = site.api("GET", "/budgets/monthly")
    answers["the monthly budget"] = _only(monthly, "key_id", "customer_id", "limit", "period", "hard", "alert_percents")
    for invoice in answers["/invoices"]["data"]:
        for line in invoice["lines"]:
            path = f"/entries?invoice_line={line['id']}"
            answers[path] = [entry["id"] for entry in site.api("GET", path)["data"]]
    return answers


def read_with_each_secret(site):
    answers = {}
    for name, secret in pinned("secrets.json").items():
        if name != "webhook":
            response = site.http.get("/api/v1/entries", headers=bearer(secret))
            answers[name] = [response.status_code, [entry["id"] for entry in response.json().get("data", [])]]
    return answers


def read_views(site):
    """Each view as its columns' names, and then its rows."""
    answers = {}
    with site.connect() as connection:
        for view in VIEWS:
            cursor = connection.execute(f"SELECT * FROM {view}")
            table = [[column[0] for column in cursor.description], *cursor.fetchall()]
            answers[view] = json.loads(json.dumps(table, default=str))
    return answers


def read_exports(site):
    return {
        name: site.http.get(f"/api/v1/exports/{name}?period={CLOSED}").raise_for_status().content for name in EXPORTS
    }


def repeat_writes(site):
    """Sends again what the release was sent under an id. None of it may be entered twice."""
    answers = {}
    for number, (path, body) in enumerate(pinned("repeatable.json")):
        response = site.http.post(f"/api/v1{path}", json=body)
        answers[f"{number} {path}"] = [response.status_code, response.json()]
    # List prices are left out, since they change with the package that holds them.
    answers["rerate"] = site.api("POST", "/rerate", **{"from": f"{CLOSED}-01", "to": "2025-11-01", "model": "m"})
    answers["requests"] = site.api("GET", "/usage")["total"]
    return answers


def end_open_month(site):
    closed = site.api("POST", f"/periods/{OPEN}/close")
    site.api("POST", f"/periods/{OPEN}/invoices")
    invoices = site.api("GET", f"/invoices?period={OPEN}")["data"]
    return {
        "period": _only(closed, "status", "entries"),
        "invoices": [{name: one[name] for name in one.keys() - {"issued_at", "due_at"}} for one in invoices],
        "balances": [site.api("GET", f"/customers/{customer}/balance") for customer in CUSTOMERS],
    }


def _only(answer, *names):
    return {name: answer[name] for name in names}
