"""A server for a whole module or folder of tests, which saves starting one for each."""

import contextlib

import msgspec
import pytest

from metering.core.config import Config
from metering.wiring.ledger import open_ledger
from tests.support.service import Service, running


@contextlib.contextmanager
def shared_server(data_dir, env=(), **settings):
    """A `Service` on the SQLite database in `data_dir`. The variables of `env` are set while it runs."""
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        for name, value in dict(env).items():
            patch.setenv(name, value)
        ledger = open_ledger(msgspec.convert({"data_dir": data_dir, "shutdown_grace_s": 0, **settings}, Config))
        stack.callback(ledger.db.close)
        yield Service(ledger, stack.enter_context(running(ledger)), stack).prepare()
