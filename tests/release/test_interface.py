"""Whatever a user of the release could name is still there, and needs no more from them than it did."""

import re
from pathlib import Path

import pytest

from tests.release import interface, questions
from tests.release.installation import PINNED, Installation, bearer
from tests.support.wire import WIRES

SECRETS = questions.pinned("secrets.json")
EVERY_SETTING = Path(__file__).with_name("every_setting.toml").read_text()

METERED = {
    "/v1/chat/completions": "openai-chat",
    "/v1/completions": "openai-completions",
    "/v1/responses": "openai-responses",
    "/v1/embeddings": "openai-embeddings",
    "/v1/messages": "anthropic-messages",
    "/v1beta/models/m:generateContent": "gemini",
    "/v1beta/models/m:streamGenerateContent?alt=sse": "gemini",
    "/v1/models/m:generateContent": "gemini",
    "/v1/models/m:streamGenerateContent?alt=sse": "gemini",
}
FREE = {
    "/v1/messages/count_tokens": "anthropic-messages",
    "/v1/responses/input_tokens": "openai-responses",
    "/v1beta/models/m:countTokens": "gemini",
}
PAGES = """
    usage requests requests/1 budgets budgets/lifetime invoices invoices/INV-000001 invoices/INV-000001/pdf keys
    customers customers/acme customers/acme/drafts/2025-10 customers/acme/drafts/2025-10/pdf tokens prices periods
    periods/2025-09 periods/2025-09/reconcile exports/2025-09 exports/2025-09/focus.csv
"""


def released(kind):
    return (PINNED / "interface" / f"{kind}.txt").read_text().splitlines()


@pytest.fixture
def site(upstream, tmp_path):
    with Installation(tmp_path, upstream).restore().serving(SECRETS["admin"]) as site:
        yield site


def test_the_api_keeps_its_routes_parameters_and_fields_and_the_metrics_their_names(site):
    assert interface.breaks(released("routes"), interface.routes(site)) == []
    assert interface.breaks(released("metrics"), interface.metrics(site)) == []
    assert site.http.get("/readyz").json().keys() >= {"ready", "reason", "database", "backlog_bytes", "backlog_age_s"}


def test_the_proxy_keeps_its_routes_and_the_dashboard_its_pages(site, upstream):
    key = bearer(SECRETS["search"])
    assert site.http.get("/v1/models", headers=key).status_code == 200
    for path, protocol in METERED.items():
        answer = site.http.post(path, content=WIRES[protocol].request(), headers=key)
        assert (answer.status_code, "X-Metering-Request-Id" in answer.headers) == (200, True), path
    upstream.answers(b"{}")
    for path, protocol in FREE.items():
        assert site.http.post(path, content=WIRES[protocol].request(), headers=key).status_code == 200, path

    form = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', site.http.get("/dashboard/sign-in").text))
    site.http.post("/dashboard/sign-in", data=form | {"secret": SECRETS["admin"]})
    key_id = site.api("GET", "/keys")["data"][0]["id"]
    for path in ["/", "/dashboard", f"/dashboard/keys/{key_id}", *(f"/dashboard/{page}" for page in PAGES.split())]:
        page = site.http.get(path, follow_redirects=True)
        assert (page.status_code, page.url.path.endswith("sign-in")) == (200, False), path


def test_the_command_line_keeps_its_commands_and_flags():
    assert interface.breaks(released("commands"), interface.commands()) == []


def test_exported_python_names_keep_their_parameters():
    assert interface.breaks(released("python"), interface.python_names(released("modules"))) == []


@pytest.mark.parametrize(
    "settings",
    [EVERY_SETTING, "", 'log_format = "json"\n[seller]\nname = "Example"\n[invoices]\n[limits]', 'log_format = "off"'],
    ids=["all", "none", "only the required", "no log"],
)
def test_settings_are_still_accepted(upstream, tmp_path, settings):
    """An unknown setting is refused, so one that is accepted still exists."""
    site = Installation(tmp_path, upstream)
    (tmp_path / "metering.toml").write_text(settings)
    assert "default" in site.run("customers", "list")


def test_environment_variables_are_still_read(upstream, tmp_path):
    env = {"METERING_DATA_DIR": str(tmp_path / "moved"), "METERING_DATABASE_URL": f"sqlite:///{tmp_path}/named.db"}
    env |= {"METERING_ADMIN_TOKEN": "from-the-environment", "METERING_UPSTREAM_KEY": "the-providers-key"}
    with Installation(tmp_path, upstream, env=env).serving("from-the-environment", "--upstream", upstream.url) as site:
        key = bearer(site.api("POST", "/keys", name="new")["secret"])
        site.http.post("/v1/chat/completions", content=WIRES["openai-chat"].request(), headers=key)
    assert upstream.calls[0].headers["authorization"] == "Bearer the-providers-key"
    assert (tmp_path / "moved" / "journal").is_dir() and (tmp_path / "named.db").is_file()


@pytest.mark.parametrize(
    ("present", "found"),
    [
        (["f: a@1 b@2 c@3 d", "g: e!"], []),
        (["g: a@1! b@2 c"], ["f is gone"]),
        (["f: a@1! b@2"], ["f: c is gone"]),
        (["f: a@1! b@2 c!"], ["f: c has become required"]),
        (["f: a@1! b@2 c d!"], ["f: d is new and required"]),
        (["f: a@1! d@2 b@3 c"], ["f: b has moved from position 2"]),
    ],
)
def test_only_optional_things_may_be_added(present, found):
    assert interface.breaks(["f: a@1! b@2 c"], present) == found
