"""Creates an admin token and a key when a server first starts on a database."""

import sqlalchemy as sa

from metering.accounts.keys import NewKey, create_key
from metering.accounts.tables import api_keys, first_run
from metering.accounts.tokens import NewToken, active_admins, create_token
from metering.core.times import now_ms
from metering.db import Database, upsert


def create_first_credentials(db: Database, admin_token_is_set: bool) -> tuple[str | None, str | None]:
    """Returns the secrets of a new admin token and a new key, but only to the first caller on this database.

    Neither is made where the operator has already provided one.
    """
    with db.read() as connection:
        if connection.scalar(sa.select(first_run.c.id)):
            return None, None
    admin_secret = key_secret = None
    with db.write() as connection:
        claim = upsert(connection, first_run).values(id=1, at_ms=now_ms()).on_conflict_do_nothing()
        if not connection.scalar(claim.returning(first_run.c.id)):
            return None, None
        if not admin_token_is_set and not active_admins(connection):
            _, admin_secret = create_token(connection, NewToken(name="First admin token", role="admin"))
        if not connection.scalar(sa.select(api_keys.c.id).limit(1)):
            _, key_secret = create_key(connection, NewKey(name="First key"))
    return admin_secret, key_secret
