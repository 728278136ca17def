"""The dashboard's cookies: a session's random id, a single sign-on that is under way, and a form's message."""

import hmac
import re
from urllib.parse import quote, unquote

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from metering.accounts.credentials import new_secret
from metering.accounts.sessions import LIFETIME_MS, SECRET_PREFIX

ROOT = "/dashboard"

_MAX_FLASH_BYTES = 1_200
_SESSION = "metering_session"
_ANONYMOUS = "anonymous"


class Session(msgspec.Struct, frozen=True):
    secret: str = msgspec.field(default_factory=lambda: new_secret(_ANONYMOUS))
    """The cookie's random id. A visitor has one before signing in too, for the CSRF token of the sign-in form."""

    @property
    def is_anonymous(self) -> bool:
        return self.secret.startswith(_ANONYMOUS)

    @property
    def csrf_token(self) -> str:
        return hmac.new(self.secret.encode(), b"csrf_token", "sha256").hexdigest()

    def accepts(self, csrf_token: str) -> bool:
        return hmac.compare_digest(csrf_token.encode(), self.csrf_token.encode())


class Flash(msgspec.Struct, frozen=True):
    """What a form did, for the next page to show once. Each part travels in a short-lived cookie."""

    text: str = ""
    warning: str = ""
    secret: str = ""


def session_of(request: Request) -> Session:
    """A new one if the cookie is missing or unreadable."""
    secret = request.cookies.get(_SESSION, "")
    return Session(secret) if re.fullmatch(f"({SECRET_PREFIX}|{_ANONYMOUS})_[0-9a-f]{{48}}", secret) else Session()


def was_signed_in(request: Request) -> bool:
    """Also true of an unreadable cookie, such as that of an earlier release, which holds a credential."""
    return not request.cookies.get(_SESSION, _ANONYMOUS).startswith(_ANONYMOUS)


def set_session(session: Session, request: Request, response: Response) -> Response:
    return set_cookie(request, response, _SESSION, session.secret, LIFETIME_MS // 1000)


def flash_of(request: Request) -> Flash:
    return Flash(*(unquote(request.cookies.get(f"metering_flash_{part}", "")) for part in Flash.__struct_fields__))


def set_flash(flash: Flash, request: Request, response: Response) -> Response:
    """Replaces any earlier flash message. An empty one clears it."""
    for part, text in msgspec.structs.asdict(flash).items():
        if text or f"metering_flash_{part}" in request.cookies:
            set_cookie(request, response, f"metering_flash_{part}", _encoded(text), 60 if text else 0)
    return response


def _encoded(text: str) -> str:
    """As much of the text as surely fits in a cookie."""
    return quote(text.encode()[:_MAX_FLASH_BYTES].decode(errors="ignore"), safe="")


def set_cookie(request: Request, response: Response, name: str, value: str, max_age_s: int) -> Response:
    # The header is trusted from anyone, since it can only make the cookie stricter.
    secure = request.scope["scheme"] == "https" or request.headers.get("x-forwarded-proto", "").startswith("https")
    response.set_cookie(name, value, max_age_s, path=ROOT, secure=secure, httponly=True, samesite="lax")
    return response
