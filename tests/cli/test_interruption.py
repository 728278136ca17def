"""A command that writes files says what Ctrl-C has left. The signal comes with the first statement on a table."""

import signal

import pytest
import sqlalchemy as sa

from tests.support.databases import sqlite_only

pytestmark = sqlite_only


@pytest.mark.parametrize(("command", "table"), [("export audit.csv", "audit_log"), ("prices export", "prices")])
def test_a_stopped_export_leaves_no_file_and_names_it_as_text(cli, tmp_path, command, table):
    def interrupt(connection, cursor, statement, *_):
        if f"FROM {table}" in statement:
            signal.raise_signal(signal.SIGINT)

    (folder := tmp_path / "exports").mkdir()
    sa.event.listen(sa.Engine, "before_cursor_execute", interrupt)
    try:
        said = cli(*command.split(), "--output", folder / "\x1b.csv", code=130).err
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", interrupt)
    assert said == f"metering: Interrupted. {folder}/\\x1b.csv was not written. Run the command again.\n"
    assert list(folder.iterdir()) == []


def test_an_export_to_a_link_replaces_what_it_links_to(cli, tmp_path):
    (link := tmp_path / "latest.csv").symlink_to(tmp_path / "prices.csv")
    cli("prices", "export", "--output", link)
    assert link.is_symlink() and (tmp_path / "prices.csv").read_bytes()
