"""Hands messages to a mail server over one connection, and says what became of each."""

import base64
import ipaddress
import re
import smtplib
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from metering.integrations.mail.addresses import one_line
from metering.integrations.mail.setup import Server, Setup

Kind = Literal["refused", "deferred", "outage", "unknown"]
"""`refused` and `deferred` concern one message, for good or for now. `outage` concerns all that would follow."""

_CLOSING, _NEEDS_SIGN_IN = 421, 530
_MAX_REPLY_CHARS = 300
_QUIT_S = 2


class NotSent(Exception):
    def __init__(self, kind: Kind, problem: str, *, may_be_the_connection: bool = False) -> None:
        super().__init__(problem)
        self.kind, self.problem, self.may_be_the_connection = kind, problem, may_be_the_connection


class Session:
    """It connects at first use, and again when the server ends a connection that has already carried a message."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._connection: _Connection | None = None

    def connect(self) -> "_Connection":
        """Raises `NotSent`."""
        self._connection = self._connection or _Connection(self._setup.server, self._setup.sender.domain)
        return self._connection

    def send(self, recipient: str, content: bytes) -> None:
        """Returns once the server has accepted the message. Raises `NotSent` otherwise."""
        connection = self.connect()
        was_used = connection.is_used
        try:
            connection.send(self._setup.sender.address, recipient, content)
        except NotSent as failure:
            # Servers limit the messages of one connection, and each says so in its own way.
            tries_again = was_used and failure.may_be_the_connection
            if tries_again or failure.kind in ("outage", "unknown"):
                self._connection = None
                connection.close()
            if not tries_again:
                raise
            self.send(recipient, content)

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.quit()


class _Client(smtplib.SMTP):
    """On a socket that is already connected, so that a time limit covers the greeting too."""

    def __init__(self, connected: socket.socket, server: Server, own_name: str) -> None:
        self._connected = connected
        super().__init__(server.host, server.port, own_name)

    def _get_socket(self, *_: object) -> socket.socket:
        return self._connected


class _Connection:
    def __init__(self, server: Server, own_name: str) -> None:
        self.is_used = False
        self._server, self._name = server, f"The mail server at {server!r}"
        self._needs_reset = False
        self._client: _Client
        try:
            self._socket = socket.create_connection((server.host, server.port), server.timeout_s)
        except OSError as error:
            raise NotSent("outage", f"{self._name} cannot be reached: {error.strerror or error}.") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            with self._within(server.timeout_s):
                self._open(own_name)
        except OSError as error:
            self.close()
            raise NotSent("outage", self._cause(error)) from None
        except NotSent:
            self.close()
            raise

    def send(self, sender: str, recipient: str, content: bytes) -> None:
        self.is_used, client = True, self._client
        # `sendmail` would not tell a connection that is lost before the end of the data from one that is lost after.
        try:
            with self._within(self._server.timeout_s):
                if self._needs_reset:
                    client.rset()
                self._needs_reset = True
                self._expect(client.mail(sender), (250,), f"the sender {sender}", concerns_all=True)
                self._expect(client.rcpt(recipient), (250, 251), recipient)
                self._expect(client.docmd("DATA"), (354,), "the message")
                client.send(re.sub(rb"(?m)^\.", b"..", content))
        except OSError as error:
            raise NotSent("outage", self._cause(error), may_be_the_connection=not _is_timeout(error)) from None
        try:
            with self._within(self._server.timeout_s):
                reply = client.docmd(".")
        except OSError as error:
            raise _unknown(self._cause(error)) from None
        if reply[0] != 250 and not 400 <= reply[0] < 600:
            raise _unknown(f"{self._name} gave an answer that is not understood.")
        self._expect(reply, (250,), "the message")
        self._needs_reset = False

    def quit(self) -> None:
        with suppress(OSError), self._within(min(_QUIT_S, self._server.timeout_s)):
            self._client.quit()
        self.close()

    def close(self) -> None:
        if hasattr(self, "_client"):
            self._client.close()
        self._socket.close()

    def _open(self, own_name: str) -> None:
        server, stream = self._server, self._socket.dup()
        is_local = ipaddress.ip_address(stream.getpeername()[0]).is_loopback
        if server.implicit_tls:
            stream = ssl.create_default_context().wrap_socket(stream, server_hostname=server.host)
        self._client = client = _Client(stream, server, own_name)
        client.ehlo_or_helo_if_needed()
        if not server.implicit_tls and server.starttls and client.has_extn("starttls"):
            client.starttls(context=ssl.create_default_context())
            client.ehlo_or_helo_if_needed()
        elif not server.implicit_tls and not server.allows_clear_text(is_local):
            raise NotSent(
                "outage",
                f"{self._name} offers no STARTTLS, so {'the password' if server.user else 'the mail'} would travel "
                "in the clear. Use smtps:// or another port, or allow it with email.starttls = false.",
            )
        if server.user:
            self._sign_in(server.user, server.password)

    def _sign_in(self, user: str, password: str) -> None:
        """`login` takes only ASCII. The server's words are left out, since they may repeat what it was sent."""
        offered = self._client.esmtp_features.get("auth", "").upper().split()
        if "PLAIN" in offered:
            code, _ = self._client.docmd("AUTH PLAIN", _base64(f"\0{user}\0{password}"))
        elif "LOGIN" in offered:
            code, _ = self._client.docmd("AUTH LOGIN")
            for answer in (user, password):
                if code == 334:
                    code, _ = self._client.docmd(_base64(answer))
        else:
            raise NotSent(
                "outage", f"{self._name} offers neither AUTH PLAIN nor AUTH LOGIN. Try a URL with no user and password."
            )
        if code != 235:
            raise NotSent("outage", f"{self._name} refused the user and password, with code {code}. Check the URL.")

    def _expect(self, reply: tuple[int, bytes], good: tuple[int, ...], what: str, concerns_all: bool = False) -> None:
        code = reply[0]
        if code in good:
            return
        kind: Kind = "deferred" if 400 <= code < 500 else "refused"
        if concerns_all or code in (_CLOSING, _NEEDS_SIGN_IN) or not 400 <= code < 600:
            kind = "outage"
        problem = f"{self._name} refused {what}{' for now' * (kind == 'deferred')}: {_quoted(*reply)}"
        raise NotSent(kind, problem, may_be_the_connection=kind != "refused")

    @contextmanager
    def _within(self, limit_s: float) -> Iterator[None]:
        """A socket's own timeout starts again with each byte, so a timer cuts the connection."""
        is_late = threading.Event()

        def cut() -> None:
            is_late.set()
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(limit_s, cut)
        timer.start()
        try:
            yield
        except (OSError, NotSent):
            if is_late.is_set():
                raise TimeoutError from None
            raise
        finally:
            timer.cancel()

    def _cause(self, error: OSError) -> str:
        if _is_timeout(error):
            hint = " Port 465 needs smtps://." if self._server.port == 465 and not self._server.implicit_tls else ""
            return f"{self._name} did not answer within {self._server.timeout_s:g} seconds.{hint}"
        if isinstance(error, ssl.SSLCertVerificationError):
            return (
                f"{self._name} has a certificate that is not trusted: {error.verify_message.rstrip('.')}. "
                "For a private CA, set SSL_CERT_FILE."
            )
        if isinstance(error, ssl.SSLError):
            return f"{self._name} failed to set up TLS: {error.reason}. A port with STARTTLS needs smtp://."
        if isinstance(error, smtplib.SMTPResponseException):
            return f"{self._name} refused the connection: {_quoted(error.smtp_code, error.smtp_error)}"
        return f"{self._name} closed the connection."


def _is_timeout(error: OSError) -> bool:
    """smtplib reports a socket's timeout as a lost connection."""
    return isinstance(error, TimeoutError) or isinstance(error.__context__, TimeoutError)


def _unknown(cause: str) -> NotSent:
    return NotSent("unknown", f"{cause} It had the whole message by then, and may have delivered it.")


def _quoted(code: int, text: bytes | str) -> str:
    words = one_line(text.decode(errors="replace") if isinstance(text, bytes) else text)
    return f"{code} {words[:_MAX_REPLY_CHARS]}".rstrip(". ") + "."


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
