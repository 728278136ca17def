"""The official SDKs raise on the meter's errors, read from a real socket."""

import anthropic
import openai
import pytest
from google import genai

from metering.meter import PROTOCOLS
from tests.meter.replay import stream
from tests.support.wire import STREAMING_WIRES

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # Legacy completions.

MESSAGES = [{"role": "user", "content": "Hello"}]
each_stream = pytest.mark.parametrize("wire", STREAMING_WIRES.values(), ids=STREAMING_WIRES)
SDK_ERRORS = (openai.APIError, anthropic.APIError, genai.errors.APIError)


def read_with_sdk(wire, url, events):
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
def test_an_sdk_raises_on_a_broken_stream_after_giving_its_whole_events(wire, upstream):
    whole = [*wire.opening((1000, 100)), wire.delta("one")]
    played = stream(wire, [*whole, wire.delta(" two")[:25]])
    upstream.sends([played.sent, played.meter.error_event("upstream_error", "The stream broke.")])
    events = []
    with pytest.raises(SDK_ERRORS, match="The stream broke"):
        read_with_sdk(wire, upstream.url, events)
    assert len(events) == len(whole)


@each_stream
def test_an_sdk_shows_the_reason_for_a_refusal(wire, upstream):
    upstream.answers(PROTOCOLS[wire.protocol].error_body(402, "budget_exhausted", "Out of budget."), status=402)
    with pytest.raises(SDK_ERRORS, match="Out of budget") as caught:
        read_with_sdk(wire, upstream.url, [])
    assert "budget_exhausted" in caught.value.response.text
