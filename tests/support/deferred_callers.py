"""A caller's side of each kind of deferred work, over plain HTTP. `http` is an httpx client that sends a key.

answer = kind.submit(http, ["m", "m"])     one request for each model; `id_of(answer)` is the work's id
kind.fetch(http, id)                       reads its state and, once it has ended, its results
"""

from tests.support.wire import WIRES, encode


def id_of(answer):
    described = answer.raise_for_status().json()
    return (described.get("id") or described["name"]).rpartition("/")[2]


def _lines(lines):
    return b"".join(encode(line) + b"\n" for line in lines)


class Kind:
    name: str
    collection: str
    protocol: str

    def bodies(self, models, labels=None, max_tokens=100, **fields):
        wire = WIRES[self.protocol]
        labels = labels or [f"label-{number}" for number in range(len(models))]
        bodies = (wire.fields(model, "Hello", None, max_tokens) | fields for model in models)
        return list(zip(labels, bodies, strict=True))

    def path(self, id):
        return f"{self.collection}/{id}"

    def results_path(self, description):
        return None

    def fetch(self, http, id):
        answer = http.get(self.path(id)).raise_for_status()
        path = self.results_path(answer.json())
        return http.get(path, follow_redirects=True).raise_for_status() if path else answer

    def cancel(self, http, id):
        return http.post(f"{self.path(id)}/cancel")


class OpenAI(Kind):
    name, collection, protocol = "openai", "/v1/batches", "openai-chat"

    def content(self, models, url="/v1/chat/completions", **options):
        requests = self.bodies(models, **options)
        return _lines({"custom_id": label, "method": "POST", "url": url, "body": body} for label, body in requests)

    def upload(self, http, content):
        return id_of(http.post("/v1/files", data={"purpose": "batch"}, files={"file": ("batch.jsonl", content)}))

    def submit_file(self, http, file_id, endpoint="/v1/chat/completions"):
        batch = {"input_file_id": file_id, "endpoint": endpoint, "completion_window": "24h"}
        return http.post(self.collection, json=batch)

    def submit(self, http, models, **options):
        return self.submit_file(http, self.upload(http, self.content(models, **options)))

    def results_path(self, description):
        return description["output_file_id"] and f"/v1/files/{description['output_file_id']}/content"


class Anthropic(Kind):
    name, collection, protocol = "anthropic", "/v1/messages/batches", "anthropic-messages"

    def submit(self, http, models, **options):
        requests = [{"custom_id": label, "params": body} for label, body in self.bodies(models, **options)]
        return http.post(self.collection, json={"requests": requests}, headers={"anthropic-version": "2023-06-01"})

    def results_path(self, description):
        return description["results_url"]


class Gemini(Kind):
    """The first model is the batch's. Each request names its own as well."""

    name, collection, protocol = "gemini", "/v1beta/batches", "gemini"

    def submit(self, http, models, **options):
        requests = zip(models, self.bodies(models, **options), strict=True)
        lines = [{"key": label, "request": body | {"model": f"models/{model}"}} for model, (label, body) in requests]
        batch = {"displayName": "test", "inputConfig": self.source(http, lines)}
        return http.post(f"/v1beta/models/{models[0]}:batchGenerateContent", json={"batch": batch})

    def source(self, http, lines):
        return {"requests": {"requests": lines}}

    def cancel(self, http, id):
        return http.post(f"{self.path(id)}:cancel")


class GeminiFile(Gemini):
    name = "gemini-file"

    def source(self, http, lines):
        start = {"x-goog-upload-protocol": "resumable", "x-goog-upload-command": "start"}
        url = http.post("/upload/v1beta/files", json={}, headers=start).raise_for_status().headers["x-goog-upload-url"]
        last = {"x-goog-upload-command": "upload, finalize", "x-goog-upload-offset": "0"}
        return {
            "fileName": http.post(url, content=_lines(lines), headers=last).raise_for_status().json()["file"]["name"]
        }

    def results_path(self, description):
        return description.get("done") and f"/v1beta/{description['response']['responsesFile']}:download?alt=media"


class Background(Kind):
    def __init__(self, name, collection, protocol):
        self.name, self.collection, self.protocol = name, collection, protocol

    def body(self, model="m", **fields):
        return {"model": model, "input": "Hello", "background": True, **fields}

    def submit(self, http, models=("m",), **fields):
        return http.post(self.collection, json=self.body(*models, **fields))


OPENAI, ANTHROPIC, GEMINI, GEMINI_FILE = BATCHES = OpenAI(), Anthropic(), Gemini(), GeminiFile()
RESPONSE = Background("response", "/v1/responses", "openai-responses")
BACKGROUND = RESPONSE, Background("interaction", "/v1beta/interactions", "gemini-interactions")
