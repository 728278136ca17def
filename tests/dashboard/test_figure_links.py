"""Every figure that is a link, on every page, opens the entries that add up to it.

The sums are worked out here, from the file that the linked page downloads.
"""

import random
import re
from collections import Counter
from decimal import Decimal
from urllib.parse import parse_qsl, urlsplit

import pytest
from starlette.routing import compile_path

from metering.core.times import parse_time
from metering.dashboard.app import all_screens
from metering.ledger.entry_pricing import priced
from tests.support.entries import entry_from

ZONE = "Europe/Berlin"  # Its clocks go back on 25 October 2026.
MODELS = ["m0", "m1", "m2", "m3", "m4", "m5", "m6", "m7", "priced-later", "never-priced", "no-cost"]
FIGURE = re.compile(r"(?P<less><?)(?P<minus>−?)\$?(?P<digits>\d[\d,]*(?:\.\d+)?)(?P<scale>[KM]?)")


class Business:
    """September is invoiced, October has ended and November runs. Each has corrections of the months before."""

    def __init__(self, api, clock, seed):
        self.api, self.ledger, self.dice = api, api.ledger, random.Random(seed)
        clock("2026-10-02T12:00:00Z")
        api.made("/customers", id="acme", tax_percent="19")
        api.made("/customers", id="globex", prepaid=True)
        api.made("/customers/globex/credits", kind="purchase", amount="20", booked_at="2026-09-01")
        self.keys = [api.made("/keys", name="app", customer_id=owner) for owner in ("acme", "acme", "globex")]
        api.made("/budgets", key_id=self.keys[0]["id"], limit="5", period="month")
        api.made("/budgets", customer_id="globex", limit="50", period="total")
        api.made("/webhooks", url=api.url)  # Nothing is sent to it: only a whole server delivers webhooks.
        for model in MODELS[:8]:
            self.price(model)
        self.price("no-cost", side="sell")
        api.made("/prices", model="*", side="sell", markup_percent="20", effective_from="2026-01-01")
        api.made("/plans", id="pro", fee="30", included="20")
        api.made("/customers/acme/subscriptions", plan_id="pro", starts_on="2026-09-29")

        self.use(25, "2026-09-28", "2026-10-02")
        self.price("m0", "2026-09-29")
        self.rerate()
        api.made("/adjustments", customer_id="acme", amount="5", cost="1", reason="Fee", booked_at="2026-09-30")
        api.made("/periods/2026-09/close", force=True)
        invoice = api.made("/periods/2026-09/invoices")["data"][0]
        api.made(f"/invoices/{invoice['number']}/credit-notes", amount="0.5", reason="Outage")
        api.made("/payments", id="first", customer_id="acme", amount="1")

        clock("2026-11-03T12:00:00Z")
        self.use(6, "2026-09-29", "2026-10-01")
        self.use(25, "2026-10-24T22:00", "2026-10-26T01:00")
        self.use(15, "2026-10-31", "2026-11-03")
        self.price("priced-later")
        self.price("m1", "2026-09-29")
        self.rerate()

    def price(self, model, start="2026-01-01", **more):
        rates = {unit: str(self.dice.randint(1, 900) / 100) for unit in ("input", "output", "cache_read")}
        self.api.made("/prices", model=model, effective_from=start, **rates, **more)

    def rerate(self):
        self.api.made("/rerate", **{"from": "2026-09-01", "to": "2026-12-01"})

    def use(self, requests, start, end):
        start_ms, end_ms = (parse_time(each, "time", self.ledger.zone) for each in (start, end))
        with self.ledger.transaction() as txn:
            drafts = [self._request(self.dice.randrange(start_ms, end_ms)) for _ in range(requests)]
            txn.post(priced(txn, [entry_from(txn, amount=None, cost=None, **draft) for draft in drafts]))

    def _request(self, at_ms):
        pick, key = self.dice.choice, self.dice.choice(self.keys)
        outcome, status, source = pick(
            [("completed", 200, "provider")] * 4
            + [
                ("completed", None, "imported"),
                ("client_disconnected", 200, "counted"),
                ("upstream_error", 503, "none"),
            ]
        )
        classes = () if source == "none" else ("uncached_input_tokens", "cache_read_tokens", "output_tokens")
        return {
            "at": at_ms,
            "key_id": key["id"],
            "customer_id": key["customer_id"],
            "model": pick(MODELS),
            "outcome": outcome,
            "status": status,
            "usage_source": source,
            "tags": pick([None, {"team": "a"}, {"team": "b", "env": "x"}]),
            "end_user": pick([None, "ann", "bo"]),
            **{name: self.dice.randint(1, 400_000) for name in classes},
        }


def sums_of(rows):
    sums = Counter()
    for row in rows:
        requests = {"usage": 1, "replacement": 1, "reversal": -1}.get(row["kind"], 0)
        amount, cost = (Decimal(row[name]) if row.get(name) else None for name in ("amount", "cost"))
        tokens = {name: int(row.get(f"{name}_tokens") or 0) for name in ("uncached_input", "cache_read", "output")}
        sums.update(tokens, requests=requests)
        sums.update(amount=amount or 0, cost=cost or 0)
        is_left_out = amount is None or cost is None or row["flags"] == "outside_margin"
        sums.update(margin=0 if is_left_out else amount - cost)
    return sums


