"""The official SDKs and a hand-written reader, with only the base URL and the key changed."""

import json
import threading

import pytest

from tests.support.service import CHAT
from tests.support.upstream import RESET
from tests.support.wire import DONE, sse

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")  # Legacy completions.
MESSAGES = [{"role": "user", "content": "Hello"}]


def openai_client(proxy):
    import openai

    return openai.OpenAI(base_url=f"{proxy.url}/v1", api_key=proxy.key), openai.APIError


def chat(proxy):
    client, error = openai_client(proxy)
    create = client.chat.completions.create
    stream = (chunk.choices[0].delta.content or "" for chunk in create(model="m", messages=MESSAGES, stream=True))
    return stream, lambda: create(model="m", messages=MESSAGES).choices[0].message.content, error


def completions(proxy):
    client, error = openai_client(proxy)
    stream = (chunk.choices[0].text for chunk in client.completions.create(model="m", prompt="Hello", stream=True))
    return stream, lambda: client.completions.create(model="m", prompt="Hello").choices[0].text, error


def responses(proxy):
    client, error = openai_client(proxy)
    stream = (getattr(event, "delta", "") for event in client.responses.create(model="m", input="Hello", stream=True))
    return stream, lambda: client.responses.create(model="m", input="Hello").output_text, error


def messages(proxy):
    import anthropic

    create = anthropic.Anthropic(base_url=proxy.url, api_key=proxy.key).messages.create
    options = {"model": "m", "max_tokens": 100, "messages": MESSAGES}
    stream = (event.delta.text for event in create(**options, stream=True) if event.type == "content_block_delta")
    return stream, lambda: create(**options).content[0].text, anthropic.APIError


def gemini(proxy):
    from google import genai

    client = genai.Client(api_key=proxy.key, http_options={"base_url": proxy.url})
    stream = (chunk.text or "" for chunk in client.models.generate_content_stream(model="m", contents="Hello"))
    return stream, lambda: client.models.generate_content(model="m", contents="Hello").text, genai.errors.APIError


each_sdk = pytest.mark.parametrize("sdk", [chat, completions, responses, messages, gemini])


@each_sdk
def test_an_sdk_streams_and_asks(proxy, sdk):
    stream, ask, _ = sdk(proxy)
    assert "".join(stream) == ask() == " word word word"
    assert [(entry.outcome, entry.amount) for entry in proxy.entries(2)] == [("completed", "0.003000000")] * 2


@each_sdk
def test_an_sdk_raises_on_a_broken_stream(proxy, upstream, sdk):
    upstream.streams(gap_s=0.01, then=RESET)
    stream, _ask, error = sdk(proxy)
    with pytest.raises(error, match="upstream"):
        list(stream)
    assert proxy.entry().outcome == "upstream_error"


def test_the_openai_sdk_gets_each_event_as_it_is_sent(proxy, upstream):
    upstream.sends([CHAT.delta("one"), gate := threading.Event(), *CHAT.closing(usage=(1000, 100))])
    stream, _, _ = chat(proxy)
    assert next(stream) == "one"
    gate.set()
    assert list(stream) == [""]


def test_the_openai_sdk_embeds_and_lists_models(proxy, upstream):
    client, _ = openai_client(proxy)
    assert client.embeddings.create(model="m", input="Hello").data[0].embedding == [0.25, -0.5]
    upstream.answers(b'{"data": [{"id": "m"}]}')
    assert [model.id for model in client.models.list()] == ["m"]
    assert proxy.entry().amount == "0.002000000"


def pieces_by_hand(proxy, model, **headers):
    """Reads as hand-written clients do: splits on blank lines, and parses every piece as JSON."""
    body, headers = CHAT.request(model, stream=True), CHAT.headers(proxy.key) | headers
    with proxy.http.stream("POST", CHAT.route, content=body, headers=headers) as response:
        buffer = b""
        for received in response.iter_bytes():
            *pieces, buffer = (buffer + received).split(b"\n\n")
            yield from (json.loads(piece.removeprefix(b"data: ")) for piece in pieces if piece != b"data: [DONE]")
        assert not buffer


def test_openbase_puts_usage_on_the_finish_chunk_and_takes_the_makers_list_price(serve, upstream):
    proxy, gate = serve(provider="openbase"), threading.Event()
    finish = {"choices": [CHAT.choice("", "stop")], "usage": CHAT.usage((1000, 100))}
    upstream.sends([CHAT.delta("Hi", "xai/grok-4.6"), gate, sse({"choices": [CHAT.choice("!")]}), sse(finish), DONE])
    pieces = pieces_by_hand(proxy, "xai/grok-4.6")
    assert next(pieces)["choices"][0]["delta"] == {"content": "Hi"}
    gate.set()
    assert list(pieces)[-1] == finish
    entry = proxy.entry()
    assert (entry.model, entry.usage_source, entry.output_tokens) == ("xai/grok-4.6", "provider", 100)
    assert float(entry.amount) > 0 and not entry.flags

    upstream.sends([CHAT.delta("Hi", "xai/grok-4.6"), b'data: {"torn', 0.02, RESET])
    assert list(pieces_by_hand(proxy, "xai/grok-4.6"))[-1]["error"]["code"] == "upstream_error"


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_basebox_reports_nothing_so_reasoning_text_and_tool_calls_are_counted(serve, upstream, field):
    proxy = serve(include_usage=False)
    deltas = [
        {"role": "assistant"},
        {},
        *({field: word} for word in ("Let", " me", " think")),
        *({"content": word} for word in ("One", " moment")),
        {
            "tool_calls": [
                {"index": 0, "id": "c1", "type": "function", "function": {"name": "weather", "arguments": ""}}
            ]
        },
        *({"tool_calls": [{"index": 0, "function": {"arguments": part}}]} for part in ('{"ci', 'ty":"Par', 'is"}')),
    ]
    chunks = [CHAT.document("m", [{"index": 0, "delta": delta}]) for delta in deltas]
    chunks.append(CHAT.document("m", [CHAT.choice("", "tool_calls")]))
    upstream.sends([*map(sse, chunks), DONE])
    assert list(pieces_by_hand(proxy, "m", **{"X-Realm": "acme"})) == chunks
    assert upstream.calls[0].headers["x-realm"] == "acme"
    entry = proxy.entry()
    assert (entry.outcome, entry.usage_source, entry.reasoning_tokens) == ("completed", "counted", 3)
    # Three of reasoning, two of text, one of the tool's name and five of its arguments, and a little framing.
    assert 11 <= entry.output_tokens <= 11 + 12
