"""What one caller can send to hurt the rest. Each trial gives the answers that the caller got."""

import collections
import contextlib
import socket
import time

from tests.support.limits import at_once
from tests.support.service import CHAT

MB = 1_000_000
# No rollup has both a model and a tag, so this reads the entries.
_HEAVY_REPORT = "/api/v1/usage?group_by=model,tag:team,end_user&bucket=hour&tz=Asia/Kathmandu"
_REPORTS_RUN_S = 0.5


def objects(size):
    return b"[%s{}]" % (b"{}," * (size // 3))


def body_with(name, value):
    return b'{"model":"m","stream":true,"max_tokens":1,"%s":%s}' % (name.encode(), value)


def trials(server, upstream):
    # With no usage in the answer, every prompt that gets through has to be counted.
    upstream.answers(b"".join(CHAT.events([" word"])), content_type="text/event-stream")

    def key(limit=None, **settings):
        made = server.api.key(**settings)
        if limit is not None:
            server.api.made("/budgets", key_id=made.key_id, limit=limit, period="total")
        return made.secret

    def send(body, secret, times=1):
        """As most clients do, each sends all of its body before it reads."""
        head = f"POST {CHAT.route} HTTP/1.1\r\nauthorization: Bearer {secret}\r\ncontent-length: {len(body)}\r\n"

        def status(_):
            with socket.create_connection(("127.0.0.1", server.port), timeout=300) as caller:
                caller.sendall(f"{head}connection: keep-alive\r\n\r\n".encode())
                caller.sendall(body)
                answer = caller.recv(65536)
                while answer.startswith(b"HTTP/1.1 200") and b"[DONE]" not in answer:
                    answer += caller.recv(65536)
                upstream.calls.clear()
                return answer[9:12].decode()

        statuses = collections.Counter(at_once(times, status))
        return ", ".join(f"{count} x {status}" if times > 1 else status for status, count in sorted(statuses.items()))

    def dropped_reports(key_id, count):
        secret = server.api.made(f"/keys/{key_id}/rotate")["secret"]
        with contextlib.ExitStack() as callers:
            for _ in range(count):
                caller = callers.enter_context(socket.create_connection(("127.0.0.1", server.port)))
                caller.sendall(f"GET {_HEAVY_REPORT} HTTP/1.1\r\nauthorization: Bearer {secret}\r\n\r\n".encode())
            time.sleep(_REPORTS_RUN_S)
        began = time.monotonic()
        server.api.delete(f"/keys/{key_id}").raise_for_status()
        return f"revoked in {time.monotonic() - began:.2f} s"

    def messages(count):
        return body_with("messages", b"[%s{}]" % (b'{"role":"user","content":""},' * count))

    def text(size, word=b" word"):
        return body_with("messages", b'[{"role":"user","content":"%s"}]' % (word * (size // len(word))))

    def each_field(size):
        names = (
            "safety_identifier",
            "metadata",
            "service_tier",
            "n",
            "stream_options",
            "thinking",
            "tools",
            "messages",
        )
        return " ".join(send(body_with(name, objects(size)), key("1000000")) for name in names)

    return {
        "21 MB of objects in user": lambda: send(body_with("user", objects(21 * MB)), key()),
        "  ten at once": lambda: send(body_with("user", objects(21 * MB)), key(), 10),
        "  210 MB": lambda: send(body_with("user", objects(210 * MB)), key()),
        "  63 MB in each of eight fields": lambda: each_field(63 * MB),
        "2 million empty messages, budget 0": lambda: send(messages(2_000_000), key("0")),
        "  20 million": lambda: send(messages(20_000_000), key("0")),
        "  2 million, ten at once": lambda: send(messages(2_000_000), key("0"), 10),
        "  the same, with money": lambda: send(messages(2_000_000), key("1000000"), 10),
        "  160,000, which are counted, ten at once": lambda: send(messages(160_000), key("1000000"), 10),
        "  15,000, 100 at once": lambda: send(messages(15_000), key("1000000"), 100),
        "15 MB of text, ten at once": lambda: send(text(15 * MB), key("1000000"), 10),
        "60 MB of text with emoji": lambda: send(text(60 * MB, b" word" * 99 + "😀".encode()), key("1000000")),
        "500 kB of brackets, 200 at once": lambda: send(body_with("x", b"[" * 250_000 + b"]" * 250_000), key(), 200),
        "30 bodies of 60 MB, max_concurrent 1": lambda: send(text(60 * MB), key(max_concurrent=1), 30),
        "  300": lambda: send(text(60 * MB), key(max_concurrent=1), 300),
        "  30, with no limit": lambda: send(text(60 * MB), key(), 30),
        "100 heavy reports, dropped": lambda: dropped_reports("key_0", 100),
        "  1,000": lambda: dropped_reports("key_1", 1_000),
    }
