"""Each protocol's smallest request and answer, for playing a caller or an upstream.

    wire = WIRES["anthropic-messages"]
    wire.path("m", stream=True), wire.request("m", "Hello", stream=True, max_tokens=100)
    wire.events(["one", " two"], usage=(1000, 100))   # opening(), a delta() for each piece, then closing()
    wire.plain("one two", usage=(1000, 100))

`usage` is (input, output), or None for a host that reports nothing. The figures are sent as given, nonsense too.
"""

import json


def encode(document):
    return json.dumps(document, separators=(",", ":")).encode()


def sse(document, name=None):
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + encode(document) + b"\n\n"


def named(kind, **fields):
    return sse({"type": kind, **fields}, kind)


def given(**fields):
    return {name: value for name, value in fields.items() if value is not None}


def total(usage):
    return sum(usage) if all(isinstance(figure, int) for figure in usage) else None


DONE = b"data: [DONE]\n\n"


class Wire:
    protocol: str
    route: str
    key_header = "authorization"
    streams = True

    def path(self, model="m", stream=False):
        return self.route

    def headers(self, key):
        value = f"Bearer {key}" if self.key_header == "authorization" else key
        return {self.key_header: value, "content-type": "application/json"}

    def request(self, model="m", prompt="Hello", stream=False, max_tokens=None, **more):
        return encode(self.fields(model, prompt, stream or None, max_tokens) | more)

    def events(self, pieces, usage=None, model="m"):
        deltas = [self.delta(piece, model) for piece in pieces]
        return [*self.opening(usage, model), *deltas, *self.closing("".join(pieces), usage, model)]

    def opening(self, usage=None, model="m"):
        return []

    def error(self, message="Overloaded"):
        """The upstream's own error event."""
        return sse({"error": {"message": message, "type": "server_error", "code": None}})


