'''How a command is declared, and what it is given: the ledger, and ways to print.

    @command("budgets list")
    def list_budgets(shell: Shell, hard: Annotated[bool, typer.Option(help="Only hard ones.")] = False) -> None:
        """List budgets."""
        shell.show(find(shell.ledger, hard), "id", "limit", "spent")

A name is one word, or a group and a word, and any module that `main.COMMANDS` lists for a group may add to it. The
parameters after `shell` are Typer's. Every command also takes `--config` and `--json`. To fail, raise a `Refusal`.
A command that changes something is generated from its operation, or else calls `shell.run` with it.
If that operation has a preview, `previews=True` gives the command `--preview` and `--yes`.
'''

import getpass
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import msgspec
import typer

from metering.accounts.access import OPERATOR
from metering.core.config import Config, load_config
from metering.core.errors import NotFound
from metering.core.phrases import as_text
from metering.ledger.posting import Ledger
from metering.operations.runner import Actor, Input, Operation, Outcome, Preview, Result

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress


Function = TypeVar("Function", bound=Callable[..., None])

ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The settings. By default metering.toml, if it exists.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
PreviewOption = Annotated[bool, typer.Option("--preview", help="Say what would follow, and change nothing.")]
YesOption = Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation. Only a terminal is ever asked.")]

_NUMBER = re.compile(r"[-<]?[0-9][0-9,.]*%?|")
_GAP = "   "

declared: dict[str, Callable[..., None]] = {}


