"""The way to an upstream, as the environment sets it."""

import pytest

from tests.support.service import CHAT
from tests.support.upstream import Upstream


@pytest.fixture
def outbound(monkeypatch):
    """An outbound proxy that answers by itself."""
    for name in ("http_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    mock = Upstream()
    mock.answers(CHAT.plain(" word", (1000, 100), "m"))
    monkeypatch.setenv("HTTP_PROXY", mock.url)
    yield mock
    mock.close()


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_calls_go_through_the_outbound_proxy(serve, upstream, outbound, monkeypatch, scheme):
    monkeypatch.setenv("NO_PROXY", "10.0.0.0/8")
    monkeypatch.setenv("HTTP_PROXY", f"{scheme}127.0.0.1:{outbound.port}")
    assert serve().call(stream=False).status_code == 200
    assert [call.target for call in outbound.calls] == [f"{upstream.url}/v1/chat/completions"]
    assert not upstream.calls


@pytest.mark.parametrize("listed", ["127.0.0.1", "127.0.0.1:{port}", "fd00::/8, 127.0.0.0/8"])
def test_an_upstream_in_no_proxy_is_called_directly(serve, upstream, outbound, monkeypatch, listed):
    monkeypatch.setenv("NO_PROXY", listed.format(port=upstream.port))
    assert serve().call(stream=False).status_code == 200
    assert (len(upstream.calls), len(outbound.calls)) == (1, 0)
