import pytest

from tests.proxy.calls import code_of
from tests.support.limits import at_once

CONTENTS = [{"role": "user", "parts": [{"text": " word" * 36_000}]}]


@pytest.fixture(scope="module", autouse=True)
def _storage_price(service):
    rates = {"input": "2", "output": "10", "cache_write": "2.5", "units": {"cache_token_hours": "0.000001"}}
    service.api.made("/prices", model="m-stored", effective_from="2020-01-01", **rates)


def make(user, model="m-stored", prefix="/v1beta", contents=(), **fields):
    return user.http.post(f"{prefix}/cachedContents", json={"model": f"models/{model}", "contents": contents, **fields})


def hours_of(entry):
    return entry.units.get("cache_token_hours")


def test_a_cache_pays_for_its_tokens_and_its_whole_lifetime_when_it_is_made(user):
    answer = make(user, ttl="7200s")
    (entry,) = user.entries(1)
    # 36,000 tokens at 2.5 a million, and two hours of them at 1 a million.
    assert (entry.cache_write_tokens, hours_of(entry), entry.amount) == (36_000, "72000", "0.162")
    assert (entry.protocol, entry.model, entry.flags) == ("gemini", "m-stored", [])
    assert answer.headers["x-metering-amount"] == "0.162000000"


def test_only_time_that_has_not_been_paid_for_is_charged(user):
    path = f"/v1beta/{make(user).json()['name']}"
    for ttl in ("5400s", "60s", "5400s", "7200s"):
        user.http.patch(path, json={"ttl": ttl}).raise_for_status()
    for method in ("GET", "DELETE"):
        user.http.request(method, path).raise_for_status()
    charges = [(hours_of(entry), entry.amount) for entry in user.entries(5)]
    assert charges == [("36000", "0.126"), ("18000", "0.018"), (None, "0"), (None, "0"), ("18000", "0.018")]


def test_extensions_at_the_same_time_pay_once(user):
    path = f"/v1beta/{make(user).json()['name']}"
    at_once(4, lambda _: user.http.patch(path, json={"ttl": "7200s"}).raise_for_status())
    assert sorted(entry.amount for entry in user.entries(5)) == ["0", "0", "0", "0.036", "0.126"]


def test_storage_with_no_rate_is_flagged_and_refused_under_a_hard_limit(new_user):
    make(user := new_user(), "m")
    assert [(entry.amount, entry.flags) for entry in user.entries(1)] == [("0.09", ["partly_priced"])]
    refused = make(new_user(budget="1"), "m", contents=CONTENTS)
    assert code_of(refused) == (403, "model_unpriced")
    assert "cache_token_hours" in refused.text


def test_a_lifetime_must_fit_the_budget(new_user):
    user = new_user(budget="0.2")
    assert code_of(make(user, contents=CONTENTS, ttl="36000s")) == (402, "budget_exhausted")
    assert code_of(make(user, expireTime="2100-01-01T00:00:00Z", contents=CONTENTS)) == (402, "budget_exhausted")
    assert code_of(make(user, ttl={"seconds": 36_000})) == (400, "invalid_field")
    path = f"/v1beta/{make(user, contents=CONTENTS).json()['name']}"
    assert code_of(user.http.patch(path, json={"ttl": "36000s"})) == (402, "budget_exhausted")
    assert user.http.patch(path, json={"ttl": "60s"}).status_code == 200


def test_a_cache_needs_an_allowed_model_and_is_only_its_customers(new_user):
    owner, other = new_user(), new_user(models=["m"])
    assert code_of(make(other)) == (403, "model_not_allowed")
    name = make(owner).json()["name"]
    assert other.http.patch(f"/v1beta/{name}", json={"ttl": "1s"}).status_code == 404
    assert other.http.post("/v1beta/models/m:generateContent", json={"cachedContent": name}).status_code == 404


@pytest.mark.parametrize("usage", [b"{}", b'{"totalTokenCount": -5}', b'{"totalTokenCount": 1e30}'])
def test_a_cache_of_unknown_size_is_flagged(user, provider, usage):
    provider.upstream.answers(b'{"name": "cachedContents/odd", "usageMetadata": %b}' % usage)
    make(user)
    assert [(entry.amount, entry.flags) for entry in user.entries(1)] == [("0", ["usage_unknown"])]


def test_a_cache_on_vertex_is_made_in_the_upstreams_own_project(new_user, provider):
    user, theirs = new_user(upstream="vertex"), "projects/theirs/locations/x"
    body = {"model": f"{theirs}/publishers/google/models/m-stored"}
    name = user.http.post(f"/v1beta1/{theirs}/cachedContents", json=body).json()["name"]
    user.http.patch(f"/v1beta1/{name}", json={"ttl": "7200s"}).raise_for_status()
    sent = next(call for call in provider.upstream.calls if call.method == "POST")
    assert sent.json["model"] == "projects/ours/locations/us-central1/publishers/google/models/m-stored"
    assert [entry.amount for entry in user.entries(2)] == ["0.126", "0.036"]
