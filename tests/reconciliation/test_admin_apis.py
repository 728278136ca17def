import pytest

from tests.support.databases import sqlite_only
from tests.support.fake_admin_apis import CLAUDE, GPT, KEY, FakeAdminApis
from tests.support.sockets import serving

pytestmark = sqlite_only


@pytest.fixture
def fake():
    return FakeAdminApis()


@pytest.fixture
def ask(fake, office, cli, monkeypatch):
    """The ledger has the first day's traffic of each provider, at the right prices."""
    for upstream, model in (("openai", GPT), ("anthropic", CLAUDE)):
        monkeypatch.setenv(f"{upstream.upper()}_ADMIN_KEY", KEY)
        office.price(model, input="2", output="10", cache_read="0.2")
        office.use("2025-11-01", 100_000, 10_000, cache_read_tokens=50_000, times=10, model=model, upstream=upstream)
    with serving(fake) as url:

        def run(api, *more, code=0):
            arguments = "reconcile", "--api", api, "--period", "2025-11", "--base-url", url, *more
            return cli(*arguments, code=code) if code else cli.json(*arguments)

        yield run


@pytest.mark.parametrize("api", ["openai", "anthropic", "anthropic-legacy"])
def test_every_page_is_read_once_though_calls_are_refused_on_the_way(fake, ask, api):
    fake.faults = lambda number: {0: 429, 2: 500}.get(number % 4)
    result = ask(api)
    assert (result["provider_cost"], result["ledger_cost"]) == ("93.000000000", "3.100000000")
    assert (result["parts"]["bypass"], result["notes"]) == ("89.900000000", [])


def test_an_api_that_fails_midway_gives_no_result_and_books_nothing(fake, ask, office):
    fake.faults = lambda number: 503 if number > 12 else None
    failure = ask("openai", "--book", code=1)
    assert "/v1/organization/costs answered 503 on the last of 6 tries" in failure.err
    assert (failure.out, len(office.entries())) == ("", 20)


def test_pages_that_go_round_in_a_circle_are_refused(fake, ask):
    fake.endless = True
    assert "never reaches the last" in ask("anthropic", code=1).err


def test_days_that_the_provider_has_not_finished_are_left_out(fake, ask, clock):
    clock("2025-11-21T09:00Z")
    assert ask("openai")["last_day"] == "2025-11-20"
    fake.refreshed_at = "2025-11-20T18:00:00Z"
    result = ask("anthropic")
    assert (result["last_day"], result["provider_cost"]) == ("2025-11-19", "58.900000000")
    assert "last refreshed at" in result["notes"][0]


def test_a_project_or_a_workspace_narrows_the_statement(fake, ask):
    ask("openai", "--project", "proj_a")
    assert {query["project_ids[]"] for query in fake.queries} == {"proj_a"}
    assert ask("anthropic-legacy", "--project", "default")["provider_cost"] == "93.000000000"
    assert ask("anthropic-legacy", "--project", "wrkspc_a")["provider_cost"] == "0.000000000"


def test_a_wrong_key_is_named_by_its_variable_and_never_shown(ask, monkeypatch):
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "sk-wrong-secret")
    failure = ask("openai", code=1)
    assert "not an admin key" in failure.err
    assert "wrong-secret" not in failure.err
    monkeypatch.delenv("OPENAI_ADMIN_KEY")
    assert "Set OPENAI_ADMIN_KEY" in ask("openai", code=1).err


def test_the_default_workspace_is_kept_whether_or_not_the_report_gives_it_an_id(fake, ask):
    for fake.default_workspace in (None, "wrkspc_default"):
        result = ask("anthropic", "--project", "default")
        assert (result["provider_cost"], result["notes"]) == ("93.000000000", [])
    assert ask("anthropic", "--project", "wrkspc_typo")["notes"][0] == (
        "No row is of wrkspc_typo. The rows that are left out are of wrkspc_default."
    )


def test_openais_default_project_is_asked_for_by_its_id(fake, ask):
    assert ask("openai", "--project", "default")["provider_cost"] == "93.000000000"
    assert {query["project_ids[]"] for query in fake.queries if "start_time" in query} == {"proj_d"}
