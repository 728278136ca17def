"""The official SDKs raise on the meter's errors, read from a real socket."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import openai
import pytest
from google import genai

from metering.meter import PROTOCOLS
from tests.meter.replay import JSON, SSE, stream
from tests.support.wire import STREAMING_WIRES

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # Legacy completions.

MESSAGES = [{"role": "user", "content": "Hello"}]
each_stream = pytest.mark.parametrize("wire", STREAMING_WIRES.values(), ids=STREAMING_WIRES)
SDK_ERRORS = (openai.APIError, anthropic.APIError, genai.errors.APIError)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        status, content_type, body = self.server.answer
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def read_with_sdk(wire, server, events):
    url = f"http://127.0.0.1:{server.server_port}"
    if wire.protocol == "gemini":
        with genai.Client(api_key="key", http_options={"base_url": url}) as client:
            events.extend(client.models.generate_content_stream(model="m", contents="Hello"))
    elif wire.protocol == "anthropic-messages":
        with anthropic.Anthropic(api_key="key", base_url=url, max_retries=0) as client:
            events.extend(client.messages.create(model="m", messages=MESSAGES, max_tokens=9, stream=True))
    else:
        with openai.OpenAI(api_key="key", base_url=url, max_retries=0) as client:
            resource, fields = {
                "openai-chat": (client.chat.completions, {"messages": MESSAGES}),
                "openai-completions": (client.completions, {"prompt": "Hello"}),
                "openai-responses": (client.responses, {"input": "Hello"}),
            }[wire.protocol]
            events.extend(resource.create(model="m", stream=True, **fields))


@each_stream
def test_an_sdk_raises_on_a_broken_stream_after_giving_its_whole_events(wire, server):
    whole = [*wire.opening((1000, 100)), wire.delta("one")]
    played = stream(wire, [*whole, wire.delta(" two")[:25]])
    server.answer = (200, SSE, played.sent + played.meter.error_event("upstream_error", "The stream broke."))
    events = []
    with pytest.raises(SDK_ERRORS, match="The stream broke"):
        read_with_sdk(wire, server, events)
    assert len(events) == len(whole)


@each_stream
def test_an_sdk_shows_the_reason_for_a_refusal(wire, server):
    server.answer = (402, JSON, PROTOCOLS[wire.protocol].error_body(402, "budget_exhausted", "Out of budget."))
    with pytest.raises(SDK_ERRORS, match="Out of budget") as caught:
        read_with_sdk(wire, server, [])
    assert "budget_exhausted" in caught.value.response.text
