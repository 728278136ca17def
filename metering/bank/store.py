"""Reads what the ledger holds that bears on a bank's file."""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from metering.accounts.tables import customers
from metering.bank.duplicates import NEAR
from metering.bank.matching import Books, Document
from metering.bank.statement import Transaction
from metering.billing.tables import invoices
from metering.core.times import now_ms, to_datetime
from metering.ledger.posting import Ledger
from metering.receivables.store import find_payments
from metering.receivables.tables import receivable_events as events
from metering.receivables.tables import receivables

_DOCUMENTS = sa.select(
    *invoices.c["number", "series", "customer_id", "total_nanos", "corrects"],
    *receivables.c["due_nanos", "written_off_nanos"],
).outerjoin(receivables, receivables.c.number == invoices.c.number)


def read_books(
    ledger: Ledger, connection: sa.Connection, transactions: Sequence[Transaction], ids: Mapping[int, str]
) -> Books:
    documents, series = {}, {ledger.config.invoices.prefix}
    for number, prefix, customer_id, total, corrects, due, written_off in connection.execute(_DOCUMENTS):
        owed = max(total, 0) if due is None else due + written_off
        documents[number] = Document(customer_id, total, owed, is_payable=corrects is None and total >= 0)
        series.add(prefix)
    wanted = set(ids.values())
    if days := [each.day for each in transactions if each.day]:
        near = events.c.received_on.between((min(days) - NEAR).isoformat(), (max(days) + NEAR).isoformat())
        wanted.update(connection.scalars(sa.select(events.c.payment_id).where(events.c.kind == "payment", near)))
    payments = find_payments(connection, list(wanted))
    return Books(
        currency=ledger.currency,
        today=to_datetime(now_ms(), ledger.zone).date(),
        documents=documents,
        series=series,
        customer_names={id: name or id for id, name in connection.execute(sa.select(*customers.c["id", "name"]))},
        payments=payments,
    )
