"""A stand-in for a model: it answers chat completions on loopback with the same few sentences."""

import json
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

_ANSWER = (
    "Hello! This answer comes from the demo's built-in endpoint, not from a model. It reached you through the "
    "metering proxy a word at a time, and by now its tokens are on their way into the ledger."
)
_WORDS = _ANSWER.split()
_WORD_GAP_S = 0.02


@contextmanager
def model_endpoint() -> Iterator[str]:
    """Gives its base URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Chat) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


class _Chat(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self._send(200, {"object": "list", "data": [{"id": "gpt-5-mini", "object": "model"}]})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path != "/v1/chat/completions":
            self._send(404, {"error": {"message": "The demo's endpoint answers only /v1/chat/completions."}})
            return
        request = json.loads(body)
        # A word is a token, and the maximum is kept, so that budgets hold here as they do with a real model.
        most = request.get("max_completion_tokens") or request.get("max_tokens")
        words = _WORDS[:most] if isinstance(most, int) and most > 0 else _WORDS
        finish_reason = "stop" if words == _WORDS else "length"
        usage = {"prompt_tokens": len(json.dumps(request.get("messages")).split()), "completion_tokens": len(words)}
        usage["total_tokens"] = sum(usage.values())
        head = {"id": f"chatcmpl-{secrets.token_hex(8)}", "created": int(time.time()), "model": request.get("model")}
        with suppress(ConnectionError):  # The proxy hangs up when its client leaves.
            if request.get("stream"):
                self._stream({**head, "object": "chat.completion.chunk"}, words, finish_reason, usage)
                return
            message = {"role": "assistant", "content": " ".join(words)}
            choices = [{"index": 0, "message": message, "finish_reason": finish_reason}]
            self._send(200, {**head, "object": "chat.completion", "choices": choices, "usage": usage})

    def _stream(self, head: dict[str, Any], words: list[str], finish_reason: str, usage: dict[str, int]) -> None:
        def event(**fields: object) -> None:
            self.wfile.write(f"data: {json.dumps(head | fields)}\n\n".encode())

        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for place, word in enumerate(words):
            delta = {"content": f" {word}"} if place else {"role": "assistant", "content": word}
            event(choices=[{"index": 0, "delta": delta, "finish_reason": None}])
            time.sleep(_WORD_GAP_S)
        event(choices=[{"index": 0, "delta": {}, "finish_reason": finish_reason}])
        event(choices=[], usage=usage)
        self.wfile.write(b"data: [DONE]\n\n")

    def _send(self, status: int, document: object) -> None:
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The proxy logs each request already."""
