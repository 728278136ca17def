"""Owners reach other replicas through the journal and PostgreSQL, whatever fails."""

import threading

from tests.proxy.objects.conftest import Customer
from tests.proxy.objects.test_transfers import FINALIZE, begin_upload
from tests.support.databases import sqlite_only
from tests.support.postgres import Cluster
from tests.support.service import Caller
from tests.support.sockets import wait_for
from tests.support.storage import Storage, event


@sqlite_only  # The servers use a cluster of their own, which may be stopped.
def test_two_replicas_agree_on_owners_through_an_outage_and_a_crash(launch, upstream, postgres, request):
    cluster = Cluster()
    request.addfinalizer(cluster.remove)
    upstream.script = storage = Storage(upstream)
    first = launch(settings={"database_url": cluster.create_database()})
    second = launch(like=first)
    alice, bob = Customer(first), Customer(first)

    def statuses(path, replica):
        return [one.call("GET", path, through=replica).status_code for one in (alice, bob)]

    response_id = alice.respond().json()["id"]
    assert statuses(f"/v1/responses/{response_id}", second) == [200, 404]
    file_id = alice.upload()
    assert [file["id"] for file in alice.call("GET", "/v1/files", through=second).json()["data"]] == [file_id]
    url = begin_upload(alice).headers["x-goog-upload-url"].replace(first.url, second.url)
    name = second.http.post(url, headers=FINALIZE, content=b"x").json()["file"]["name"]
    assert statuses(f"/v1beta/{name}", first) == [200, 404]

    cluster.freeze()
    assert bob.respond(previous_response_id="resp_unknown").is_success
    cluster.thaw()
    cluster.stop()
    assert bob.respond(previous_response_id="resp_unknown").is_success
    assert bob.respond(previous_response_id=response_id).status_code == 404
    upstream.sends([event("response.created", response=storage.add("resp_")), threading.Event()])
    body = b'{"model": "m", "input": "Hi", "stream": true}'
    caller = Caller(first.url, "/v1/responses", {"authorization": f"Bearer {alice.key}"}, body)
    caller.read_until(b"response.created")
    upstream.script, path = storage, f"/v1/responses/{list(storage.objects)[-1]}"
    assert (statuses(path, first), statuses(path, second)) == ([200, 404], [503, 503])

    first.kill()
    caller.leave()
    cluster.start()
    first.start()
    wait_for(lambda: statuses(path, second) == [200, 404])
