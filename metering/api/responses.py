"""Results and refusals as HTTP answers."""

import msgspec
from starlette.responses import Response

from metering.api.routing import Created
from metering.core.errors import Refusal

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
    if isinstance(result, Created):
        return answer(result.value, 201 if result.is_new else 200)
    if not isinstance(result, Response):
        result = Response(msgspec.json.encode(result), status, media_type="application/json")
    result.headers.setdefault("Cache-Control", "no-store")
    result.headers.setdefault("X-Content-Type-Options", "nosniff")
    return result


def refuse(refusal: Refusal) -> Response:
    kind = _ERROR_TYPES.get(refusal.status, "invalid_request_error")
    response = answer(ErrorAnswer(Error(refusal.message, kind, refusal.code)), refusal.status)
    if refusal.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    if refusal.retry_after_s is not None:
        response.headers["Retry-After"] = str(refusal.retry_after_s)
    return response
