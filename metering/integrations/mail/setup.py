"""The mail server and the sender, from `[email]` and the environment variable that it names."""

import os
import re
from email.utils import getaddresses
from urllib.parse import unquote, urlsplit

import msgspec

from metering.core.config import Config, Email
from metering.core.errors import Conflict
from metering.integrations.mail.addresses import one_line, plain_address

_PORTS = {"smtp": 25, "smtps": 465}


class NotSetUp(Conflict):
    code = "mail_not_set_up"


class Server(msgspec.Struct, frozen=True, kw_only=True):
    host: str
    port: int
    implicit_tls: bool
    starttls: bool
    user: str | None
    password: str
    timeout_s: float

    def __repr__(self) -> str:
        """Without the credentials, so that it can stand in any message or traceback."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def allows_clear_text(self, is_on_this_machine: bool) -> bool:
        return not self.starttls or (is_on_this_machine and self.user is None)


class Sender(msgspec.Struct, frozen=True):
    name: str
    address: str

    @property
    def domain(self) -> str:
        return self.address.rpartition("@")[2]


class Setup(msgspec.Struct, frozen=True):
    server: Server
    sender: Sender


def setup_of(config: Config) -> Setup:
    """Raises `NotSetUp`. Nothing else needs mail, so a mistake here does not stop the service from starting."""
    if config.email is None:
        raise NotSetUp("No mail server is set. Add [email] to the settings, with smtp_url_env and from, and restart.")
    return Setup(_server(config.email), _sender(config.email.sender))


def what_is_missing(config: Config) -> str | None:
    try:
        setup_of(config)
    except NotSetUp as refusal:
        return refusal.message
    return None


def _sender(text: str) -> Sender:
    found = getaddresses([text])
    if len(found) != 1 or not (address := plain_address(found[0][1])):
        raise NotSetUp(
            "email.from must be one address, such as billing@example.com or Example GmbH <billing@example.com>. "
            "Put a name that has a comma in double quotes."
        )
    return Sender(one_line(found[0][0]), address)


def _server(settings: Email) -> Server:
    name = settings.smtp_url_env
    if not (text := os.environ.get(name, "").strip()):
        raise NotSetUp(f"The environment variable {name}, which email.smtp_url_env names, is not set.")
    # No part of the URL is quoted: in one that is malformed, any part may be the password.
    malformed = NotSetUp(
        f"{name} must look like smtp://user:password@host:587 or smtps://user:password@host. "
        "Percent-encode the user and the password, such as %2F for / and %23 for #."
    )
    try:
        url = urlsplit(text)
        host, port = (url.hostname or "").encode("idna").decode(), url.port
        user, password = (unquote(part or "", errors="strict") for part in (url.username, url.password))
    except ValueError:
        raise malformed from None
    has_more = url.path not in ("", "/") or url.query or url.fragment
    if url.scheme not in _PORTS or not re.fullmatch(r"[\w.:-]+", host) or port == 0 or has_more:
        raise malformed
    if bool(user) != bool(password) or not text.isprintable():
        raise malformed
    return Server(
        host=host,
        port=port or _PORTS[url.scheme],
        implicit_tls=url.scheme == "smtps",
        starttls=settings.starttls,
        user=user or None,
        password=password,
        timeout_s=settings.timeout_s,
    )
