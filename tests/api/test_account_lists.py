"""Finding customers, keys, tokens, budgets and credits, and making keys and tokens only once."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.databases import sqlite_only


def names(api, path, field="name", **query):
    found, cursor = [], {}
    while True:
        page = api.get(path, params={"limit": 1, **query, **cursor}).raise_for_status().json()
        found += [each[field] for each in page["data"]]
        if page["next_cursor"] is None:
            return found
        cursor = {"cursor": page["next_cursor"]}


def test_each_list_is_searched_in_any_case_and_paged(api, cli):
    for id, name in ("a", "Müller Söhne"), ("b", "100% Other"), ("c", "Söhne & MÜLLER"):
        api.made("/customers", id=id, name=name)
        api.made("/keys", name=name, tags={"site": id})
        api.made("/tokens", name=name)
        api.made("/budgets", name=name, customer_id=id, limit="1", period="day")
        api.made("/customers/a/credits", kind="grant", amount="1", reason=name)
    for path in ("/customers", "/keys", "/tokens", "/budgets", "/customers/a/credits"):
        field = "reason" if "credits" in path else "name"
        assert names(api, path, field, search="müller SÖHNE") == ["Müller Söhne", "Söhne & MÜLLER"]
        assert names(api, path, field, search="%") == ["100% Other"]
    assert [key["name"] for key in cli.json("keys", "list", "--search", "site=b")] == ["100% Other"]
    assert names(api.reader("a"), "/customers", search="müller") == ["Müller Söhne"]


@sqlite_only
def test_a_command_names_an_unknown_id_and_does_not_list_nothing(cli):
    for command in ("keys list --customer", "budgets list --customer", "credits list", "credits roll-forward"):
        assert 'There is no customer "typo"' in cli(*command.split(), "typo", code=1).err
    assert "There is no key with that id" in cli("budgets", "list", "--key", "typo", code=1).err


@pytest.mark.parametrize(("path", "id"), [("/keys", "key_0-deploy"), ("/tokens", "tok_0-deploy")])
def test_an_id_makes_a_key_or_a_token_once_and_only_one_answer_has_the_secret(api, path, id):
    api.made(path, name="older")
    body = {"id": "0-deploy", "name": "deploy"}
    with ThreadPoolExecutor(4) as threads:
        answers = sorted(threads.map(lambda _: api.post(path, json=body), range(4)), key=lambda each: each.status_code)
    assert [(each.status_code, each.json()["id"]) for each in answers] == [(200, id)] * 3 + [(201, id)]
    *repeats, secret = (each.json()["secret"] for each in answers)
    assert repeats == [None] * 3 and api.using(secret).get("/usage").status_code == 200
    assert names(api, path)[-2:] == ["older", "deploy"]
    assert api.post(path, json=body | {"id": id}).status_code == 200
    assert "other settings" in api.post(path, json=body | {"name": "another"}).text
    api.delete(f"{path}/{id}")
    assert "is revoked" in api.post(path, json=body).text


@sqlite_only
def test_a_repeat_with_another_adopted_secret_is_a_conflict(api):
    secrets = ("the-first-secret", "the-first-secret", "another-secret", None)
    answers = [api.post("/keys", json={"id": "k", "name": "k", "secret": secret}) for secret in secrets]
    assert [each.status_code for each in answers] == [201, 200, 409, 409]


@sqlite_only
def test_tags_and_models_that_a_command_prints_can_be_typed_again(api, cli):
    settings = {"tags": {"site": "Graz, env=prod", "a=b": ' "x" '}, "models": ["a,b", "gpt-[4,5]*"]}
    shown = cli("keys", "show", api.made("/keys", name="k", **settings)["id"]).out
    printed = dict(line.partition(" ")[::2] for line in shown.splitlines())
    copy = cli.json("keys", "create", "--name", "c", "--tag", printed["tags"], "--model", printed["models"])
    assert {name: copy[name] for name in settings} == settings
