"""Made-up answers in the formats of Ollama and Cohere."""

import json

from tests.support.wire import encode

LINES = "application/x-ndjson"


def ollama_line(text="", *, chat=True, **fields):
    said = {"message": {"role": "assistant", "content": text}} if chat else {"response": text}
    return encode({"model": "m", "created_at": "2026-01-01T00:00:00Z", **said, "done": False, **fields}) + b"\n"


def ollama_done(text="", *, chat=True, prompt_eval_count=1000, eval_count=100, **fields):
    counts = {"prompt_eval_count": prompt_eval_count, "eval_count": eval_count}
    return ollama_line(text, chat=chat, done=True, **{"done_reason": "stop"} | counts | fields)


def billed(**units):
    return encode({"id": "c-1", "meta": {"billed_units": units}, "results": [{"index": 0, "relevance_score": 0.5}]})


async def answer_as_ollama(call):
    chat = call.path == "/api/chat"
    if call.path == "/api/embed":
        return await call.answer(encode({"model": "m", "embeddings": [[0.5]], "prompt_eval_count": 1000}))
    if call.path == "/api/embeddings":
        return await call.answer(encode({"embedding": [0.5]}))
    if call.path == "/api/show":
        return await call.answer(encode({"template": "{{ .Prompt }}", "model_info": {}}))
    if not call.json.get("stream", True):
        return await call.answer(ollama_done(" word" * 3, chat=chat).strip())
    await call.begin(content_type=LINES)
    for line in [ollama_line(" word", chat=chat)] * 3 + [ollama_done(chat=chat)]:
        await call.write(line)
    return await call.end()


async def answer_as_cohere(call):
    if call.path.endswith("/rerank"):
        return await call.answer(billed(search_units=1))
    embedded = {"response_type": "embeddings_by_type", "embeddings": {"float": [[0.5]]}, "texts": call.json["texts"]}
    return await call.answer(encode(json.loads(billed(input_tokens=1000)) | embedded))
