"""The manual lists the real commands, and the examples in its guides run."""

import re
import shlex
from pathlib import Path

import typer

from metering.cli.main import app
from tests.support.databases import sqlite_only

DOCS = Path(__file__).parents[2] / "docs"
# In the order in which a reader follows them. The month-end guide has a test of its own.
GUIDES = ["configuration", "plans", "pricing", "budgets", "credit", "webhooks", "reporting", "cli"]


def real_commands():
    root = typer.main.get_command(app)
    for word in root.list_commands(None):
        command = root.get_command(None, word)
        for name, each in getattr(command, "commands", {"": command}).items():
            yield f"{word} {name}".strip(), each


def blocks(guide, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / f"{guide}.md").read_text(), re.DOTALL)


def test_the_manual_lists_every_command_with_its_flags():
    listed = {}
    for section in (DOCS / "reference" / "commands.md").read_text().split("\n## `metering ")[1:]:
        options = " ".join(re.findall(r"^\| `(.*?)`", section, re.MULTILINE))
        listed[section.partition("`")[0]] = set(re.findall(r"--[\w-]+", options))
    real = {
        name: {flag for each in command.params for flag in each.opts + each.secondary_opts if flag[:2] == "--"}
        - {"--config", "--json"}
        for name, command in real_commands()
    }
    assert listed == real


@sqlite_only
def test_the_guides_commands_run(new_ledger, cli_for, clock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clock("2026-11-02")
    cli = cli_for(new_ledger(currency="EUR"))
    for guide in GUIDES:
        examples = "".join(blocks(guide, "sh")).splitlines()
        assert examples
        for example in examples:
            program, *words = shlex.split(example, comments=True)
            assert program == "metering"
            cli(*words)


@sqlite_only
def test_the_guides_sample_files_are_accepted(cli, clock, tmp_path):
    clock("2026-12-02T09:00:00Z")
    key_id = cli.json("keys", "create", "--name", "batch")["id"]
    for guide, command in {
        "pricing": "prices import",
        "reporting": "events import",
        "reconciliation": "reconcile",
    }.items():
        (sample,) = blocks(guide, "csv")
        (tmp_path / "sample.csv").write_text(sample.replace("key_…", key_id))
        cli(*command.split(), str(tmp_path / "sample.csv"))
    assert len(cli.json("prices", "list")) == 3
    assert [entry["request_id"] for entry in cli.json("entries", "list")] == [f"evt:{key_id}:job-7"]
