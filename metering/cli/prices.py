"""Commands for prices."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from metering.cli.shell import Shell, command
from metering.core.errors import Invalid
from metering.core.times import format_time, now_ms, parse_time
from metering.pricing import Subject, book_of, check_provider, prices, provider_of
from metering.pricing.explanation import Verdict, explain
from metering.pricing.forms import PriceForm, PriceView, price_view
from metering.pricing.price_import import import_prices
from metering.reports.warnings import price_warnings
from metering.usage.units import UNITS

Customer = Annotated[str | None, typer.Option("--customer", "--customer-id", help="The customer's id.")]
Upstream = Annotated[str | None, typer.Option(help="The upstream's name.")]
Tier = Annotated[str | None, typer.Option("--service-tier", "--tier", help="The service tier, as it is served.")]
Start = Annotated[str | None, typer.Option("--effective-from", "--from", help="A date or a time.")]
PerMillion = Annotated[str | None, typer.Option(metavar="RATE", help="For a million tokens.")]
PerUse = Annotated[str | None, typer.Option(metavar="RATE", help="For one.")]
ModelArgument = Annotated[str | None, typer.Argument(metavar="MODEL", help="The model's whole name.")]
ModelOption = Annotated[str | None, typer.Option("--model", help="The same as the argument.")]


def _with_rate_options(function: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer an option for each unit in place of `**rates`."""
    *named, _ = inspect.signature(function).parameters.values()
    rates = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=PerUse if unit.per == 1 else PerMillion
        )
        for name, unit in UNITS.items()
    ]
    vars(function)["__signature__"] = inspect.Signature([*named, *rates])
    return function


@command("prices add")
@_with_rate_options
def add(
    shell: Shell,
    name: ModelArgument = None,
    model: ModelOption = None,
    side: Annotated[str, typer.Option(help="`cost` is what we pay, and `sell` what we charge.")] = "cost",
    customer_id: Customer = None,
    upstream: Upstream = None,
    service_tier: Tier = None,
    above_input_tokens: Annotated[int | None, typer.Option(help="Only for prompts longer than this.")] = None,
    currency: Annotated[str | None, typer.Option(help="By default the ledger's.")] = None,
    markup_percent: Annotated[
        str | None, typer.Option("--markup-percent", "--markup", help="In place of rates.")
    ] = None,
    effective_from: Start = None,
    **rates: str | None,
) -> None:
    """Add a price for a model, or for `*`. It is in force from now unless told otherwise."""
    model = _one_model(name, model)
    options = locals() | rates
    form = PriceForm(**{field: options[field] for field in PriceForm.__struct_fields__})
    price = prices.add_price(shell.ledger.db, shell.ledger.currency, shell.ledger.zone, form)
    _show(shell, price_view(price))
    shell.warn(*price_warnings([price], shell.config))


@command("prices list")
def list_prices(
    shell: Shell,
    model: Annotated[str | None, typer.Option(help="Only those with this name.")] = None,
    side: Annotated[str | None, typer.Option(help="`cost` or `sell`.")] = None,
    customer_id: Customer = None,
) -> None:
    """List our own prices, withdrawn ones too. `prices explain` shows list prices."""
    if side not in (None, "cost", "sell"):
        raise Invalid('--side must be "cost" or "sell".')
    with shell.ledger.db.read() as connection:
        found = prices.list_prices(connection, model=model, side=side, customer_id=customer_id)
    views = [price_view(price) for price in found]
    shell.show(views, *_columns(views))


@command("prices withdraw")
def withdraw(
    shell: Shell, price_id: Annotated[int, typer.Argument(metavar="PRICE_ID")], effective_from: Start = None
) -> None:
    """Withdraw a price, by default from its own start. Entries that it priced change only by `rerate`."""
    at_ms = None if effective_from is None else parse_time(effective_from, "--effective-from", shell.ledger.zone)
    _show(shell, price_view(prices.withdraw_price(shell.ledger.db, price_id, at_ms)))


