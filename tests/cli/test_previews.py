"""A person at a terminal is asked before a change that cannot be undone. A script is not."""

import os
import pty
import subprocess
import sys

import pytest

from tests.support.databases import sqlite_only

pytestmark = sqlite_only


def is_revoked(api, key):
    return api.get(f"/keys/{key['id']}").json()["status"] == "revoked"


def test_a_preview_is_the_same_in_the_api_and_changes_nothing(api, cli):
    key = api.made("/keys", name="app")
    preview = api.delete(f"/keys/{key['id']}?preview=true").json()
    assert preview["effects"] and cli.json("keys", "revoke", key["id"], "--preview") == preview
    assert not is_revoked(api, key)
    cli("keys", "revoke", key["id"])
    assert is_revoked(api, key)


@pytest.mark.parametrize(
    ("options", "typed", "goes_ahead"), [([], "n", False), ([], "y", True), (["--yes"], "n", True)]
)
def test_a_terminal_is_asked(api, cli, options, typed, goes_ahead):
    key = api.made("/keys", name="app")
    ours, theirs = pty.openpty()
    os.write(ours, f"{typed}\n".encode())
    command = [sys.executable, "-m", "metering", "--config", cli.config_path, "keys", "revoke", key["id"], *options]
    ended = subprocess.run(command, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, timeout=60, check=False)
    os.close(ours), os.close(theirs)
    assert (is_revoked(api, key), ended.returncode == 0) == (goes_ahead, goes_ahead)
