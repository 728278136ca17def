"""Checks the record of mail against the documents."""

from collections import Counter
from collections.abc import Iterator

import sqlalchemy as sa

from metering.billing.tables import invoices
from metering.integrations.mail.tables import mail_attempts
from metering.ledger.posting import Ledger


def mailed_documents(ledger: Ledger, connection: sa.Connection) -> Iterator[str]:
    """Each attempt to send mail is of an issued document, whose attempts are numbered with no gap."""
    keys = mail_attempts.c.number, mail_attempts.c.attempt
    query = sa.select(*keys, invoices.c.position).outerjoin(invoices, invoices.c.number == mail_attempts.c.number)
    last: Counter[str] = Counter()
    for number, attempt, position in connection.execute(query.order_by(*keys)):
        if position is None:
            yield f"Attempt {attempt} to mail {number} is of no issued document."
        if attempt != last[number] + 1:
            yield f"Attempt {last[number] + 1} to mail {number} is missing."
        last[number] = attempt


checks = [mailed_documents]
