"""Made-up answers in the formats of Bedrock and Google. A standard one has 1,000 tokens in and 100 out."""

import base64
import json
import struct
import zlib

from tests.support.upstream import SSE
from tests.support.wire import WIRES, encode

EVENT_STREAM = "application/vnd.amazon.eventstream"
USAGE = {"inputTokens": 1000, "outputTokens": 100, "totalTokens": 1100}
METRICS = {
    "amazon-bedrock-invocationMetrics": {"inputTokenCount": 1000, "outputTokenCount": 100, "firstByteLatency": 9}
}
COUNT_HEADERS = {"x-amzn-bedrock-input-token-count": "1000", "x-amzn-bedrock-output-token-count": "100"}
INTERACTION_USAGE = {"total_input_tokens": 1000, "total_output_tokens": 60, "total_thought_tokens": 40}
MESSAGES = [{"role": "user", "content": [{"text": "Hi"}]}]
VERTEX = "/v1/projects/p/locations/global/publishers"


def frame(headers, payload):
    """`headers` are bytes, so that a test can send any."""
    prelude = struct.pack("!II", len(headers) + len(payload) + 16, len(headers))
    start = prelude + struct.pack("!I", zlib.crc32(prelude)) + headers + payload
    return start + struct.pack("!I", zlib.crc32(start))


def text_headers(**texts):
    named = ((":" + name.replace("_", "-"), text) for name, text in texts.items())
    return b"".join(b"%c%s\x07\x00%c%s" % (len(name), name.encode(), len(text), text.encode()) for name, text in named)


def event(kind, **fields):
    return frame(text_headers(event_type=kind, content_type="application/json", message_type="event"), encode(fields))


def exception(kind, message):
    return frame(text_headers(exception_type=kind, message_type="exception"), encode({"message": message}))


def chunk(vendors_event):
    return event("chunk", bytes=base64.b64encode(encode(vendors_event)).decode())


def delta(text=" word"):
    return event("contentBlockDelta", contentBlockIndex=0, delta={"text": text})


def converse_events(words=3, usage=USAGE, **metadata):
    ending = [event("messageStop", stopReason="end_turn"), event("metadata", usage=usage, **metadata)]
    return [event("messageStart", role="assistant"), *[delta()] * words, *ending]


def converse_answer(content=({"text": " word word word"},), usage=USAGE, **fields):
    message = {"role": "assistant", "content": content}
    return encode({"output": {"message": message}, "stopReason": "end_turn", "usage": usage, **fields})


def claude_chunks(model="claude", metrics=METRICS):
    events = WIRES["anthropic-messages"].events([" word"] * 3, (1000, 100), model)
    *first, last = (json.loads(one.partition(b"data: ")[2]) for one in events)
    return [*map(chunk, first), chunk(last | metrics)]


def interaction(steps=None, usage=INTERACTION_USAGE, **fields):
    steps = steps or [{"type": "model_output", "content": [{"type": "text", "text": " word word word"}]}]
    return {"id": "v1_a", "status": "completed", "steps": steps, "usage": usage, **fields}


def interaction_events(words=3):
    events = [
        {"event_type": "interaction.created", "interaction": {"id": "v1_a", "status": "in_progress"}},
        {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}},
        *[{"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": " word"}}] * words,
        {"event_type": "interaction.completed", "interaction": interaction()},
    ]
    return [b"event: %s\ndata: %s\n\n" % (one["event_type"].encode(), encode(one)) for one in events]


async def answer_as_a_cloud(call):
    """Answers each route of Bedrock, Vertex AI and Gemini in its own format."""
    model, _, action = call.path.rpartition("/")[2].rpartition(":")
    claude, gemini = WIRES["anthropic-messages"], WIRES["gemini"]
    streams = {
        "converse-stream": (EVENT_STREAM, converse_events()),
        "invoke-with-response-stream": (EVENT_STREAM, claude_chunks()),
        "streamRawPredict": (SSE, claude.events([" word"] * 3, (1000, 100), model)),
        "streamGenerateContent": (SSE, gemini.events([" word"] * 3, (1000, 100), model)),
    }
    if action == "interactions" and call.json.get("stream"):
        streams[action] = (SSE, interaction_events())
    if action in streams:
        await call.begin(content_type=streams[action][0])
        for piece in streams[action][1]:
            await call.write(piece)
        return await call.end()
    message, embedded = claude.plain(" word" * 3, (1000, 100), model), {"usageMetadata": {"promptTokenCount": 1000}}
    prediction = {"embeddings": {"values": [0.5], "statistics": {"token_count": 1000}}}
    bodies = {
        "converse": converse_answer(),
        "invoke": message,
        "count-tokens": b'{"inputTokens": 1000}',
        "rawPredict": b'{"input_tokens": 1000}' if "/count-tokens:" in call.path else message,
        "generateContent": gemini.plain(" word" * 3, (1000, 100), model),
        "countTokens": b'{"totalTokens": 1000}',
        "embedContent": encode({"embedding": {"values": [0.5]}} | embedded),
        "batchEmbedContents": encode({"embeddings": [{"values": [0.5]}]} | embedded),
        "predict": encode({"predictions": [{"bytesBase64Encoded": "AAAA"} if "imagen" in call.path else prediction]}),
        "interactions": encode(interaction()),
    }
    return await call.answer(bodies[action], headers=COUNT_HEADERS if action == "invoke" else {})
