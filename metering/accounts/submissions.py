"""Makes a form idempotent on every replica: the first submission acts, and a repeat gets the first one's result.

A result may hold a new key's secret. So it is encrypted with a key that only the browser's request can give.
"""

import base64
import hmac
import time

import sqlalchemy as sa

from metering.core.errors import Conflict
from metering.core.times import now_ms
from metering.db import Database, metadata, upsert

KEPT_MS = 24 * 3_600_000
REPLAYED_S = 60
"""For this long a repeat is answered like the first. After that it is only refused, so no secret is shown again."""
WAIT_S = 60

form_submissions = sa.Table(
    "form_submissions",
    metadata,
    sa.Column("digest", sa.LargeBinary, primary_key=True),
    sa.Column("sent_at_ms", sa.BigInteger, nullable=False),
    sa.Column("result", sa.LargeBinary),
)


def is_first_use(connection: sa.Connection, digest: bytes) -> bool:
    """Records the digest of something that may be sent only once, and remembers it for a day."""
    connection.execute(form_submissions.delete().where(form_submissions.c.sent_at_ms < now_ms() - KEPT_MS))
    insert = upsert(connection, form_submissions).values(digest=digest, sent_at_ms=now_ms())
    return connection.scalar(insert.on_conflict_do_nothing().returning(form_submissions.c.digest)) is not None


class Submission:
    def __init__(self, db: Database, credential: str, content: bytes) -> None:
        """`content` stands for all that the form sent, with a random id of the page's among it."""
        from cryptography.fernet import Fernet

        both = hmac.digest(credential.encode(), content, "sha512")
        self._db, self._digest, self._cipher = db, both[:32], Fernet(base64.urlsafe_b64encode(both[32:]))
        self._is_this = form_submissions.c.digest == self._digest

    def claim(self) -> bytes | None:
        """None for the first submission, which must then `finish` or `release`. A repeat waits for that."""
        deadline = time.monotonic() + WAIT_S
        while time.monotonic() < deadline:
            with self._db.read() as connection:
                known = connection.execute(form_submissions.select().where(self._is_this)).first()
            if known is None and self._insert():
                return None
            if known is not None and known.result is not None:
                return self._replay(known.result)
            if known is not None and known.sent_at_ms < now_ms() - WAIT_S * 1000:
                break
            time.sleep(0.05)
        raise Conflict("This form was sent before, and may still be at work. Check the result before you resend it.")

    def finish(self, result: bytes) -> None:
        with self._db.write() as connection:
            encrypted = self._cipher.encrypt_at_time(result, now_ms() // 1000)
            connection.execute(form_submissions.update().where(self._is_this).values(result=encrypted))

    def release(self) -> None:
        """For a submission that changed nothing, and so may be sent again."""
        with self._db.write() as connection:
            connection.execute(form_submissions.delete().where(self._is_this))

    def _insert(self) -> bool:
        with self._db.write() as connection:
            return is_first_use(connection, self._digest)

    def _replay(self, encrypted: bytes) -> bytes:
        if self._cipher.extract_timestamp(encrypted) < now_ms() // 1000 - REPLAYED_S:
            raise Conflict("This form was sent before, and that worked. Send it again only if you want it done twice.")
        return self._cipher.decrypt(encrypted)
