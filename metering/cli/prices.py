"""Commands for prices and exchange rates."""

import io
import sys
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from metering.api import prices as endpoints
from metering.cli.exports import Output, exporting
from metering.cli.generated import generate, generate_reader
from metering.cli.shell import Shell, command
from metering.core.errors import Invalid
from metering.core.times import format_time, now_ms, parse_time
from metering.operations.prices import add_exchange_rate, add_price, import_prices, withdraw_price
from metering.pricing import Subject, book_of, check_provider, prices, provider_of, region_of
from metering.pricing.explanation import Verdict, explain
from metering.pricing.forms import WITHDRAW_OVERLAPPING, PriceForm, PriceView, price_view
from metering.pricing.price_file import price_book_csv
from metering.usage.units import UNITS

Customer = Annotated[str | None, typer.Option("--customer", "--customer-id", help="The customer's id.")]
Tier = Annotated[str | None, typer.Option("--service-tier", "--tier", help="The service tier, as it is served.")]
ModelArgument = Annotated[str | None, typer.Argument(metavar="MODEL", help="The model's whole name.")]
ModelOption = Annotated[str | None, typer.Option("--model", help="The same as the argument.")]


@command("prices import", previews=True)
def import_file(
    shell: Shell,
    file: Annotated[Path, typer.Argument(help="A CSV whose columns are a price's fields. `-` is stdin.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would be added.")] = False,
    withdraw_overlapping: Annotated[bool, typer.Option("--withdraw-overlapping", help=WITHDRAW_OVERLAPPING)] = False,
) -> None:
    """Add a file of prices, all or none. Rows that the book has already are skipped."""
    # A preview reads it too, and a pipe cannot be read twice.
    content = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
    done = shell.run(import_prices, io.BytesIO(content), file.name, dry_run, withdraw_overlapping)
    if shell.json:
        shell.show({"added": len(done.added), "unchanged": done.unchanged, "dry_run": dry_run})
        return
    if dry_run and (views := [price_view(price) for price in done.added]):
        shell.show(views, *(name for name in _columns(views) if name not in ("id", "status")))
    shell.say(
        f"Prices {'to add' if dry_run else 'added'}: {len(done.added):,}. Already in the book: {done.unchanged:,}."
    )


@command("prices export")
def export_file(shell: Shell, output: Output = None) -> None:
    """The price book as CSV, which `prices import` reads again."""
    db = shell.require_ledger().db
    with exporting(shell, "prices", output) as write:
        write(price_book_csv(db))


@command("prices explain")
def explain_choice(
    shell: Shell,
    name: ModelArgument = None,
    model: ModelOption = None,
    customer_id: Customer = None,
    plan_id: Annotated[str | None, typer.Option("--plan", "--plan-id", help="By default the customer's.")] = None,
    at: Annotated[str | None, typer.Option("--at", "--time", help="When the request starts. By default now.")] = None,
    upstream: Annotated[str | None, typer.Option(help="By default the first that serves the model.")] = None,
    provider: Annotated[str | None, typer.Option(help="Whose list prices apply. By default the upstream's.")] = None,
    served_as: Annotated[str | None, typer.Option(help="The name in the answer, if it is another.")] = None,
    service_tier: Tier = None,
    region: Annotated[str | None, typer.Option(help="Where it runs. By default the upstream's region.")] = None,
    input_tokens: Annotated[int, typer.Option(min=0, help="The prompt's size, cache included.")] = 0,
) -> None:
    """Show which prices win for a model, a customer and a time, and why."""
    ledger, model = shell.ledger, _one_model(name, model)
    with ledger.db.read() as connection:
        prices.check_customer(connection, customer_id)
        prices.check_plan(connection, plan_id)
    for each in ledger.config.upstreams:
        if each.name == upstream or (not upstream and each.serves(model)):
            upstream, provider = each.name, provider or provider_of(each)
            region = region or region_of(each, model)
            break
    at_ms = now_ms() if at is None else parse_time(at, "--at", ledger.zone)
    provider = check_provider(provider) if provider else None
    subject = Subject(customer_id, upstream, provider, model, served_as, service_tier, at_ms, region)
    found = explain(book_of(ledger.db).value, ledger.currency, subject, input_tokens, plan_id)
    about = {"model": model, "customer_id": customer_id, "plan_id": found.plan_id, "upstream": upstream}
    about |= {"provider": provider, "region": region, "at": format_time(at_ms), "currency": ledger.currency}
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
        rates = {unit: verdict.rates[unit] for unit in UNITS if unit in verdict.rates} | verdict.rates.get("units", {})
        shell.say("Rates: " + ", ".join(f"{unit} {rate}" for unit, rate in rates.items()))
        if caveat := verdict.rates.get("caveat"):
            shell.say(f"Flagged partly_priced: {caveat}")
    for caveat in verdict.other_caveats:
        shell.say(f"Flagged partly_priced for some requests: {caveat}")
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
    names = ("id", *PriceForm.__struct_fields__, "withdrawn_from", "status", "superseded_by")
    return [name for name in names if any(getattr(view, name) not in (None, {}) for view in views)]


generate(add_price, show=_show, field_argument="model")
generate(withdraw_price, show=_show, arguments="PRICE_ID")
generate_reader("prices list", endpoints.list_prices, show=lambda shell, views: shell.show(views, *_columns(views)))

_EXCHANGE_COLUMNS = ("id", "currency", "rate", "ledger_currency", "effective_from", "status")
generate(add_exchange_rate, *_EXCHANGE_COLUMNS)
generate_reader("exchange-rates list", endpoints.list_exchange_rates, *_EXCHANGE_COLUMNS)
