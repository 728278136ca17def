"""Lets all the ledgers of a test process share the SQL that SQLAlchemy has compiled.

Each engine has a cache of its own. That suits a server, which has one engine. Here every test and every command
makes a new one, and compiling the same statements again would take longer than running them.
"""

from functools import partial

import pytest
import sqlalchemy as sa


class _ByKindOfDatabase(sa.util.LRUCache):
    """SQLAlchemy's keys begin with the engine's own dialect object. These begin with that dialect's name."""

    def get(self, key, default=None):
        return super().get((key[0].name, *key[1:]), default)

    def __setitem__(self, key, compiled):
        super().__setitem__((key[0].name, *key[1:]), compiled)


@pytest.fixture(scope="session", autouse=True)
def _share_compiled_sql():
    options = {"compiled_cache": _ByKindOfDatabase(2_000)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sa, "create_engine", partial(sa.create_engine, execution_options=options))
        yield