@command("prices import")
def import_file(
    shell: Shell,
    file: Annotated[Path, typer.Argument(help="A CSV whose columns are a price's fields. `-` is stdin.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would be added.")] = False,
) -> None:
    """Add a file of prices, all or none. Rows that the book has already are skipped."""
    ledger = shell.ledger
    with sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
        done = import_prices(ledger.db, ledger.currency, ledger.zone, stream, file.name, dry_run=dry_run)
    shell.warn(*price_warnings(done.added, shell.config))
    if shell.json:
        shell.show({"added": len(done.added), "unchanged": done.unchanged, "dry_run": dry_run})
        return
    if dry_run and (views := [price_view(price) for price in done.added]):
        shell.show(views, *_columns(views)[1:])
    shell.say(
        f"Prices {'to add' if dry_run else 'added'}: {len(done.added):,}. Already in the book: {done.unchanged:,}."
    )


@command("prices explain")
def explain_choice(
    shell: Shell,
    name: ModelArgument = None,
    model: ModelOption = None,
    customer_id: Customer = None,
    at: Annotated[str | None, typer.Option("--at", "--time", help="When the request starts. By default now.")] = None,
    upstream: Annotated[str | None, typer.Option(help="By default the first that serves the model.")] = None,
    provider: Annotated[str | None, typer.Option(help="Whose list prices apply. By default the upstream's.")] = None,
    served_as: Annotated[str | None, typer.Option(help="The name in the answer, if it is another.")] = None,
    service_tier: Tier = None,
    input_tokens: Annotated[int, typer.Option(min=0, help="The prompt's size, cache included.")] = 0,
) -> None:
    """Show which prices win for a model, a customer and a time, and why."""
    ledger, model = shell.ledger, _one_model(name, model)
    with ledger.db.read() as connection:
        prices.check_customer(connection, customer_id)
    for each in ledger.config.upstreams:
        if each.name == upstream or (not upstream and each.serves(model)):
            upstream, provider = each.name, provider or provider_of(each)
            break
    at_ms = now_ms() if at is None else parse_time(at, "--at", ledger.zone)
    provider = check_provider(provider) if provider else None
    subject = Subject(customer_id, upstream, provider, model, served_as, service_tier, at_ms)
    found = explain(book_of(ledger.db).value, ledger.currency, subject, input_tokens)
    about = {"model": model, "customer_id": customer_id, "upstream": upstream, "provider": provider}
    about |= {"at": format_time(at_ms), "currency": ledger.currency}
    if shell.json:
        shell.show(about | msgspec.to_builtins(found))
        return
    shell.show({field: value for field, value in about.items() if value})
    _show_verdict(shell, "Cost", found.cost)
    _show_verdict(shell, "Amount", found.sell)


def _show_verdict(shell: Shell, title: str, verdict: Verdict) -> None:
    shell.say("")
    shell.say(f"{title}. {verdict.why}")
    if verdict.rates:
        shell.say("Rates: " + ", ".join(f"{unit} {verdict.rates[unit]}" for unit in UNITS if unit in verdict.rates))
    if verdict.candidates:
        columns = _columns([candidate.price for candidate in verdict.candidates])
        rows: list[list[Any]] = [[*(getattr(c.price, name) for name in columns), c.why] for c in verdict.candidates]
        shell.table([*columns, "verdict"], rows)


def _one_model(argument: str | None, option: str | None) -> str:
    if (argument is None) == (option is None):
        raise Invalid("Name the model once, as the argument or with --model.")
    return argument or option or ""


def _show(shell: Shell, view: PriceView) -> None:
    shell.show(view, *_columns([view]))


def _columns(views: list[PriceView]) -> list[str]:
    """The fields that have a value in any of the prices, since most prices use only a few."""
    names = ("id", *PriceForm.__struct_fields__, "withdrawn_from")
    return [name for name in names if any(getattr(view, name) is not None for view in views)]
