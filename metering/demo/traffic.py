"""A few real requests through the proxy, one of which its client leaves."""

from contextlib import suppress
from itertools import islice

import httpx

# The key's name, the model, whether it streams, and after how many lines the client leaves.
_CALLS = (
    ("Support chat", "gpt-5-mini", True, None),
    ("Coding agent", "claude-sonnet-4-5", True, None),
    ("Research notebooks", "gpt-5", False, None),
    ("Shop assistant", "gpt-4.1", True, 10),
)


def send_traffic(url: str, secrets: dict[str, str]) -> None:
    # The demo may be stopped while these are still under way.
    with httpx.Client(base_url=url, timeout=30, trust_env=False) as client, suppress(httpx.TransportError):
        for name, model, stream, leaves_after in _CALLS:
            body = {"model": model, "stream": stream, "messages": [{"role": "user", "content": "Say hello"}]}
            headers = {"Authorization": f"Bearer {secrets[name]}", "X-Metering-Tags": "env=live-demo"}
            with client.stream("POST", "/v1/chat/completions", json=body, headers=headers) as answer:
                list(islice(answer.iter_lines(), leaves_after))
