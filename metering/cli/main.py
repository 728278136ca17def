"""The `metering` program. It imports only the modules of the command that is run; `shell` says how to declare one."""

import importlib
import io
import sys
from collections.abc import Sequence
from importlib.metadata import version
from importlib.util import find_spec
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from metering.cli.generated import can_be_typed, generate
from metering.cli.interruption import Interrupted
from metering.cli.plain_options import convert_plainly
from metering.cli.shell import ConfigOption, JsonOption, Shell, common_options, declared, printable
from metering.core.errors import Refusal
from metering.db import DatabaseUnavailable
from metering.operations import runner

# Each first word, with the help of its group and the modules in this package that declare its commands.
# An operation that none of them declares a command for gets a generated one.
COMMANDS = {
    "serve": ("Run the proxy, the API and the dashboard.", "serve"),
    "demo": ("Try it out on made-up data.", "demo"),
    "customers": ("Who is billed.", "customers"),
    "keys": ("API keys, which callers show the proxy.", "keys"),
    "tokens": ("Tokens for the API and the dashboard.", "tokens"),
    "sessions": ("Who is signed in to the dashboard.", "sessions"),
    "prices": ("What models cost and what they sell for.", "prices"),
    "catalogue": ("Providers' list prices.", "catalogue"),
    "exchange-rates": ("Rates for costs in other currencies.", "prices"),
    "rerate": ("Price past requests again.", "rerate"),
    "usage": ("Report usage.", "usage"),
    "refusals": ("Report refused requests.", "refusals"),
    "entries": ("The ledger's entries.", "entries", "entry"),
    "events": ("Usage that did not pass the proxy.", "events"),
    "adjustments": ("Fees, goodwill and true-ups.", "adjustments"),
    "end-users": ("The names of end users.", "adjustments"),
    "budgets": ("Limits on spending.", "budgets"),
    "credits": ("Prepaid credit and balances.", "credits"),
    "plans": ("Monthly fees, allowances, minimums and discounts.", "plans"),
    "subscriptions": ("Who holds which plan.", "plans"),
    "webhooks": ("Where alerts are sent.", "webhooks"),
    "seller": ("Who issues the invoices.", "seller"),
    "periods": ("Months: closing and archiving them.", "periods", "mail", "archives"),
    "invoices": ("Invoices and credit notes.", "invoices", "invoice_xml", "mail", "receivables"),
    "payments": ("What customers have paid.", "receivables", "bank_import"),
    "receivables": ("What is due, and how late it is.", "receivables"),
    "export": ("Files for other systems.", "exports", "accounting", "audit"),
    "reconcile": ("Compare the ledger with a provider's bill.", "reconcile"),
    "stripe": ("Hand invoices to Stripe.", "stripe"),
    "deferred": ("Batches and background responses that are not charged yet.", "deferred"),
    "set-aside": ("Records that the database rejected.", "set_aside"),
    "settlements": ("Settlements that are only in a server's log.", "settlements"),
    "audit": ("Who changed what.", "audit"),
    "verify": ("Check that every total agrees with the entries.", "verify"),
    "db": ("Back up or move the database.", "db"),
}


class _LazyGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        # An unknown word loads them all, so that Typer can suggest the nearest.
        for word in [cmd_name] if cmd_name in COMMANDS else COMMANDS:
            if word not in self.commands:
                self.commands.update(typer.main.get_group(_load(word)).commands)
                if word == "serve":
                    convert_plainly(self.commands[word])
        return self.commands.get(cmd_name)


def _load(word: str) -> typer.Typer:
    summary, *modules = COMMANDS[word]
    for module in modules:
        importlib.import_module(f"metering.cli.{module}")
    if find_spec(own := f"metering.operations.{word.replace('-', '_')}"):
        importlib.import_module(own)
    for name, operation in runner.declared.items():
        if name.startswith(f"{word} ") and name not in declared and word not in declared and can_be_typed(operation):
            generate(operation)
    root = typer.Typer(rich_markup_mode="markdown")
    if word in declared:
        root.command(word)(declared[word])
        return root
    group = typer.Typer(callback=common_options, no_args_is_help=True)
    for name, function in sorted(declared.items()):
        if name.startswith(f"{word} "):
            group.command(name.removeprefix(f"{word} "))(function)
    root.add_typer(group, name=word, help=summary)
    return root


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"metering {version('metering')}")
        raise typer.Exit


app = typer.Typer(cls=_LazyGroup, add_completion=False, no_args_is_help=True, rich_markup_mode="markdown")


@app.callback()
def _metering(
    context: typer.Context,
    config: ConfigOption = None,
    as_json: JsonOption = False,
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Meter the usage of model endpoints, keep it in a ledger, and bill for it."""
    common_options(context, config, as_json)


def main(arguments: Sequence[str] | None = None) -> None:
    """Always ends by raising `SystemExit`."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the terminal's encoding lacks must not end a command.
        sys.stdout.reconfigure(errors="backslashreplace")
    shell = Shell()
    try:
        convert_plainly(root := typer.main.get_command(app))
        root.main(arguments, prog_name="metering", obj=shell)
    except Interrupted as interruption:
        shell.end_progress()  # The signal may have come before the block that would end it had begun.
        _failure(interruption.message)
        sys.exit(interruption.exit_status)
    except DatabaseUnavailable as error:
        sys.exit(_failure(f"The database is not available: {error.cause}"))
    except Refusal as refusal:
        sys.exit(_failure(refusal.message))
    except OSError as error:
        sys.exit(_failure(f"{error.filename}: {error.strerror}." if error.filename else str(error)))
    finally:
        shell.close()


def _failure(message: str) -> int:
    print(f"metering: {printable(message)}", file=sys.stderr)
    return 1
