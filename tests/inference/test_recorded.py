"""Real calls to Azure, Ollama and the rerankers."""

from decimal import Decimal

import pytest

from tests.meter import replay
from tests.support.exchanges import bytes_of, play, total_of
from tests.support.recordings import load_routes, needs_recordings

pytestmark = needs_recordings

MODERATIONS = [case for case in load_routes("media") if case.exchanges[0]["path"].endswith("/moderations")]
CASES = [*load_routes("azure"), *load_routes("ollama"), *load_routes("rerank"), *MODERATIONS]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)


@each_case
def test_a_case_is_charged_what_its_provider_reported(proxy, upstream, case):
    play(proxy, upstream, case, piece_bytes=97)
    entries = proxy.entries(len(case.exchanges))
    total = total_of(entries)
    if case.expect:
        assert total == case.expect | {"units": {name: Decimal(used) for name, used in case.expect["units"].items()}}
        assert {(entry.model or entry.requested_model, entry.usage_source) for entry in entries} == {
            (case.model, "provider")
        }
    else:
        assert any(total.values()) == ("no-usage" in case.tags)
    assert {flag for entry in entries for flag in entry.flags} - {"unpriced"} == (
        {"waived"} if "free" in case.tags else set()
    )


@each_case
def test_a_case_reads_the_same_byte_by_byte(case):
    for exchange in case.exchanges:
        call = replay.call_to(exchange["path"].replace("/api/v1/", "/v1/"), bytes_of(exchange, "request"))
        body, answer = bytes_of(exchange, "body"), (exchange["content_type"], exchange["status"])
        whole, cut = (replay.play(call, chunks, *answer) for chunks in ([body], replay.in_pieces(body, 1)))
        assert (cut.sent, cut.reading) == (body, whole.reading)
