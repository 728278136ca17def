"""From settings to a running server."""

import logging
import os
import time

from metering.accounts.authentication import ADMIN_TOKEN_ENV
from metering.accounts.first_run import create_first_credentials
from metering.accounts.oidc_roles import client_secret_of, role_warnings
from metering.core.config import Config
from metering.db import DatabaseUnavailable
from metering.ledger.posting import Ledger
from metering.pricing.catalogue_store import upgrade_warning
from metering.server.logs import log_to_stdout
from metering.server.opening import LedgerFromCopy, open_for_serving
from metering.server.processes import listen, serve
from metering.server.welcome import greeting, url_of
from metering.upstreams.target import check

log = logging.getLogger(__name__)

_WAIT_FOR_DATABASE_S = 30


def start(config: Config, host: str, port: int, workers: int) -> None:
    """A wrong setting is refused before the first credentials are made, since those are shown only once."""
    log_to_stdout(config)
    if config.oidc:
        client_secret_of(config.oidc)
    with listen(host, port) as listener:
        ledger = _wait_for_ledger(config)
        if workers > 1:  # A single worker checks its upstreams before the greeting, but several start only after it.
            for upstream in config.upstreams:
                check(upstream)
        has_database = not isinstance(ledger, LedgerFromCopy)
        if has_database:
            _log_warnings(ledger)

        def greet() -> None:
            has_admin = bool(os.environ.get(ADMIN_TOKEN_ENV, "").strip())
            secrets = create_first_credentials(ledger.db, has_admin) if has_database else (None, None)
            print(greeting(config, url_of(listener), *secrets), flush=True)

        serve(ledger, listener, workers, greet)


def _log_warnings(ledger: Ledger) -> None:
    if warning := upgrade_warning(ledger.db):
        log.warning("%s", warning)
    for warning in role_warnings(ledger.db, ledger.config.oidc) if ledger.config.oidc else ():
        log.warning("%s", warning)


def _wait_for_ledger(config: Config) -> Ledger:
    """With no copy of the keys, the database is needed. It is often still starting too, so this retries for a while."""
    give_up_at = time.monotonic() + _WAIT_FOR_DATABASE_S
    logged_cause = None
    while True:
        try:
            return open_for_serving(config, renews_copy=True)
        except DatabaseUnavailable as error:
            if time.monotonic() > give_up_at:
                raise
            if error.cause != logged_cause:
                logged_cause = error.cause
                log.warning("Waiting up to %d s for the database: %s", _WAIT_FOR_DATABASE_S, logged_cause)
            time.sleep(0.5)
