"""In front of a real model server: `make test-real-model`. The file's name keeps it out of the default tests."""

import json
import os
import subprocess

import httpx
import pytest

from tests.support.databases import sqlite_only
from tests.support.service import CHAT
from tests.support.sockets import free_port, wait_for

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ASKING = {"stream_options": {"include_usage": True}}
CONVERSATIONS = [
    [{"role": "user", "content": "Name three colours."}],
    [{"role": "system", "content": "Answer briefly."}, {"role": "user", "content": "What is the capital of France?"}],
    [
        {"role": "user", "content": "Grüße! 你好 🙂"},
        {"role": "assistant", "content": "Hello."},
        {"role": "user", "content": "Write a long story about a lighthouse."},
    ],
]

pytestmark = [pytest.mark.timeout(900), sqlite_only]


@pytest.fixture(scope="module")
def model_url():
    port = free_port()
    command = [os.environ["TRANSFORMERS_PROGRAM"], "serve", MODEL, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen([*command, "--device", "cpu"]) as server:

        def answers():
            assert server.poll() is None
            try:
                return httpx.get(f"http://127.0.0.1:{port}/health").is_success
            except httpx.TransportError:
                return False

        try:
            wait_for(answers, 600)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def ask(proxy, messages, stream):
    """The server's own counts, as the client sees them."""
    response = proxy.call(model=MODEL, stream=stream, messages=messages, max_tokens=40, **(ASKING if stream else {}))
    pieces = [piece.removeprefix("data: ") for piece in response.text.split("\n\n") if piece]
    usage = json.loads(pieces[-1])["usage"]
    return usage["prompt_tokens"], usage["completion_tokens"]


def test_the_ledgers_counts_are_the_servers(serve, model_url):
    proxy = serve(base_url=model_url)
    said = [ask(proxy, messages, stream) for messages in CONVERSATIONS for stream in (True, False)]
    entries = proxy.entries(len(said))
    assert [(entry.uncached_input_tokens, entry.output_tokens) for entry in entries] == said
    assert {(entry.outcome, entry.usage_source) for entry in entries} == {("completed", "provider")}


def test_counting_with_the_models_tokenizer_gives_the_servers_counts(serve, upstream, model_url):
    """A go-between asks for the usage of the very same answer, and keeps it from the proxy to compare."""
    said = []

    async def without_usage(call):
        await call.begin()
        async with httpx.AsyncClient(timeout=600) as client:
            answer = await client.post(model_url + CHAT.route.removeprefix("/v1"), json=call.json | ASKING)
        for piece in filter(None, answer.text.split("\n\n")):
            chunk = json.loads(piece.removeprefix("data: "))
            if usage := chunk.pop("usage", None):
                said.append((usage["prompt_tokens"], usage["completion_tokens"]))
            await call.write(b"data: %s\n\n" % json.dumps(chunk).encode())
        await call.end()

    upstream.script = without_usage
    proxy = serve(include_usage=False, tokenizer=MODEL)
    for messages in CONVERSATIONS:
        proxy.call(model=MODEL, messages=messages, max_tokens=40)
    for entry, (prompt, output) in zip(proxy.entries(len(CONVERSATIONS)), said, strict=True):
        assert (entry.usage_source, entry.uncached_input_tokens) == ("counted", prompt)
        assert abs(entry.output_tokens - output) <= 1


def test_leaving_a_real_stream_is_billed_for_what_came(serve, model_url):
    proxy = serve(base_url=model_url, tokenizer=MODEL)
    caller = proxy.open(model=MODEL, messages=CONVERSATIONS[-1], max_tokens=500)
    caller.read_until(b'"content"', 8)
    caller.leave()
    entry = proxy.entry()
    assert entry.outcome == "client_disconnected" and 5 <= entry.output_tokens < 100
