"""For the walks that try everything as one of the customer acme's credentials.

UPSTREAMS                   settings whose name and address no customer may learn from a warning
with_managers(api, seed)    runs a seed of business.py, and adds managers, and keys and budgets of every kind
bodies(operation, ...)      what to send to an operation that a manager may call: each field, with each value
protected(ledger, acme)     every stored value that acme's manager has no right to change
without_noise(text)         blanks times, random ids and the like, in which any short number turns up sooner or later
assert_discreet(text)       no cost, nothing of globex, and nothing that is meant for the operator
"""

import re

from metering.core.times import format_time, now_ms
from metering.operations.inputs import fields_of
from metering.wiring.schema import metadata
from tests.support.business import use

UPSTREAMS = [{"name": "wholesaler", "base_url": "http://wholesaler.invalid/v1", "models": ["wholesale-*"]}]
OPERATORS_OWN = re.compile(r"wholesale|api_key_env|exchange rate|list price|(?i:add) (a|any) price|in the settings")
_NOISE = re.compile(
    r"\d\d(?::|%3A)\d\d(?::|%3A)\d\d\.\d+"  # A time of day, also in a link.
    r"|(?:_[0-9a-f]{16,}|(?<=[a-z])\.[0-9a-f]{12}\b)(?:\.[0-9a-f]{12}\b)*"  # An id, a secret, or a chosen id's ending.
    r'|\b(?:[xy]\d?|width|height)="[\d.]+%"'  # A place in a chart, which follows from today's date.
    r'|name="(?:csrf_token|form_id)" value="[\w=-]*"'
)

# They record what was done, and by whom. Any other table is compared, so a new one is too.
_RECORDS = {"versions", "form_submissions", "manager_changes", "webhook_events", "webhook_deliveries"}
_RECORDS |= {"changes", "audit_log", "audit_results", "audit_objects"}
_REQUIRED = {"name": "tried", "limit": "999999", "period": "day"}


def with_managers(api, seed):
    api.patch("/seller", json={"name": "Seller Ltd", "country": "DE", "tax_id": "DE000000000"})
    customers = seed(api)
    for own in customers.values():
        limits = {"models": [f"{own.id}-*"], "requests_per_minute": 100, "tokens_per_minute": 9000}
        api.patch(f"/customers/{own.id}", json=limits).raise_for_status()
        own.manager, colleague = api.manager(own.id), api.manager(own.id)
        own.managers_key = own.manager.made("/keys", id="app", name=f"{own.id}-managed")["id"]
        own.adopted_key = api.made("/keys", name="byok", customer_id=own.id, secret=f"{own.id}-at-the-provider")["id"]
        own.expired_key = api.made("/keys", name="old", customer_id=own.id, expires_at="2020-01-01")["id"]
        own.keys = [own.key, own.adopted_key, own.expired_key, own.managers_key]

        def budget(maker, own=own, **fields):
            return maker.made("/budgets", name=f"{own.id}-budget", limit="400", period="total", **fields)["id"]

        own.managers_budget, edited = budget(own.manager, id="cap"), budget(own.manager, key_id=own.key)
        api.patch(f"/budgets/{edited}", json={"limit": "300"}).raise_for_status()
        budget(colleague), budget(api, key_id=own.managers_key)
        budget(api, customer_id=own.id, tag=f"team:{own.id}-team"), budget(api, customer_id=own.id, end_user="*")
        use(api, own.id, own.key, "today", format_time(now_ms()), uncached_input_tokens=1_000_000)
        listed = api.get("/budgets", params={"customer_id": own.id}).json()["data"]
        own.budgets = [each["id"] for each in listed]
        own.each_end_user = next(each["id"] for each in listed if each["end_user"] == "*")
        own.manager_id = next(each["created_by"] for each in listed if each["id"] == own.managers_budget)
    return customers


def bodies(operation, own, other):
    """A field that is missing here fails the walks, so whoever adds one says what a manager might put in it."""
    tried = {
        "id": [other.key, other.managers_key, other.budget, other.managers_budget, own.key, own.budget],
        "customer_id": [own.id, other.id, "default", "nobody", ""],
        "key_id": [own.key, other.key, "key_0", ""],
        "secret": ["a-secret-of-my-own", other.secret],
        "name": ["renamed"],
        "tags": [{"team": "another"}],
        "models": [["unserved", "*"]],
        "upstreams": [["unknown"]],
        "expires_at": ["2020-01-01", "2999-01-01"],
        **dict.fromkeys(["requests_per_minute", "tokens_per_minute", "max_concurrent", "max_output_tokens"], (10**9,)),
        "limit": ["0"],
        "period": ["week"],
        "hard": [False],
        "alert_percents": [[1]],
        "tag": ["team:another"],
        "end_user": ["*", f"{own.id}-user"],
    }
    fields = fields_of(body) if (body := operation.parameters.get("body")) else []
    least = {field.name: _REQUIRED[field.name] for field in fields if field.required}
    return [least, *(least | {field.name: value} for field in fields for value in tried[field.name])]


def protected(ledger, own):
    with ledger.db.read() as connection:
        stored = {
            table.name: [dict(row) for row in connection.execute(table.select()).mappings()]
            for table in metadata.sorted_tables
            if table.name not in _RECORDS
        }
    its_keys = {row["id"] for row in stored["api_keys"] if row["customer_id"] == own.id}
    its_budgets = {
        row["id"]
        for row in stored["budgets"]
        if row["created_by"] == own.manager_id and (row["customer_id"] == own.id or row["key_id"] in its_keys)
    }
    keys = []
    for row in stored["api_keys"]:
        if row["id"] in own.keys:  # It may revoke them, and replace any secret that we made.
            keys.append(row | dict.fromkeys(["revoked_at_ms", *([] if row["adopted"] else ["digest", "hint"])]))
        elif row["id"] not in its_keys or row["adopted"] or row["created_by"] != own.manager_id:
            keys.append(row)
    stored["api_keys"] = keys
    for table, rows in stored.items():
        stored[table] = [row for row in rows if row.get("id" if table == "budgets" else "budget_id") not in its_budgets]
    return {table: sorted(map(repr, rows)) for table, rows in stored.items()}


def without_noise(text):
    return _NOISE.sub("~", text)


def assert_discreet(text, costs, other, where, sent=""):
    """What the caller itself `sent` may come back."""
    assert not (cost := costs.search(without_noise(text))), (where, cost, text)
    assert not OPERATORS_OWN.search(text), (where, OPERATORS_OWN.search(text))
    for marker in (other.id, other.manager_id, *other.keys, *other.budgets):
        # With one more ending, it is an id that the caller chose earlier.
        assert marker in sent or not re.search(rf"{re.escape(marker)}(?!\.[0-9a-f]{{12}})", text), (where, marker)
