import json
from random import Random

import pytest

from fuzz import batches
from fuzz.mutation import mutated
from metering.meter import EventTooLarge, route_for
from metering.meter.deferred import manifest
from metering.meter.deferred.kinds import KINDS
from metering.meter.deferred.manifest import ManifestReader
from metering.meter.deferred.results import meter_of, reading_of
from metering.meter.deferred.splitting import Lines, NamedArrays
from tests.meter.replay import COUNTER, in_pieces
from tests.support.deferred_callers import OPENAI
from tests.support.wire import encode


def manifest_of(content):
    reader = ManifestReader(COUNTER)
    for line in content.splitlines():
        reader.add(line)
    return reader.manifest()


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_a_line_that_is_too_long_costs_no_other(size):
    lines = Lines(5)
    found = [line for piece in in_pieces(b"a\r\n\n \n123456789\nbb\nc", size) for line in lines.feed(piece)]
    assert found + lines.end() == [b"a\r", None, b"bb", b"c"]


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_named_arrays_are_emptied_however_the_document_is_cut(size):
    inner = {"text": '"items": [{}]}]', "items": [{"nested": 1}]}
    document = {"note": '"items": [{}]', "a": {"items": [inner, {}]}, "state": 1, "items": [{"last": True}]}
    arrays = NamedArrays(b"items", 1000, 1000)
    pieces = in_pieces(json.dumps(document, indent=2).encode(), size)
    found = [(number, json.loads(item)) for piece in pieces for number, item in arrays.feed(piece)]
    assert found == [(1, inner), (1, {}), (2, {"last": True})]
    assert json.loads(arrays.rest) == document | {"a": {"items": []}, "items": []}


def test_what_is_outside_the_arrays_has_a_limit():
    with pytest.raises(EventTooLarge):
        NamedArrays(b"items", 1000, 20).feed(b'{"items": [], "padding": "....."}')


def test_half_of_a_surrogate_pair_does_not_cost_a_results_usage():
    message = b'{"content": [{"type": "text", "text": "\\ud83d"}], "usage": {"input_tokens": 7, "output_tokens": 2}}'
    result = KINDS["anthropic-batch"].result(b'{"custom_id": "\\ud83d", "x": NaN, "result": {"message": %b}}' % message)
    usage = reading_of(meter_of(route_for("/v1/messages"), "m", result.answer, COUNTER)).usage
    assert (usage.input_tokens, usage.output_tokens) == (7, 2)


@pytest.mark.parametrize("line", [b"[]", b"{}", b'{"response": 5}', b'{"result": {"type": "new"}}', b"[" * 100_000])
@pytest.mark.parametrize("kind", ["openai-batch", "anthropic-batch"])
def test_a_line_that_tells_no_outcome_is_malformed_and_not_free(kind, line):
    assert KINDS[kind].result(line) is None


def test_a_files_id_cannot_lead_to_another_path():
    described = encode({"status": "completed", "output_file_id": "../../keys", "error_file_id": "file-a"})
    state = KINDS["openai-batch"].state(described, "/openai/batches/b")
    assert (state.results, state.errors) == (None, "/openai/files/file-a/content")


def test_requests_of_much_the_same_size_share_a_group_that_covers_the_largest():
    content = b"".join(OPENAI.content(["m"], max_tokens=tokens) for tokens in (1000, 1010, 2000))
    groups = manifest_of(content + OPENAI.content(["n"], max_tokens=1000)).groups
    sizes = [(group.model, group.count, group.max_output_tokens) for group in groups]
    assert sizes == [("m", 2, 1010), ("m", 1, 2000), ("n", 1, 1000)]


def test_a_batch_with_too_many_different_requests_is_refused_at_that_request(monkeypatch):
    monkeypatch.setattr(manifest, "MAX_GROUPS", 2)
    message, code = manifest_of(OPENAI.content(["a", "a", "b", "c", "d"])).problem
    assert (code, message.startswith("Request 4 ")) == ("batch_too_large", True)


def test_the_fuzzers_checks_hold_on_a_fixed_sample():
    random = Random(1)
    for data in batches.SEEDS:
        for _ in range(10):
            batches.batches(data)
            data = mutated(data, random) or data