class Chat(Wire):
    protocol, route = "openai-chat", "/v1/chat/completions"
    kind = "chat.completion.chunk"

    def fields(self, model, prompt, stream, max_tokens):
        return given(model=model, messages=[{"role": "user", "content": prompt}], stream=stream, max_tokens=max_tokens)

    def usage(self, usage):
        return usage and {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": total(usage)}

    def document(self, model, choices, **more):
        return {"id": "answer-1", "object": self.kind, "created": 1, "model": model, "choices": choices, **more}

    def choice(self, text, finish_reason=None):
        return {"index": 0, "delta": {"content": text} if text else {}, "finish_reason": finish_reason}

    def delta(self, text, model="m"):
        return sse(self.document(model, [self.choice(text)]))

    def closing(self, text="", usage=None, model="m"):
        usage_chunk = [sse(self.document(model, [], usage=self.usage(usage)))] if usage else []
        return [sse(self.document(model, [self.choice("", "stop")])), *usage_chunk, DONE]

    def plain(self, text, usage=None, model="m"):
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        return encode(self.document(model, [choice], object="chat.completion", **given(usage=self.usage(usage))))


class Completions(Chat):
    protocol, route = "openai-completions", "/v1/completions"
    kind = "text_completion"

    def fields(self, model, prompt, stream, max_tokens):
        return given(model=model, prompt=prompt, stream=stream, max_tokens=max_tokens)

    def choice(self, text, finish_reason=None):
        return {"index": 0, "text": text, "finish_reason": finish_reason}

    def plain(self, text, usage=None, model="m"):
        return encode(self.document(model, [self.choice(text, "stop")], **given(usage=self.usage(usage))))


class Embeddings(Wire):
    protocol, route = "openai-embeddings", "/v1/embeddings"
    streams = False

    def fields(self, model, prompt, stream, max_tokens):
        return {"model": model, "input": prompt}

    def plain(self, text="", usage=None, model="m"):
        data = [{"object": "embedding", "index": 0, "embedding": [0.25, -0.5]}]
        figures = usage and {"prompt_tokens": usage[0], "total_tokens": usage[0]}
        return encode(given(object="list", data=data, model=model, usage=figures))


class Responses(Wire):
    protocol, route = "openai-responses", "/v1/responses"

    def fields(self, model, prompt, stream, max_tokens):
        return given(model=model, input=prompt, stream=stream, max_output_tokens=max_tokens)

    def response(self, text, usage, model, status="completed"):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message = {"type": "message", "id": "item-1", "role": "assistant", "status": status, "content": content}
        figures = usage and {"input_tokens": usage[0], "output_tokens": usage[1], "total_tokens": total(usage)}
        output = [message] if text else []
        return given(id="answer-1", object="response", model=model, status=status, output=output, usage=figures)

    def opening(self, usage=None, model="m"):
        return [named("response.created", response=self.response("", None, model, "in_progress"))]

    def delta(self, text, model="m"):
        return named("response.output_text.delta", item_id="item-1", output_index=0, content_index=0, delta=text)

    def closing(self, text="", usage=None, model="m", status="completed"):
        return [named(f"response.{status}", response=self.response(text, usage, model, status))]

    def plain(self, text, usage=None, model="m"):
        return encode(self.response(text, usage, model))

    def error(self, message="Overloaded"):
        return named("error", error={"type": "server_error", "code": "server_error", "message": message})


class Anthropic(Wire):
    protocol, route, key_header = "anthropic-messages", "/v1/messages", "x-api-key"
    fields = Chat.fields

    def message(self, content, usage, model, stop_reason=None):
        figures = usage and {"input_tokens": usage[0], "output_tokens": usage[1]}
        message = given(id="answer-1", type="message", role="assistant", model=model, content=content, usage=figures)
        return message | {"stop_reason": stop_reason}

    def opening(self, usage=None, model="m"):
        return [
            named("message_start", message=self.message([], usage and (usage[0], 1), model)),
            named("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        ]

    def delta(self, text, model="m"):
        return named("content_block_delta", index=0, delta={"type": "text_delta", "text": text})

    def closing(self, text="", usage=None, model="m"):
        figures = given(usage=usage and {"output_tokens": usage[1]})
        return [
            named("content_block_stop", index=0),
            named("message_delta", delta={"stop_reason": "end_turn", "stop_sequence": None}, **figures),
            named("message_stop"),
        ]

    def plain(self, text, usage=None, model="m"):
        return encode(self.message([{"type": "text", "text": text}], usage, model, "end_turn"))

    def error(self, message="Overloaded"):
        return named("error", error={"type": "overloaded_error", "message": message})


class Gemini(Wire):
    protocol, key_header = "gemini", "x-goog-api-key"

    def path(self, model="m", stream=False):
        return f"/v1beta/models/{model}:" + ("streamGenerateContent?alt=sse" if stream else "generateContent")

    def fields(self, model, prompt, stream, max_tokens):
        contents = [{"role": "user", "parts": [{"text": prompt}]}]
        return given(contents=contents, generationConfig=max_tokens and {"maxOutputTokens": max_tokens})

    def chunk(self, text, usage=None, model="m", finish_reason=None):
        candidate = given(content={"role": "model", "parts": [{"text": text}]}, finishReason=finish_reason, index=0)
        figures = usage and given(
            promptTokenCount=usage[0], candidatesTokenCount=usage[1], totalTokenCount=total(usage)
        )
        return given(candidates=[candidate], usageMetadata=figures, modelVersion=model, responseId="answer-1")

    def delta(self, text, model="m"):
        return sse(self.chunk(text, None, model))

    def closing(self, text="", usage=None, model="m"):
        return [sse(self.chunk("", usage, model, "STOP"))]

    def plain(self, text, usage=None, model="m"):
        return encode(self.chunk(text, usage, model, "STOP"))

    def array(self, pieces, usage=None, model="m"):
        """The stream without `alt=sse`, one JSON array typed `application/json`: a write for each object, then `]`."""
        chunks = [*(self.chunk(piece, None, model) for piece in pieces), self.chunk("", usage, model, "STOP")]
        return [(b",\r\n" if n else b"[") + json.dumps(chunk, indent=2).encode() for n, chunk in enumerate(chunks)] + [
            b"\n]"
        ]

    def error(self, message="Overloaded"):
        return sse({"error": {"code": 503, "message": message, "status": "UNAVAILABLE"}})


WIRES = {wire.protocol: wire for wire in (Chat(), Completions(), Responses(), Embeddings(), Anthropic(), Gemini())}
STREAMING_WIRES = {name: wire for name, wire in WIRES.items() if wire.streams}
