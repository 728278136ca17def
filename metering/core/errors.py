"""Refusals: errors whose message is meant for the person who caused them.

The proxy and the API answer with the status and the code. The command line prints the message.
"""


class Refusal(Exception):
    status = 400
    code = "invalid_request"

    def __init__(self, message: str, code: str | None = None, *, retry_after_s: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.retry_after_s = retry_after_s


class Invalid(Refusal):
    pass


class Unauthorized(Refusal):
    status, code = 401, "invalid_api_key"


class OverBudget(Refusal):
    status, code = 402, "budget_exhausted"


class Forbidden(Refusal):
    status, code = 403, "forbidden"


class NotFound(Refusal):
    status, code = 404, "not_found"


class TooSlow(Refusal):
    status, code = 408, "request_timeout"


class Conflict(Refusal):
    status, code = 409, "conflict"


class TooLarge(Refusal):
    status, code = 413, "request_too_large"


class TooMany(Refusal):
    status, code = 429, "rate_limit_exceeded"


class Unavailable(Refusal):
    status, code = 503, "unavailable"
