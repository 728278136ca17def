"""Amazon Bedrock, Google's Vertex AI, and the Gemini routes that Vertex shares."""

from metering.meter.protocols import anthropic, chat, converse, gemini, gemini_embeddings, interactions, invoke, predict
from metering.meter.route import Route

# A project of a domain is named like `example.com:project`.
_PROJECT = r"/projects/(?P<project>[A-Za-z0-9][A-Za-z0-9.:-]{0,127})/locations/(?P<location>[A-Za-z][A-Za-z0-9-]{0,63})"

# An id, or an ARN, whose slashes the upstream gets encoded. The group is named as the `{model}` of other paths is.
_BEDROCKS = (
    r"/model/(?=.{{1,256}}/[a-z-]+$)(?!.*\.\.)"
    r"(?P<model>arn:[A-Za-z0-9:._-]+(?:/[A-Za-z0-9][A-Za-z0-9:._-]*)+|[A-Za-z0-9][A-Za-z0-9:._-]*)"
)

PLACEHOLDERS = {
    # A client that has only an API key leaves the project out.
    "vertex": f"v1(?:beta1)?(?:{_PROJECT})?",
    "google": f"v1(?:beta1?|alpha)?(?:{_PROJECT})?",
}

_GOOGLES = "/{vertex}/publishers/google/models/{model}"
_GEMINIS = "/{gemini}/models/{model}"
_ANTHROPICS = "/{vertex}/publishers/anthropic/models"
# Mistral's OCR is billed by the page.
_MISTRALS = "/{vertex}/publishers/mistralai/models/(?!.*ocr){model}"

ROUTES = {
    ("POST", f"{_BEDROCKS}/converse"): Route(converse.PROTOCOL),
    ("POST", f"{_BEDROCKS}/converse-stream"): Route(converse.PROTOCOL, stream=True),
    ("POST", f"{_BEDROCKS}/invoke"): Route(invoke.PROTOCOL),
    ("POST", f"{_BEDROCKS}/invoke-with-response-stream"): Route(invoke.PROTOCOL, stream=True),
    ("POST", f"{_BEDROCKS}/count-tokens"): Route(converse.PROTOCOL, metered=False),
    ("POST", f"{_GOOGLES}:generateContent"): Route(gemini.PROTOCOL),
    ("POST", f"{_GOOGLES}:streamGenerateContent"): Route(gemini.PROTOCOL, stream=True),
    ("POST", f"{_GOOGLES}:countTokens"): Route(gemini.PROTOCOL, metered=False),
    ("GET", "/v1(?:beta1)?/publishers/google/models(?:/{model})?"): Route(
        gemini.PROTOCOL, metered=False, handler="models"
    ),
    ("POST", f"{_GOOGLES}:embedContent"): Route(gemini_embeddings.PROTOCOL),
    ("POST", f"{_GEMINIS}:(?:embedContent|batchEmbedContents)"): Route(gemini_embeddings.PROTOCOL),
    ("POST", f"{_GOOGLES}:predict"): Route(predict.PROTOCOL),
    ("POST", f"{_GEMINIS}:predict"): Route(predict.PROTOCOL),
    ("POST", "/{google}/interactions"): Route(interactions.PROTOCOL, providers=("google",)),
    ("POST", f"{_ANTHROPICS}/count-tokens:rawPredict"): Route(anthropic.PROTOCOL, metered=False),
    ("POST", f"{_ANTHROPICS}/{{model}}:rawPredict"): Route(anthropic.PROTOCOL),
    ("POST", f"{_ANTHROPICS}/{{model}}:streamRawPredict"): Route(anthropic.PROTOCOL, stream=True),
    ("POST", f"{_MISTRALS}:(?:rawPredict|streamRawPredict)"): Route(chat.PROTOCOL),
    ("POST", "/{vertex}/endpoints/openapi/chat/completions"): Route(chat.PROTOCOL),
}
