from tests.support.limits import Spender


def test_credit_is_safe_to_repeat_and_shows_in_the_balance(api, ledger):
    acme, path = Spender(ledger, prepaid=True), "/customers/acme/credits"
    body = {"id": "pay-1", "kind": "purchase", "amount": "10", "reason": "Card"}
    answers = [api.post(path, json=each) for each in (body, body, body | {"amount": "11"}, body | {"kind": "billed"})]
    assert [answer.status_code for answer in answers] == [201, 200, 409, 400]
    api.made(path, kind="refund", amount="2")
    acme.spend("1")
    acme.decide(acme.claim())
    reader = api.reader("acme")
    balance = reader.get("/customers/acme/balance").json()
    assert [balance[name] for name in ("credited", "spent", "held", "available")] == [
        "8.000000000", "1.000000000", "0.003000000", "6.997000000"
    ]  # fmt: skip
    first = reader.get(path, params={"limit": 1}).json()
    assert answers[0].json() == answers[1].json()
    assert first["data"] == [answers[0].json() | {"remaining": "7.000000000"}]
    assert reader.get(path, params={"cursor": first["next_cursor"]}).json()["data"][0]["kind"] == "refund"
    assert reader.get("/customers/acme/roll-forward").json()["data"][-1]["closing"] == "7.000000000"
    assert reader.post(path, json=body).status_code == reader.get("/customers/default/balance").status_code == 403
    assert api.get("/customers/nobody/balance").status_code == 404


def test_an_amount_sent_as_a_number_is_refused_with_the_way_out(api):
    answer = api.post("/customers/default/credits", json={"kind": "grant", "amount": 12.5})
    assert answer.status_code == 400 and "Put it in quotes" in answer.text
