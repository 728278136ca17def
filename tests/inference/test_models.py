"""Lists of models, and the answer to a path that the proxy does not meter."""

import pytest

from tests.support.wire import encode

UPSTREAMS = [
    {"name": "openai", "base_url": "/o/v1", "provider": "openai", "models": ["gpt-*", "org/*"]},
    {"name": "anthropic", "base_url": "/a/v1", "provider": "anthropic", "models": ["claude-*"]},
    {"name": "google", "base_url": "/g/v1beta", "provider": "google", "models": ["gemini-*"]},
    {"name": "cohere", "base_url": "/c/v1", "provider": "cohere", "models": ["rerank-*"]},
    {"name": "local", "base_url": "/l/v1", "models": ["llama*"]},
]
CLAUDE = {"id": "claude-a", "type": "model", "display_name": "Claude A", "created_at": "2026-01-01T00:00:00Z"}
GEMINI = {"name": "models/gemini-a", "inputTokenLimit": 99}
RERANK = {"name": "rerank-a", "endpoints": ["rerank"]}
LLAMAS = {"models": [{"name": name, "model": name, "size": 7} for name in ("llama-a:latest", "llama-b:8b")]}
ANSWERS = {
    "/o/v1/models": {"data": [{"id": "gpt-a"}, {"id": "gpt-b"}, {"id": "org/gpt-a"}]},
    "/a/v1/models": {"data": [CLAUDE, CLAUDE | {"id": "claude-b"}]},
    "/a/v1/models/claude-alias-a": CLAUDE,
    "/g/v1beta/models": {"models": [GEMINI]},
    "/g/v1beta/models/gemini-a": GEMINI,
    "/c/v1/models": {"models": [RERANK]},
    "/l/api/tags": LLAMAS,
    "/l/api/ps": LLAMAS,
    "/l/api/version": {"version": "0.24.0"},
}
ALLOWED = {"gpt-a", "org/gpt-a", "claude-a", "gemini-a", "rerank-a"}


@pytest.fixture
def proxy(caller, upstream):
    upstream.script = lambda call: call.answer(encode(ANSWERS.get(call.path, {})), 200 if call.path in ANSWERS else 404)
    return caller(models=["*-a"])


def test_openais_client(proxy, upstream):
    import openai

    models = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key=proxy.key).models
    assert {model.id for model in models.list()} == ALLOWED
    assert [models.retrieve(name).owned_by for name in ("org/gpt-a", "gemini-a")] == ["openai", "google"]
    assert not any("org" in call.path for call in upstream.calls)
    with pytest.raises(openai.PermissionDeniedError):
        models.retrieve("gpt-b")
    for missing in (lambda: models.retrieve("gpt-z-a"), lambda: models.delete("gpt-a")):
        with pytest.raises(openai.NotFoundError):
            missing()
    assert proxy.entries(0) == []


def test_anthropics_client(proxy):
    import anthropic

    models = anthropic.Anthropic(base_url=proxy.url, api_key=proxy.key).models
    listed = {model.id: model for model in models.list()}
    assert listed.keys() == ALLOWED and {model.type for model in listed.values()} == {"model"}
    assert listed["claude-a"].display_name == models.retrieve("claude-alias-a").display_name == "Claude A"
    with pytest.raises(anthropic.AuthenticationError) as refused:
        anthropic.Anthropic(base_url=proxy.url, api_key="wrong").models.list()
    assert refused.value.body["type"] == "error"


@pytest.mark.parametrize("version", ["v1beta", "v1"])
def test_googles_client(proxy, version):
    from google import genai

    client = genai.Client(api_key=proxy.key, http_options={"base_url": proxy.url, "api_version": version})
    assert {model.name for model in client.models.list()} == {f"models/{name}" for name in ALLOWED}
    assert client.models.get(model="gemini-a").input_token_limit == 99
    with pytest.raises(genai.errors.ClientError) as refused:
        client.models.get(model="gemini-b")
    assert refused.value.status == "PERMISSION_DENIED"


def test_coheres_client(proxy):
    import cohere

    models = cohere.Client(api_key=proxy.key, base_url=proxy.url).models
    assert {model.name for model in models.list().models} == ALLOWED
    assert models.get("rerank-a").endpoints == ["rerank"]


def test_ollamas_client_sees_a_model_under_the_name_that_its_key_may_use(proxy, caller):
    import ollama

    client = ollama.Client(proxy.url, headers=proxy.headers)
    for listing in (client.list(), client.ps()):
        assert [(model.model, model.size) for model in listing.models] == [("llama-a", 7)]
    assert [model["name"] for model in caller().get("/api/tags").json()["models"]] == ["llama-a:latest", "llama-b:8b"]
    assert proxy.get("/api/version").json() == {"version": "0.24.0"}


@pytest.mark.parametrize("name", ["gpt-%2E%2E/files/x-a", "gpt-%3Fx-a", "gpt-%23x-a", "gpt-%252Fx-a", "gpt-%5Cx-a"])
def test_a_models_name_reaches_no_other_path(proxy, upstream, name):
    assert proxy.get(f"/v1/models/{name}").status_code == 404 and not upstream.calls


@pytest.mark.parametrize(
    ("path", "headers", "field", "value"),
    [
        ("/v1/fine_tuning/jobs", {}, "code", "not_found"),
        ("/v1/complete", {"anthropic-version": "2023-06-01"}, "type", "not_found_error"),
        ("/v1beta/tunedModels", {}, "status", "NOT_FOUND"),
        ("/v1/tunedModels", {"x-goog-api-key": "k"}, "status", "NOT_FOUND"),
    ],
)
def test_another_path_is_a_404_in_the_callers_shape(proxy, upstream, path, headers, field, value):
    answer = proxy.post(path, headers)
    error = answer.json()["error"]
    assert (answer.status_code, error[field]) == (404, value)
    assert "does not meter" in error["message"] and "import" in error["message"] and not upstream.calls


def test_a_host_of_no_known_provider_may_have_only_openais_list(caller, upstream):
    listing = encode({"data": [{"id": "llama-a", "owned_by": "library"}]})
    upstream.script = lambda call: call.answer(listing, 404 if "pageSize" in call.target else 200)
    listed = caller(upstreams=["local"]).get("/v1beta/models").json()
    assert listed == {"models": [{"name": "models/llama-a", "displayName": "llama-a"}]}
