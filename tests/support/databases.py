"""Marks that choose the databases of a test, or of a file as its `pytestmark`.

Without one, a test runs on both, unless its folder's conftest.py chooses.
"""

import pytest

sqlite_only = pytest.mark.parametrize("database", ["sqlite"])
postgresql_only = pytest.mark.parametrize("database", ["postgresql"])
both_databases = pytest.mark.parametrize("database", ["sqlite", "postgresql"])
