"""Results and refusals as HTTP answers."""

from typing import Any

import msgspec
from starlette.responses import Response

from metering.core.errors import Refusal
from metering.operations.runner import Outcome

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    429: "rate_limit_error",
    500: "api_error",
    503: "api_error",
}


class Error(msgspec.Struct, frozen=True):
    message: str
    type: str
    code: str


class ErrorAnswer(msgspec.Struct, frozen=True):
    error: Error


def answer(result: object, status: int = 200) -> Response:
    if not isinstance(result, Response):
        result = Response(msgspec.json.encode(result), status, media_type="application/json")
    result.headers.setdefault("Cache-Control", "no-store")
    result.headers.setdefault("X-Content-Type-Options", "nosniff")
    return result


def answer_outcome(outcome: Outcome[Any], creates: bool) -> Response:
    """The result has a further field, `warnings`, if there are any."""
    result = outcome.result
    if outcome.warnings:
        result = msgspec.to_builtins(result) | {"warnings": outcome.warnings}
    return answer(result, 201 if creates and not outcome.is_replay else 200)


def refuse(refusal: Refusal) -> Response:
    kind = _ERROR_TYPES.get(refusal.status, "invalid_request_error")
    response = answer(ErrorAnswer(Error(refusal.message, kind, refusal.code)), refusal.status)
    if refusal.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    if refusal.retry_after_s is not None:
        response.headers["Retry-After"] = str(refusal.retry_after_s)
    return response
