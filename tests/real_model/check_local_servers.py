"""In front of real Ollama and llama.cpp servers. The file's name keeps it out of the default tests.

OLLAMA_PROGRAM=ollama LLAMA_SERVER_PROGRAM=llama-server pytest -s tests/real_model/check_local_servers.py
"""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import httpx
import ollama
import openai
import pytest
from huggingface_hub import snapshot_download

from tests.real_model.check_real_model import CONVERSATIONS, MODEL
from tests.support.databases import sqlite_only
from tests.support.sockets import free_port, wait_for

OPTIONS = {"num_predict": 24, "temperature": 0}
MODELFILE = '''FROM {folder}
PARAMETER num_thread 1
PARAMETER num_ctx 512
PARAMETER stop <|im_end|>
TEMPLATE """{{{{ range .Messages }}}}<|im_start|>{{{{ .Role }}}}
{{{{ .Content }}}}<|im_end|>
{{{{ end }}}}<|im_start|>assistant
"""
'''

pytestmark = [pytest.mark.timeout(900), sqlite_only]


@contextlib.contextmanager
def serving(command, health_url, env=None):
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:

        def answers():
            assert server.poll() is None
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(health_url).is_success

        try:
            wait_for(answers, 300)
            yield
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def ollama_url(tmp_path_factory):
    program, home, url = (
        os.environ["OLLAMA_PROGRAM"],
        tmp_path_factory.mktemp("ollama"),
        f"http://127.0.0.1:{free_port()}",
    )
    wanted = ["config.json", "generation_config.json", "special_tokens_map.json", "tokenizer*.json", "*.safetensors"]
    snapshot_download(MODEL, local_dir=home / "model", allow_patterns=wanted)
    (home / "Modelfile").write_text(MODELFILE.format(folder=home / "model"))
    own = {"HOME": str(home), "OLLAMA_MODELS": str(home / "models"), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1"}
    with serving([program, "serve"], url, os.environ | own):
        subprocess.run(
            [program, "create", "smol", "-f", home / "Modelfile"], env=os.environ | own, check=True, capture_output=True
        )
        yield url


@pytest.fixture(scope="module")
def llama_url(ollama_url):
    """It serves the GGUF file that Ollama has converted."""
    weights = Path(ollama.Client(ollama_url).show("smol").modelfile.partition("\nFROM ")[2].splitlines()[0])
    port = free_port()
    command = [os.environ["LLAMA_SERVER_PROGRAM"], "-m", weights, "--port", str(port), "-t", "1", "-c", "512"]
    with serving([*command, "--host", "127.0.0.1", "--chat-template", "chatml"], f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}"


def check(proxy, said):
    entries = proxy.entries(len(said))
    ours = [(entry.uncached_input_tokens + entry.cache_read_tokens, entry.output_tokens) for entry in entries]
    print(f"\nthe server's: {said}\nthe ledger's: {ours}")
    assert ours == said and all(prompt for prompt, _ in said)
    assert {(entry.outcome, entry.usage_source, *entry.flags) for entry in entries} == {("completed", "provider")}


def in_front_of(serve, url):
    proxy = serve(base_url=f"{url}/v1")
    proxy.api.made("/prices", model="*", effective_from="2020-01-01", input="1", output="1", cache_read="1")
    return proxy


def test_ollamas_own_api(serve, ollama_url):
    proxy = in_front_of(serve, ollama_url)
    client, last = ollama.Client(proxy.url, headers={"authorization": f"Bearer {proxy.key}"}), []
    for messages in CONVERSATIONS:
        last.append(client.chat("smol", messages, options=OPTIONS))
        last.append(list(client.chat("smol", messages, options=OPTIONS, stream=True))[-1])
    last.append(client.generate("smol", "Name a bird.", options=OPTIONS))
    last.append(list(client.generate("smol", "Name a fish.", options=OPTIONS, stream=True))[-1])
    check(proxy, [(answer.prompt_eval_count, answer.eval_count) for answer in last])
    assert [model.model for model in (*client.list().models, *client.ps().models)] == ["smol:latest"] * 2
    assert client.show("smol").details.family == "llama"


def test_ollama_obeys_a_keys_maximum_and_loading_a_model_is_free(serve, ollama_url):
    proxy = in_front_of(serve, ollama_url)
    headers = {"authorization": f"Bearer {proxy.api.key(max_output_tokens=5).secret}"}
    answer = proxy.http.post("/api/chat", json={"model": "smol", "messages": CONVERSATIONS[-1]}, headers=headers)
    assert json.loads(answer.text.splitlines()[-1])["eval_count"] == 5
    assert proxy.http.post("/api/generate", json={"model": "smol"}, headers=headers).json()["done_reason"] == "load"
    limited, loading = proxy.entries(2)
    assert (limited.output_tokens, loading.outcome, float(loading.amount)) == (5, "completed", 0)


@pytest.mark.parametrize("server", ["ollama_url", "llama_url"])
def test_their_imitation_of_openai(serve, request, server):
    proxy = in_front_of(serve, request.getfixturevalue(server))
    create, said = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key=proxy.key).chat.completions.create, []
    for messages in CONVERSATIONS:
        asked = {"model": "smol", "messages": messages, "max_tokens": 24, "temperature": 0}
        said.append(create(**asked).usage)
        said.append(list(create(**asked, stream=True, stream_options={"include_usage": True}))[-1].usage)
    check(proxy, [(usage.prompt_tokens, usage.completion_tokens) for usage in said])
