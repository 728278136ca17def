import gzip
import zlib
from random import Random

import pytest

from metering.proxy.compression import MAX_MEMBERS, decompress, zstd
from tests.proxy.calls import code_of
from tests.support.service import CHAT

LIMITS = {"body_bytes": 2**20}
BODY = CHAT.request(stream=False)
PACKERS = [
    ("gzip", gzip.compress),
    ("GZIP", lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:])),
    ("deflate", zlib.compress),
    ("deflate", lambda body: zlib.compress(body, wbits=-zlib.MAX_WBITS)),
    ("zstd", zstd.compress),
    ("zstd", lambda body: zstd.compress(body[:9]) + zstd.compress(body[9:])),
]
each_encoding = pytest.mark.parametrize(("encoding", "pack"), PACKERS)


def post(proxy, encoding, content):
    return proxy.http.post(CHAT.route, content=content, headers=proxy.headers | {"content-encoding": encoding})


@each_encoding
def test_the_upstream_gets_the_bytes_that_the_proxy_read(proxy, upstream, encoding, pack):
    assert post(proxy, encoding, pack(BODY)).is_success
    assert (upstream.calls[0].body, upstream.calls[0].headers.get("content-encoding")) == (BODY, None)


@each_encoding
def test_the_limit_applies_to_the_decoded_size(proxy, upstream, encoding, pack):
    assert code_of(post(proxy, encoding, pack(b" " * (2**20 + 1)))) == (413, "request_too_large")
    assert code_of(post(proxy, encoding, pack(b" " * 2**20))) == (400, "invalid_json")


@each_encoding
def test_a_damaged_body_is_refused(proxy, upstream, encoding, pack):
    for content in (pack(BODY)[:-3], pack(BODY) + b"more", b"\xff" * 20):
        assert code_of(post(proxy, encoding, content)) == (400, "invalid_encoding")
    assert not upstream.calls


def test_a_long_body_in_chunks_is_checked_and_edited_like_any_other(caller, upstream):
    prompt = " ".join(map(str, range(50_000)))
    packed = gzip.compress(CHAT.request(prompt=prompt, stream=True))
    assert len(packed) > 2**16
    assert code_of(post(caller(models=["other"]), "gzip", packed)) == (403, "model_not_allowed")
    assert post(caller(max_output_tokens=9), "gzip", iter([packed[:99], packed[99:]])).is_success
    sent = upstream.calls[0].json
    assert (sent["messages"][0]["content"], sent["max_tokens"], sent["stream_options"]) == (
        prompt,
        9,
        {"include_usage": True},
    )


def test_other_encodings_and_endless_members_are_refused(proxy):
    assert code_of(post(proxy, "br", b"\x1b\x03")) == (415, "unsupported_encoding")
    assert code_of(post(proxy, "gzip, gzip", gzip.compress(gzip.compress(BODY)))) == (415, "unsupported_encoding")
    assert code_of(post(proxy, "gzip", gzip.compress(b"") * MAX_MEMBERS + gzip.compress(BODY))) == (
        400,
        "invalid_encoding",
    )


def test_the_memory_that_a_refused_body_had_is_given_back(proxy):
    """A key's share is 256 MiB, and each of these reserves 1 MiB."""
    assert {post(proxy, "gzip", b"x").status_code for _ in range(260)} == {400}


@each_encoding
def test_long_runs_and_noise_decode_whole(encoding, pack):
    body = bytes(2**20) + Random(1).randbytes(50_000) + b"a" * 700_001
    assert decompress(pack(body), encoding.lower().encode(), len(body)) == body