class Shell:
    def __init__(self) -> None:
        self.config_path: Path | None = None
        self.json = False
        self.only_previews = self.asks_first = False
        self._bar: Progress | None = None
        self._outcomes: list[Outcome[Any]] = []
        self._on_progress: Callable[[float], None] = lambda share: None

    @cached_property
    def config(self) -> Config:
        return load_config(self.config_path)

    @cached_property
    def ledger(self) -> Ledger:
        from metering.wiring.ledger import open_ledger

        missing_file = self._missing_file()
        ledger = open_ledger(self.config)
        if missing_file:
            print(printable(f"Started a new ledger in {missing_file}."), file=sys.stderr)
        return ledger

    def require_ledger(self) -> Ledger:
        """Refuses to create a new ledger, for a command whose success on an empty one would mislead."""
        self.require_database()
        return self.ledger

    def require_database(self) -> None:
        if missing_file := self._missing_file():
            raise NotFound(f"There is no ledger at {missing_file}. Pass the server's --config.")

    @cached_property
    def console(self) -> "Console":
        from rich.console import Console

        # In a pipe, a row stays on one line however long it is.
        return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 10_000)

    @property
    def actor(self) -> Actor:
        try:
            user = getpass.getuser()
        except (KeyError, OSError):  # A container may run as a user that has no name.
            user = f"uid {os.getuid()}"
        return Actor(msgspec.structs.replace(OPERATOR, name=user), "cli", self._on_progress)

    def run(self, operation: Operation[Input, Result], /, *args: Input.args, **kwargs: Input.kwargs) -> Result:
        """Its warnings and notes are printed when the command ends, after whatever it shows of the result."""
        actor = self.actor
        if self.only_previews or self.asks_first:
            self._confirm(operation.preview(self.ledger, actor, *args, **kwargs))
        outcome = operation.run(self.ledger, actor, *args, **kwargs)
        self._outcomes.append(outcome)
        return outcome.result

    def _confirm(self, preview: Preview) -> None:
        """Ends the command, unless the change is to go ahead."""
        if not (preview or self.only_previews):
            return
        self.end_progress()
        if self.json and self.only_previews:
            self.show(preview)
            raise typer.Exit
        options = [f"With --{name.replace('_', '-')}: {label}" for name, label in preview.options.items()]
        for line in [*preview.effects, *options] if preview else ["There is nothing to confirm."]:
            self.say(line)
        self.warn(*preview.warnings)
        if self.only_previews:
            raise typer.Exit
        typer.confirm("Go ahead?", abort=True, err=True)
        if self._bar:
            self._bar.start()

    def show(self, result: object, *columns: str) -> None:
        """Prints a list as a table and one object as a line to a field. JSON has every field, whatever `columns` is."""
        value = msgspec.to_builtins(result)
        if self.json:
            print(msgspec.json.format(msgspec.json.encode(value)).decode())
        elif isinstance(value, dict):
            names = columns or list(value)
            width = max(map(len, names), default=0)
            for name in names:
                print(f"{printable(name):{width}}  {_cell(value.get(name))}".rstrip())
        elif value:
            names = columns or list(value[0])
            self.table(list(names), [[row.get(name) for name in names] for row in value])
        else:
            self.say("There are none.")

    def table(self, headings: list[str], rows: list[list[Any]]) -> None:
        """Columns of numbers are set to the right."""
        from rich import box
        from rich.cells import cell_len
        from rich.table import Table

        cells = [[printable(heading) for heading in headings], *([_cell(value) for value in row] for row in rows)]
        columns = list(zip(*cells, strict=True))
        numeric = [all(map(_NUMBER.fullmatch, column[1:])) for column in columns]
        widths = [max(map(cell_len, column)) for column in columns]
        if (width := sum(widths) + len(_GAP) * (len(widths) - 1)) > self.console.width:
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for heading, is_numeric in zip(cells[0], numeric, strict=True):
                table.add_column(heading, justify="right" if is_numeric else "left", overflow="fold")
            for row in cells[1:]:
                table.add_row(*row)
            self.console.print(table)
            return

        # Rich takes over a millisecond for a row, so it is left only the tables whose cells must be folded.
        def padded(text: str, width: int, is_numeric: bool) -> str:
            spaces = " " * (width - cell_len(text))
            return spaces + text if is_numeric else text + spaces

        first, *others = (_GAP.join(map(padded, row, widths, numeric)) for row in cells)
        self.console.print(first, style="bold")
        print(("-" if self.console.options.ascii_only else "─") * width, *others, sep="\n")

    def say(self, line: str) -> None:
        """A line for a person. With `--json` it goes to stderr."""
        print(printable(line), file=sys.stderr if self.json else sys.stdout)

    def warn(self, *lines: str) -> None:
        for line in lines:
            print(f"Warning: {printable(line)}", file=sys.stderr)

    @contextmanager
    def progress(self, description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """A bar on stderr, if that is a terminal. An operation moves it, as does calling what this yields."""
        if not sys.stderr.isatty():
            yield lambda amount: None
            return

        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            self._bar = bar
            task = bar.add_task(escape(printable(description)), total=total)
            self._on_progress = lambda share: bar.update(task, total=1, completed=share)
            yield lambda amount: bar.advance(task, amount)

    def end_progress(self) -> None:
        if self._bar:
            self._bar.stop()

    def close(self) -> None:
        for outcome in self._outcomes:
            for note in outcome.notes:
                self.say(note)
            self.warn(*outcome.warnings)
        if "ledger" in vars(self):
            self.ledger.db.close()

    def _missing_file(self) -> str | None:
        scheme, _, path = self.config.database.partition(":///")
        return path if scheme == "sqlite" and not Path(path).exists() else None


def printable(text: str) -> str:
    """Escapes control characters, which a terminal would otherwise act on."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def common_options(context: typer.Context, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    shell = context.obj
    shell.config_path = config or shell.config_path
    shell.json |= as_json


def _preview_options(context: typer.Context, preview: PreviewOption = False, yes: YesOption = False) -> None:
    context.obj.only_previews = preview
    context.obj.asks_first = not yes and sys.stdin.isatty() and sys.stderr.isatty()


def command(name: str, *, previews: bool = False) -> Callable[[Function], Function]:
    def declare(function: Function) -> Function:
        def run(context: typer.Context, config: Path | None, as_json: bool, **arguments: Any) -> None:
            common_options(context, config, as_json)
            if previews:
                _preview_options(context, arguments.pop("preview"), arguments.pop("yes"))
            function(context.obj, **arguments)

        # Typer reads a command's parameters from its signature, so the common ones are joined to the function's own.
        _, *own = inspect.signature(function, eval_str=True).parameters.values()
        if previews:
            own += list(inspect.signature(_preview_options).parameters.values())[1:]
        common = inspect.signature(common_options).parameters.values()
        parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *common)]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        run.__doc__ = function.__doc__
        declared[name] = run
        return function

    return declare


def _cell(value: Any) -> str:
    return printable(as_text(value))
