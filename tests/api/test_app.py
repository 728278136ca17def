import socket
import threading
import time

import httpx
import pytest

from metering.core.config import Config
from metering.db import DatabaseUnavailable
from metering.wiring.ledger import open_ledger
from tests.support.databases import sqlite_only
from tests.support.postgres import Cluster
from tests.support.sockets import SHORT_TIMEOUT_S, wait_for

BAD_BODIES = {
    b'{"name": "a", "nmae": "b"}': 'Unknown field "nmae". Did you mean name?',
    b'{"name": "a", "name": "b"}': '"name" is given twice',
    b'{"name": "a", "tags": {"t": "1", "t": "2"}}': '"t" is given twice',
    b'{"name": 5}': "name: Expected str, got int",
    b"": "name is required",
    b"\x0c": "not valid JSON",
    b"[]": "Expected object",
    b'{"name": ': "not valid JSON",
    b'{"name": "\xff"}': "not valid JSON",
    b'{"name": "a\\u0000"}': "name holds a NUL",
    b'{"name": "a", "models": ["\\ud800"]}': "models[0] holds a NUL or is not valid Unicode",
    b'{"name": "a", "tags": {"\\udfff": "b"}}': "A name in tags holds",
    b'{"name": "a", "max_concurrent": 2147483648}': "max_concurrent: Expected a whole number <=",
    b'{"name": "a", "max_output_tokens": 0}': "max_output_tokens: Expected a whole number >= 1",
    b'{"name": "a", "max_concurrent": 1e999}': "max_concurrent is out of range",
    b'{"name": "a", "max_concurrent": NaN}': "max_concurrent is out of range",
    b'{"name": "a", "max_concurrent": ' + b"9" * 400 + b"}": "max_concurrent is out of range",
    b'{"name": "a", "max_concurrent": ' + b"9" * 5000 + b"}": "too large",
    b'{"name": "a", "tags": ' + b"[" * 20 + b"]" * 20 + b"}": "nested more than 16",
    b"[" * 100_000: "nested more than 16",
}
BAD_ADDRESSES = {
    "/keys?limt=5": 'Unknown parameter "limt". Did you mean limit?',
    "/customers/default?limit=5": 'Unknown parameter "limit". This takes none.',
    "/keys?limit=1&limit=2": '"limit" is given twice',
    "/keys?limit=1001": "limit: Expected a whole number <= 1000",
    "/keys?limit=0": "limit: Expected a whole number >= 1",
    "/keys?limit=": "limit: Expected a whole number",
    "/entries?after=null": "after cannot be null",
    "/entries?after=9007199254740993": "after is out of range",
    "/keys?cursor=%00": "cursor holds a NUL",
    "/keys?customer_id=%ED%A0%80": "not UTF-8",
    "/keys?" + "a&" * 1001: "more than 1,000 parameters",
    "/customers/a%00b": "id holds a NUL",
}


def test_bad_input_is_a_400_that_names_its_cause_and_changes_nothing(api):
    answers = [(api.post("/keys", content=body), cause) for body, cause in BAD_BODIES.items()]
    answers += [(api.get(address), cause) for address, cause in BAD_ADDRESSES.items()]
    for response, cause in answers:
        assert response.status_code == 400, cause
        assert cause in response.json()["error"]["message"]
    assert api.get("/keys").json()["data"] == []


@sqlite_only
def test_every_refusal_has_the_same_shape(api):
    answers = [api.using(None).get("/keys"), api.reader().get("/tokens"), api.get("/nothing/here"), api.put("/keys")]
    assert [(response.status_code, response.json()["error"]["code"]) for response in answers] == [
        (401, "invalid_api_key"),
        (403, "forbidden"),
        (404, "not_found"),
        (405, "method_not_allowed"),
    ]
    assert all(list(response.json()["error"]) == ["message", "type", "code"] for response in answers)
    assert (answers[0].headers["www-authenticate"], answers[3].headers["allow"]) == ("Bearer", "POST, GET")


@sqlite_only
def test_a_body_is_limited_in_size_and_time_and_is_not_read_for_a_stranger(new_ledger, api_for):
    api = api_for(new_ledger(limits={"api_body_bytes": 100, "send_request_s": SHORT_TIMEOUT_S}))
    fits = b'\xef\xbb\xbf{"name": "a"}'.ljust(100)
    assert api.post("/keys", content=fits).status_code == 201
    assert api.post("/keys", content=fits + b" ").status_code == 413
    assert api.post("/keys", content=iter([fits, b" "])).status_code == 413

    def status_with_the_body_unsent(secret, length):
        with socket.create_connection(("127.0.0.1", httpx.URL(api.url).port), timeout=30) as client:
            head = f"POST /api/v1/keys HTTP/1.1\r\nAuthorization: Bearer {secret}\r\nContent-Length: {length}\r\n\r\n"
            client.sendall(head.encode())
            return int(client.recv(1000).split()[1])

    assert status_with_the_body_unsent("unknown", 10**9) == 401
    assert status_with_the_body_unsent(api.secret, 10**9) == 413
    assert status_with_the_body_unsent(api.secret, 50) == 408


@sqlite_only
def test_a_body_of_too_many_values_is_refused_and_punctuation_in_text_is_no_value(api):
    for value in (b"{}", b"[]", b"0", b'"\\\\"'):
        refused = api.post("/events", content=b"[" + (value + b",") * 100_001 + b"0]")
        assert (refused.status_code, "more than 100,000 JSON values" in refused.text) == (400, True)
    # Seven characters, once escaped, so that the slices end at every place in them.
    text = '",,,\\' * 100_000
    assert "name has 500,000 characters" in api.post("/keys", json={"name": text}).text
    files = [{"name": "costs.json", "text": '{"data": [' + "{}," * 150_000 + "{}]}"}]
    assert api.post("/reconciliations", json={"files": files}).status_code == 413


@pytest.fixture
def own_cluster(postgres):
    cluster = Cluster()
    yield cluster
    cluster.remove()


def test_a_database_that_is_down_or_hung_gives_503_and_never_401(own_cluster, api_for, tmp_path):
    ledger = open_ledger(Config(data_dir=str(tmp_path), database_url=own_cluster.create_database()))
    api = api_for(ledger)
    stranger = api.using("unknown")

    def statuses():
        return [client.get("/keys").status_code for client in (api, stranger, stranger)]

    def refresh():
        try:
            ledger.db.refresh()
        except DatabaseUnavailable:
            return False
        return True

    own_cluster.stop()
    assert statuses() == [503, 503, 503]
    own_cluster.start()
    wait_for(lambda: refresh() and statuses() == [200, 401, 401])

    own_cluster.freeze()
    hung_refresh = threading.Thread(target=refresh)
    hung_refresh.start()
    start = time.monotonic()
    assert statuses() == [503, 503, 503]
    assert time.monotonic() - start < 15
    own_cluster.thaw()
    hung_refresh.join()
    wait_for(lambda: refresh() and statuses() == [200, 401, 401])
    ledger.db.close()