MEASURES = {
    "amount": "Revenue|Spending|Amount|This month|Spent|Used|Subtotal",
    "cost": "Cost",
    "margin": "Margin.*",
    "requests": "Requests",
    "uncached_input": "Uncached input",
    "cache_read": "Cache read",
    "output": "Output|Output tokens",
}


def figures_on(page):
    """The label, text and address of each invoice line, and of each link to the requests that shows a number."""
    for link in page.xpath("//*[@id='lines']//td/a"):
        yield "Amount", link.xpath("string(ancestor::tr/td[last()]/span)"), link.get("href")
    for link in page.xpath("//main//a[starts-with(@href, '/dashboard/requests?')]"):
        if link.get("class") == "stat":
            label, text = link.findtext("span"), link.findtext("b")
        elif (title := link.find(".//title")) is not None:
            label, text = "Amount", title.text.rpartition(": ")[2]
        else:
            label, text = "".join(link.xpath("ancestor::td/@data-label")), link.text_content()
        if FIGURE.fullmatch(text.strip()):
            yield label, text.strip(), link.get("href")
        elif item := re.match(
            r"(?:.*: )?([\d,]+) (?:\w+ )*(?:request|disconnect)s?\b", "".join(link.xpath("ancestor::li/b/text()"))
        ):
            yield "Requests", item[1], link.get("href")


def agrees(text, value):
    """To within half of the last digit that is shown."""
    shown = FIGURE.fullmatch(text)
    digits, scale = Decimal(shown["digits"].replace(",", "")), {"": 1, "K": 10**3, "M": 10**6}[shown["scale"]]
    if shown["less"]:
        return 0 < value < digits
    step = Decimal(10) ** digits.as_tuple().exponent * scale
    return abs((-1 if shown["minus"] else 1) * digits * scale - value) <= step / 2


def shape_of(href):
    """Pages of one shape differ only in the dates or names that they are filtered by."""
    address = urlsplit(href)
    kept = ("group_by", "then_by", "bucket", "by", "period")
    return address.path, frozenset(pair if pair[0] in kept else pair[0] for pair in parse_qsl(address.query))


def follow_all(visitor, starts):
    """Gives the paths that were opened, the figures that were checked, and those that were wrong."""
    waiting, seen, sums, checked, wrong = list(starts), {shape_of(each) for each in starts}, {}, [], []
    while waiting:
        answer = visitor.page(at := waiting.pop())
        assert answer.status_code == 200, (at, visitor.words_of(answer))
        if "text/html" not in answer.headers["content-type"]:
            continue
        page = visitor.parsed(answer)
        for label, text, href in figures_on(page):
            if href not in sums:
                sums[href] = sums_of(visitor.table(href, "entries"))
            measure = next((name for name, labels in MEASURES.items() if re.fullmatch(labels, label)), None)
            checked.append(measure)
            if measure is None or not agrees(text, sums[href][measure]):
                wrong.append((at, label, text, href, sums[href][measure]))
        for href in page.xpath("//a[not(ancestor::*[@class='search'])]/@href"):
            href = href.partition("#")[0]
            is_leaf = re.search(r"csv|pdf$|zip$|/requests[?/]|\?.*(customer|key)_id", href)
            if href and not is_leaf and shape_of(href) not in seen:
                seen.add(shape_of(href))
                waiting.append(href)
    return {path for path, _ in seen}, checked, wrong


CLOCK_CHANGE = "from=2026-10-24T23:30&to=2026-10-25T04:00"
REPORTS = [
    "/dashboard",
    "/dashboard?period=2026-10",
    f"/dashboard/usage?{CLOCK_CHANGE}&bucket=hour&group_by=end_user",
    "/dashboard/usage?period=2026-10&bucket=day&group_by=tag:team",
    "/dashboard/usage?period=2026-11&group_by=key_id&group_by=outcome",
]


@pytest.mark.parametrize(("database", "seed"), [("sqlite", 1), ("postgresql", 2)])
def test_every_figure_leads_to_the_entries_that_add_up_to_it(new_ledger, api_for, site_for, clock, seed):
    ledger = new_ledger(timezone=ZONE)
    api, site = api_for(ledger), site_for(ledger)
    Business(api, clock, seed)
    paths, checked, wrong = follow_all(
        site(api.secret), [*REPORTS, "/dashboard?period=2026-09", "/dashboard/requests/1"]
    )
    assert wrong == []
    assert set(checked) == set(MEASURES)
    pages = [each.path for each in all_screens() if not re.search(r"(pdf|xml|zip|{name}|{delivery_id})$", each.path)]
    assert [page for page in pages if not any(map(compile_path(f"/dashboard{page}")[0].match, paths))] == []

    _, checked, wrong = follow_all(site(api.reader("acme").secret), REPORTS[:2])
    assert wrong == []
    assert {"amount", "requests"} <= set(checked) and not {"cost", "margin"} & set(checked)
