"""`open_session(ledger)` gives the id of a new session of the operator, for a test that serves no dashboard."""

from metering.accounts.access import OPERATOR
from metering.accounts.sessions import Client, begin_with_credential, list_sessions


def open_session(ledger):
    with ledger.db.write() as connection:
        begin_with_credential(connection, OPERATOR, "the admin token", Client("192.0.2.1", "a browser"))
        return list_sessions(connection)[0].id
