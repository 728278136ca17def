"""A paced chat endpoint that costs little CPU: `python -m benchmarks.endpoint PORT`.

A prompt that starts `plan:100:20:` gets 100 chunks, 20 ms apart. A request that does not stream is answered at once.
"""

import asyncio
import json
import re
import sys

import httptools
import uvloop

SENTENCE = "The quick brown fox jumps over a lazy dog while seven tall ships sail past the old harbour"
WORDS = SENTENCE.split()
HEAD = {"id": "chatcmpl-9x8y7z6w5v4u3t2s1r0qponmlk", "created": 1_790_000_000, "model": "gpt-4o-2024-08-06"}


def chunked(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def event(choices, **more):
    document = HEAD | {"object": "chat.completion.chunk", "system_fingerprint": "fp_0123456789", "choices": choices}
    return chunked(b"data: %s\n\n" % json.dumps(document | more, separators=(",", ":")).encode())


def usage(tokens):
    return {"prompt_tokens": 1_000, "completion_tokens": tokens, "total_tokens": 1_000 + tokens}


DELTAS = [event([{"index": 0, "delta": {"content": f" {word}"}, "finish_reason": None}]) for word in WORDS]
FINISH = event([{"index": 0, "delta": {}, "finish_reason": "stop"}])
STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
CHOICE = {"index": 0, "message": {"role": "assistant", "content": " ".join(WORDS * 5)}, "finish_reason": "stop"}
BODY = json.dumps(HEAD | {"object": "chat.completion", "choices": [CHOICE], "usage": usage(100)}).encode()
PLAIN = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (len(BODY), BODY)


class Endpoint(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.loop = transport, asyncio.get_running_loop()
        self.parser, self.pieces, self.paused = httptools.HttpRequestParser(self), [], False

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_body(self, piece):
        self.pieces.append(piece)

    def pause_writing(self):
        self.paused = True

    def resume_writing(self):
        self.paused = False

    def on_message_complete(self):
        body, self.pieces = b"".join(self.pieces), []
        ends = body[:400] + body[-400:]
        if not re.search(rb'"stream": ?true', ends):
            self.transport.write(PLAIN)
            return
        chunks, gap_ms = map(int, re.search(rb"plan:(\d+):(\d+):", ends).groups())
        last = event([], usage=usage(chunks)) if b"include_usage" in ends else b""
        self.transport.write(STREAM_HEAD)
        self.play(0, chunks, gap_ms / 1000, FINISH + last + chunked(b"data: [DONE]\n\n") + b"0\r\n\r\n")

    def play(self, sent, chunks, gap_s, ending):
        if self.transport.is_closing():
            return
        if sent == chunks:
            self.transport.write(ending)
            return
        if not self.paused:
            self.transport.write(DELTAS[sent % len(DELTAS)])
        self.loop.call_later(
            0.005 if self.paused else gap_s, self.play, sent + (not self.paused), chunks, gap_s, ending
        )


async def main(port):
    server = await asyncio.get_running_loop().create_server(Endpoint, "127.0.0.1", port, backlog=8192)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
