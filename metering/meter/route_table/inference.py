"""Text generation, embeddings and reranking, and the free routes beside them."""

from metering.meter.protocols import (
    anthropic,
    chat,
    cohere,
    completions,
    embeddings,
    gemini,
    moderations,
    ollama,
    responses,
)
from metering.meter.route import Route

# A name that goes into the upstream's path has no character that means something in a URL.
_NAME = r"(?!.*\.\.)[A-Za-z0-9][A-Za-z0-9._@-]{0,255}"

PLACEHOLDERS = {
    "openai": rf"v1|(?P<azure>openai(?:/v1|/deployments/(?P<deployment>{_NAME}))?)",
    "gemini": "v1(?:beta|alpha)?",
    "model": _NAME,
    "listed_model": r"(?!.*\.\.)[A-Za-z0-9@][A-Za-z0-9._@:/-]{0,255}",
}

# Several APIs have these paths, so the answer's shape and its errors also depend on the request's headers.
_MODELS = Route(chat.PROTOCOL, metered=False, handler="models")

ROUTES = {
    ("POST", "/{openai}/chat/completions"): Route(chat.PROTOCOL),
    ("POST", "/{openai}/completions"): Route(completions.PROTOCOL),
    ("POST", "/{openai}/responses"): Route(responses.PROTOCOL),
    ("POST", "/{openai}/responses/input_tokens"): Route(responses.PROTOCOL, metered=False),
    ("POST", "/{openai}/embeddings"): Route(embeddings.PROTOCOL),
    ("POST", "/{openai}/moderations"): Route(moderations.PROTOCOL, providers=("openai",)),
    ("POST", "/models/chat/completions"): Route(chat.PROTOCOL),
    ("POST", "/models/embeddings"): Route(embeddings.PROTOCOL),
    ("POST", "/models/images/embeddings"): Route(embeddings.IMAGES),
    ("POST", "/v1/messages"): Route(anthropic.PROTOCOL),
    ("POST", "/v1/messages/count_tokens"): Route(anthropic.PROTOCOL, metered=False),
    ("POST", "/{gemini}/models/{model}:generateContent"): Route(gemini.PROTOCOL),
    ("POST", "/{gemini}/models/{model}:streamGenerateContent"): Route(gemini.PROTOCOL, stream=True),
    ("POST", "/{gemini}/models/{model}:countTokens"): Route(gemini.PROTOCOL, metered=False),
    ("POST", "/v[12]/rerank"): Route(cohere.RERANK),
    ("POST", "/v[12]/embed"): Route(cohere.EMBEDDINGS),
    ("POST", "/api/(?:chat|generate)"): Route(ollama.PROTOCOL),
    ("POST", "/api/(?:embed|embeddings)"): Route(ollama.EMBEDDINGS),
    ("POST", "/api/show"): Route(ollama.EMBEDDINGS, metered=False),
    ("GET", "/api/(?:tags|ps)"): Route(ollama.PROTOCOL, metered=False, handler="models"),
    ("GET", "/api/version"): Route(ollama.PROTOCOL, metered=False, handler="ollama_version"),
    ("GET", "/(?:v1|openai|openai/v1)/models(?:/{listed_model})?"): _MODELS,
    ("GET", "/v1(?:beta|alpha)/models(?:/{model})?"): _MODELS,
}
