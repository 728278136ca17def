"""Refused requests, from the proxy to the report, the metric and the log."""

import re
from collections import Counter

import pytest

from metering.ledger.refusals import Refused
from metering.server.refusal_log import RefusalLog
from tests.support.sockets import wait_for

CLOSE = {"connection": "close"}
MARKER = "confidential-marker"


def summed(rows):
    totals = Counter()
    for row in rows:
        totals[row["key_id"], row["status"], row["code"]] += row["count"]
    return totals


def test_every_refusal_is_in_the_report_the_metric_and_the_log(launch, database, cli_for):
    server = launch(workers=2 if database == "postgresql" else 1)
    broke, limited, revoked = (server.api.made("/keys", name=name, models=["m"]) for name in ("a", "b", "c"))
    server.api.made("/budgets", key_id=broke["id"], limit="0", period="total")
    server.api.delete(f"/keys/{revoked['id']}")
    expected = Counter()

    def refuse(key, times, **options):
        for _ in range(times):
            response = server.call(key=key.get("secret"), headers=CLOSE, **options)
            if not response.is_success:  # Another worker may not have heard of the change yet.
                expected[key.get("id"), response.status_code, response.json()["error"]["code"]] += 1

    refuse({"secret": MARKER}, 10)
    refuse(limited, 10, model=MARKER)
    wait_for(lambda: refuse(broke, 10) or refuse(revoked, 10) or len(expected) == 4)
    assert {status for _, status, _ in expected} == {401, 402, 403}
    wait_for(lambda: summed(server.api.get("/refusals").json()["data"]) == expected)

    def metric():
        text = server.api.get(f"{server.url}/metrics", headers=CLOSE).text
        return {code: int(n) for code, n in re.findall(r'metering_refusals_total{code="(\w+)"} (\d+)', text)}

    wait_for(lambda: metric() == Counter(code for _, _, code in expected.elements()))
    wait_for(lambda: f"key={broke['id']} status=402 code=budget_exhausted" in server.log)

    refuse(limited, 5, model=MARKER)
    assert server.stop() == 0
    assert summed(cli_for(server.ledger).json("refusals")) == expected
    logged = Counter()
    for key_id, status, code, count in re.findall(r"key=(\w+) status=(\d+) code=(\w+) count=(\d+)", server.log):
        logged[None if key_id == "unknown" else key_id, int(status), code] += int(count)
    assert logged == expected
    assert not any(secret in server.log for secret in (MARKER, broke["secret"], "Traceback"))


@pytest.fixture
def lines(caplog):
    """Gives the lines that were logged since it was last called."""
    caplog.set_level("INFO")

    def take():
        messages = caplog.messages
        caplog.clear()
        return messages

    return take


def test_a_flood_is_logged_at_once_and_then_once_a_minute(lines):
    log = RefusalLog()
    for second in range(61):
        for _ in range(100):
            log.count(Refused("", 401, "invalid_api_key", None))
        log.write_due(second)
    assert lines() == [f"Refused: key=unknown status=401 code=invalid_api_key count={n}" for n in (100, 6000)]


def test_many_keys_take_turns_in_the_log(lines):
    log = RefusalLog()
    for number in range(35):
        log.count(Refused(f"key_{number}", 402, "budget_exhausted", "acme"))
    for second in range(2):
        log.write_due(second)
        assert [line.split()[1] for line in lines()] == [f"key=key_{10 * second + n}" for n in range(10)]
    log.write_rest()
    assert lines()[10:] == ["Refused: others, count=5"]
