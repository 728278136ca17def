URL = "http://127.0.0.1/never-called"


def test_an_admin_alone_keeps_webhooks_and_sees_a_secret_once(api):
    made = api.made("/webhooks", url=URL, events=["balance.low"])
    path, secret = f"/webhooks/{made['id']}", made.pop("secret")
    assert secret.startswith("whsec_")
    assert api.get("/webhooks").json()["data"] == [api.get(path).json()] == [made]
    assert api.made(f"{path}/rotate")["secret"] != secret
    assert {api.reader().get(each).status_code for each in ("/webhooks", path, f"{path}/deliveries")} == {403}

    delivery = api.made(f"{path}/test")
    assert api.get(f"{path}/deliveries", params={"state": "pending"}).json()["data"] == [delivery]
    api.patch(path, json={"enabled": False})
    assert api.get(f"{path}/deliveries").json()["data"][0]["state"] == "failed"
    assert api.post(f"{path}/deliveries/{delivery['id']}/retry").status_code == 409
    api.patch(path, json={"enabled": True})
    assert api.made(f"{path}/deliveries/{delivery['id']}/retry")["state"] == "pending"
    assert [api.delete(path).status_code for _ in range(2)] == [200, 404]


def test_a_webhook_that_could_never_work_is_refused(api):
    for body in {"url": "ftp://127.0.0.1/"}, {"url": "http://"}, {"url": f"{URL} x"}, {"url": URL, "events": ["low"]}:
        assert api.post("/webhooks", json=body).status_code == 400
