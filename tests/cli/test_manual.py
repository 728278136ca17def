import re
import shlex
from pathlib import Path

import pytest
import typer

from metering.cli.main import COMMANDS, app

MANUAL = (Path(__file__).parents[2] / "docs" / "cli.md").read_text()


def real_commands():
    root = typer.main.get_command(app)
    for word in COMMANDS:
        command = root.get_command(None, word)
        for name, each in getattr(command, "commands", {"": command}).items():
            yield f"{word} {name}".strip(), each


def flags_in(text):
    return set(re.findall(r"`(--[\w-]+)`", text))


def test_the_manual_lists_every_command_with_its_flags():
    filters = flags_in(MANUAL.partition("## Filters")[2].partition("\n## ")[0])
    listed = {
        name.strip(): flags_in(options) | (filters if "filters" in options else set())
        for name, options in re.findall(r"^\| `([a-z][a-z .-]*)[^`]*` \|([^|]*)\|", MANUAL, re.MULTILINE)
    }
    real = {
        name: {flag for each in command.params for flag in each.opts[:1] + each.secondary_opts if flag[:2] == "--"}
        - {"--config", "--json"}
        for name, command in real_commands()
    }
    assert listed == real


@pytest.mark.parametrize("database", ["sqlite"])
def test_the_manuals_examples_run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"^metering (.*)", MANUAL, re.MULTILINE)
    assert examples
    for example in examples:
        cli(*shlex.split(example))
