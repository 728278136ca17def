"""A real SMTP server on this machine, and what it has received.

    with mail_server(tls="starttls", login=("user", "secret")) as server:
        server.replies["RCPT ap@example.com"] = "550 5.1.1 No such user"

`server.url` is its URL, without credentials. A reply may also be a coroutine function, which gets aiosmtpd's protocol.
Its certificate is from `authority()`.
"""

import asyncio
import contextlib
import email
import email.policy
import functools
import ssl
import threading
from types import SimpleNamespace

import trustme
from aiosmtpd.smtp import SMTP, AuthResult

URL_ENV = "TEST_SMTP_URL"
EMAIL = {"smtp_url_env": URL_ENV, "from": "Example GmbH <billing@example.com>"}


@functools.cache
def authority():
    return trustme.CA()


class Mailbox:
    def __init__(self):
        self.received, self.replies, self.logins = [], {}, []
        self.connections, self.most_per_connection, self.at_the_limit = 0, None, "421 4.7.0 Too many messages"

    @property
    def recipients(self):
        return [address for each in self.received for address in each.recipients]

    async def handle_MAIL(self, smtp, session, envelope, address, options):
        smtp.messages = getattr(smtp, "messages", 0) + 1
        if self.most_per_connection and smtp.messages > self.most_per_connection:
            return await self._give(self.at_the_limit, smtp)
        return await self._reply(smtp, "MAIL") or setattr(envelope, "mail_from", address) or "250 OK"

    async def handle_RCPT(self, smtp, session, envelope, address, options):
        return await self._reply(smtp, f"RCPT {address}", "RCPT") or envelope.rcpt_tos.append(address) or "250 OK"

    async def handle_DATA(self, smtp, session, envelope):
        if refusal := await self._reply(smtp, "DATA"):
            return refusal
        message = email.message_from_bytes(envelope.original_content, policy=email.policy.default)
        self.received.append(
            SimpleNamespace(
                sender=envelope.mail_from,
                recipients=envelope.rcpt_tos,
                message=message,
                text=message.get_body().get_content().replace("\r\n", "\n"),
                files={part.get_filename(): part.get_content() for part in message.iter_attachments()},
                was_encrypted=smtp.transport.get_extra_info("ssl_object") is not None,
            )
        )
        return await self._reply(smtp, "QUEUED") or "250 OK"

    async def _reply(self, smtp, *steps):
        return await self._give(next(filter(None, map(self.replies.get, steps)), None), smtp)

    @staticmethod
    async def _give(reply, smtp):
        return await reply(smtp) if callable(reply) else reply


async def hang_up(smtp):
    smtp.transport.abort()
    await asyncio.Future()


async def stall(smtp):
    await asyncio.Future()


async def drip(smtp):
    while True:
        smtp.transport.write(b"2")
        await asyncio.sleep(0.05)


@contextlib.contextmanager
def mail_server(tls=None, login=None, certified="127.0.0.1", **options):
    """`tls` is `starttls` or `implicit`. Other keywords are aiosmtpd's."""
    mailbox, loop, context = Mailbox(), asyncio.new_event_loop(), None
    if tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority().issue_cert(certified).configure_cert(context)

    def authenticate(smtp, session, envelope, mechanism, given):
        mailbox.logins.append(pair := (given.login.decode(), given.password.decode()))
        return AuthResult(success=pair == login, handled=False, message=None if pair == login else f"535 Not {pair}")

    def connect():
        mailbox.connections += 1
        secured = {"tls_context": context, "require_starttls": True} if tls == "starttls" else {}
        signing_in = {"authenticator": authenticate, "auth_require_tls": False} if login else {}
        return SMTP(mailbox, hostname="mail.example", loop=loop, **secured, **signing_in, **options)

    async def stop():
        listener.close()
        for task in (others := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    listening = loop.create_server(connect, "127.0.0.1", 0, ssl=context if tls == "implicit" else None)
    listener = loop.run_until_complete(listening)
    mailbox.url = f"smtp{'s' * (tls == 'implicit')}://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield mailbox
    finally:
        asyncio.run_coroutine_threadsafe(stop(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
