import re

import pytest

from metering.dashboard.app import all_screens
from tests.support.archives import MONTH, seed_history
from tests.support.databases import sqlite_only

pytestmark = sqlite_only


@pytest.fixture
def ledger(new_ledger, tmp_path):
    return new_ledger(archive_dir=str(tmp_path))


def test_with_last_month_archived_each_page_is_as_before_or_says_why_not(clock, api, site):
    clock("2025-03-12T09:00:00Z")
    history = seed_history(api)
    clock("2025-03-12T09:41:00Z")
    admin, number = site(api.secret), history.invoice["number"]
    ids = {"customers": "acme", "keys": "key_app", "plans": "pro", "invoice-lines": f"{number}.1", "requests": 1}
    paths = {
        screen.path.format(id=ids.get(f"{screen.path}/".split("/")[1], 0), month=month, number=number, name="xero.csv")
        for screen in all_screens()
        for month in (MONTH, "2025-02")
        if not re.search("audit|archives|sessions|webhooks|pdf|zip", screen.path)
    }
    paths |= {
        f"{page}?{query}" for page in ("", "/usage", "/requests") for query in (f"period={MONTH}", "from=2025-01-10")
    }

    def read():
        return {path: admin.words_of(admin.page(path)).partition("Changes: last by")[0] for path in paths}

    before = read()
    for month in (MONTH, "2025-02"):
        assert f"Archived {month}" in admin.done("/archives", "archive", period=month)
    differing = {path: words for path, words in read().items() if words != before[path]}
    assert [path for path, words in differing.items() if "are archived" not in words] == []
    refused = [path for path in differing if admin.page(path).status_code != 200]
    assert all(path.startswith(("/requests", "/invoice-lines")) for path in refused), refused
    files = [row["File"] for row in admin.table(f"/exports/{MONTH}", "files")]
    assert files == ["Accounting journal", "Xero", "QuickBooks"]
    assert api.delete("/keys/key_app?preview=true").is_success
    assert api.post("/budgets", json={"key_id": "key_app", "tag": "team:ads", "limit": "1", "period": "day"}).is_success
    assert "has all its entries again" in admin.done("/archives", "restore", period=MONTH)
