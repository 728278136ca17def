"""Stripe's ids for our customers and documents, and its refusals, kept apart for its test mode and its live mode."""

from typing import Literal

import sqlalchemy as sa

from metering.core.times import now_ms
from metering.db import Database, upsert
from metering.integrations.tables import stripe_failures, stripe_objects

LinkKind = Literal["customer", "document"]


def links_of(db: Database, mode: str, kind: LinkKind) -> dict[str, str]:
    query = sa.select(stripe_objects.c.our_id, stripe_objects.c.stripe_id).filter_by(mode=mode, kind=kind)
    with db.read() as connection:
        return {row.our_id: row.stripe_id for row in connection.execute(query)}


def link(db: Database, mode: str, kind: LinkKind, our_id: str, stripe_id: str) -> None:
    theirs = {"stripe_id": stripe_id, "linked_at_ms": now_ms()}
    with db.write() as connection:
        statement = upsert(connection, stripe_objects).values(mode=mode, kind=kind, our_id=our_id, **theirs)
        connection.execute(statement.on_conflict_do_update(index_elements=["mode", "kind", "our_id"], set_=theirs))


def record_failure(db: Database, mode: str, number: str, problem: str) -> None:
    with db.write() as connection:
        statement = upsert(connection, stripe_failures).values(mode=mode, number=number, problem=problem)
        connection.execute(
            statement.on_conflict_do_update(index_elements=["mode", "number"], set_={"problem": problem})
        )
