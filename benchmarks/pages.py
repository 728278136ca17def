"""Every page of the dashboard, with many customers and with few: `python -m benchmarks.pages [--only /keys]`.

Both ledgers have the same number of entries: see benchmarks/customer_base.py. An admin asks each for a page in turn,
and the median times are compared. A page should be under 200 kB, and take at most twice as long with many customers.
"""

import argparse
import contextlib
import re
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx
import sqlalchemy as sa
from starlette.applications import Starlette

from benchmarks import customer_base
from metering.accounts.tokens import NewToken, create_token
from metering.billing.store import get_invoice
from metering.core.config import Config
from metering.core.times import month_of, now_ms
from metering.dashboard.app import all_screens, routes
from metering.operations.runner import declared
from metering.wiring.ledger import open_ledger
from tests.support.changes import run, write
from tests.support.postgres import Cluster
from tests.support.sockets import serving

FEW, MOST_BYTES, MOST_RATIO = 50, 200_000, 2
# These are files, whose size follows from what they hold.
DOWNLOADS = ("/periods/{month}/invoices.zip", "/exports/{month}/{name}")
VARIANTS = (
    "/customers?customers_search={customer}",
    "/keys?keys_search={customer}",
    "/budgets?budgets_search={customer}",
    "/invoices?invoices_search={customer}",
    "/payments?payments_search={customer}",
    "/usage?group_by=customer_id",
    "/usage?group_by=key_id",
    "/usage?customer_id={customer}",
    "/requests?key_id={key}",
    "/periods/{this_month}",
    *(f"/exports/{{month}}?files={name}" for name in ("Xero", "QuickBooks", "FOCUS", "Accounting+journal")),
)
_FIRST = {
    "number": "SELECT MIN(number) FROM invoices WHERE customer_id = :customer",
    "payments": "SELECT MIN(payment_id) FROM receivable_events",
    "audit": "SELECT MIN(id) FROM audit_log",
    "webhooks": "SELECT MIN(id) FROM webhooks",
    "delivery_id": "SELECT MIN(id) FROM webhook_deliveries",
}


class Site:
    """A ledger's dashboard on a socket, and an admin who has signed in."""

    def __init__(self, stack, ledger):
        self.url = stack.enter_context(serving(Starlette(routes=routes(ledger)))) + "/dashboard"
        self._client = stack.enter_context(httpx.Client(timeout=300, trust_env=False, follow_redirects=True))
        _, secret = write(ledger.db, create_token, NewToken(name="Benchmark", role="admin"))
        csrf_token = re.search('name="csrf_token"[^>]* value="([^"]*)"', self.get("/sign-in").text)[1]
        self._client.post(f"{self.url}/sign-in", data={"csrf_token": csrf_token, "secret": secret}).raise_for_status()
        customer, key = customer_base.customer_id(0), customer_base.key_id(0)
        with ledger.db.read() as connection:
            if not connection.scalar(sa.text(_FIRST["webhooks"])):
                self._add_webhook(ledger)
        with ledger.db.read() as connection:
            self._ids = {name: connection.scalar(sa.text(sql), {"customer": customer}) for name, sql in _FIRST.items()}
            self._ids["invoice-lines"] = get_invoice(connection, self._ids["number"]).lines[0].id
        self._ids |= {"customers": customer, "keys": key, "budgets": "bud_000000", "plans": "plan-0", "requests": 1}
        months = {"month": customer_base.last_month(), "this_month": month_of(now_ms(), ledger.zone)}
        self._ids |= {"customer": customer, "key": key, "name": "xero.csv", **months}

    def get(self, path):
        return self._client.get(self.url + path)

    def visit(self, page, clock=time.perf_counter):
        """The answer, and the milliseconds that it took."""
        path = page.replace("drafts/{month}", "drafts/{this_month}")
        path = path.format(id=self._ids.get(f"{page}/".split("/")[1]), **self._ids)
        started = clock()
        return self.get(path), (clock() - started) * 1000

    def _add_webhook(self, ledger):
        """Its address is the dashboard's own. Nothing is sent, since no dispatcher runs."""
        create = declared["webhooks create"]
        webhook = run(ledger, create, create.parameters["body"](url=self.url)).result
        run(ledger, declared["webhooks test"], webhook.id)


def ledger_of(stack, folder, customers, entries, url=None):
    """A ledger that was made whole in `folder` for this month is used again."""
    folder = folder / f"{customer_base.last_month()}-{customers}-{entries}"
    is_whole = url is None and (folder / "whole").exists()
    if not is_whole:
        shutil.rmtree(folder, ignore_errors=True)
    ledger = open_ledger(Config(data_dir=str(folder), database_url=url))
    stack.callback(ledger.db.close)
    if not is_whole:
        print(f"Making a ledger of {customers:,} customers.", file=sys.stderr)
        customer_base.load(ledger, customers, entries)
        (folder / "whole").touch()
    return ledger


def measure(sites, page, rounds, clock):
    """Prints the page's row, and gives whether it is within both limits."""
    answers = [site.visit(page)[0] for site in sites]
    times = [[site.visit(page, clock)[1] for site in sites] for _ in range(rounds)]
    few_ms, many_ms = map(statistics.median, zip(*times, strict=True))
    few_bytes, many_bytes = (len(answer.content) for answer in answers)
    faults = [
        *(f"status {answer.status_code}" for answer in answers if answer.status_code != 200),
        *(["large"] if many_bytes >= MOST_BYTES else []),
        *(["slow"] if many_ms > MOST_RATIO * few_ms else []),
    ]
    figures = f"{few_bytes / 1000:8.0f}{many_bytes / 1000:8.0f}{few_ms:9.1f}{many_ms:9.1f}{many_ms / few_ms:7.2f}"
    print(f"{page or '/':46}{figures}  {', '.join(faults)}".rstrip(), flush=True)
    return not faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--customers", type=int, default=5_000)
    parser.add_argument("--entries", type=int, default=100_000, help="in each ledger")
    parser.add_argument("--only", default="", help="a regular expression for the start of the pages' paths")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the SQLite ledgers for the next run")
    parser.add_argument("--postgresql", action="store_true")
    parser.add_argument("--cpu", action="store_true", help="this process's CPU time, for SQLite on a busy machine")
    options = parser.parse_args()
    if options.keep and options.postgresql:
        parser.error("--keep is for SQLite alone.")
    clock = time.process_time if options.cpu else time.perf_counter
    pages = sorted({*(screen.path for screen in all_screens()), *VARIANTS} - {*DOWNLOADS})
    pages = [page for page in pages if re.match(options.only, page or "/")]
    with contextlib.ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="metering-pages-")))
        if cluster := Cluster() if options.postgresql else None:
            stack.callback(cluster.remove)
        sites = [
            Site(stack, ledger_of(stack, folder, customers, options.entries, cluster and cluster.create_database()))
            for customers in (FEW, options.customers)
        ]
        print(f"{'customers':46}{FEW:8}{options.customers:8,}{FEW:9}{options.customers:9,}")
        print(f"{'':46}{'kB':>8}{'kB':>8}{'ms':>9}{'ms':>9}{'ratio':>7}")
        within = sum(measure(sites, page, options.rounds, clock) for page in pages)
    print(f"{within} of {len(pages)} pages are within both limits.")


if __name__ == "__main__":
    main()
