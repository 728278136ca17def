"""The command that compares the ledger with a provider's bill."""

from decimal import Decimal
from functools import partial
from heapq import nlargest
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from metering.accounts.customers import DEFAULT_CUSTOMER
from metering.cli.interruption import resumable
from metering.cli.shell import Shell, command
from metering.core.errors import Invalid
from metering.core.money import format_known, format_nanos
from metering.core.phrases import counted
from metering.operations.reconcile import (
    TakeBack,
    book_compared,
    correct_and_book,
    correct_compared,
    take_back_overtaken,
)
from metering.reconciliation import CAUSES, LABELS, MAX_FILE_BYTES, Cause, Reconciliation, Row, reconcile, view_of
from metering.reconciliation.admin_apis import ApiName, fetch_statements
from metering.reconciliation.comparison import read_statements
from metering.reconciliation.matching import STATUS_LABELS, Match
from metering.reconciliation.views import corrections_view

LISTED_REQUESTS = 20
_CAUSE_HELP = f"Book only this: {', '.join(CAUSES)}. By default unpriced is left to a rerate."


@command("reconcile", previews=True)
def reconcile_month(
    shell: Shell,
    files: Annotated[list[Path] | None, typer.Argument(help="The provider's usage and cost files.")] = None,
    period: Annotated[str | None, typer.Option(metavar="YYYY-MM", help="By default the files' month.")] = None,
    upstream: Annotated[str | None, typer.Option(help="Compare this upstream's requests.")] = None,
    provider: Annotated[str | None, typer.Option(help="Compare those of all of this provider's upstreams.")] = None,
    currency: Annotated[str | None, typer.Option(help="That of a file that names none.")] = None,
    api: Annotated[ApiName | None, typer.Option(help="Ask this admin API, in place of files.")] = None,
    base_url: Annotated[str | None, typer.Option(help="Another address for the admin API.")] = None,
    project: Annotated[list[str] | None, typer.Option(help="Only this project or workspace id, or default.")] = None,
    days: Annotated[bool, typer.Option("--days", help="Show each day that differs.")] = False,
    correct: Annotated[
        bool, typer.Option("--correct", help="Replace counted requests with the provider's own figures.")
    ] = False,
    book: Annotated[bool, typer.Option("--book", help="Book what is still open as cost adjustments.")] = False,
    cause: Annotated[list[str] | None, typer.Option(help=_CAUSE_HELP)] = None,
    customer: Annotated[str, typer.Option(help="Whose cost the difference becomes.")] = DEFAULT_CUSTOMER,
    take_back: Annotated[
        bool, typer.Option("--take-back", help="Take back booked costs that count twice. It needs only --period.")
    ] = False,
) -> None:
    """Compare the ledger with a provider's bill, and split the gap by cause."""
    causes = _causes(cause, book)
    if take_back:
        if period is None or files or api or book or correct:
            raise Invalid("--take-back goes with --period alone, such as --period 2026-11.")
        taken = shell.run(take_back_overtaken, TakeBack(period))
        if shell.json:
            shell.show(taken)
        return
    if bool(files) == bool(api):
        raise Invalid("Give the provider's files, or --api, but not both.")
    if api:
        if period is None:
            raise Invalid("--api needs --period, such as 2026-11.")
        statements = fetch_statements(api, period, base_url=base_url, projects=project or ())
    elif base_url or project:
        raise Invalid("--base-url and --project go with --api.")
    else:
        statements = read_statements([(path.name, _read(path)) for path in files or ()], currency)
    compare = partial(
        reconcile, shell.ledger, statements, period=period, upstream=upstream, provider=provider, currency=currency
    )
    result, done, booking = compare(), None, None
    if correct:
        advice = "The corrections made so far stand. Run the command again for the rest."
        with resumable(advice), shell.progress("Correcting"):
            if book:
                done, booking = shell.run(correct_and_book, result, compare, causes, customer)
            else:
                done = shell.run(correct_compared, result)
                result = compare() if done.requests else result
    elif book:
        booking = shell.run(book_compared, result, causes, customer)
    result = booking.result if booking else result
    if shell.json:
        shell.show(replace(view_of(result), corrected=corrections_view(done) if done else None))
    else:
        _print(shell, result, days)
    for entry in booking.entries if booking else ():
        shell.say(f"Booked entry {entry.id}, {_short(entry.cost_nanos or 0)} {shell.ledger.currency}: {entry.reason}")
    if booking and not booking.entries:
        shell.say("Nothing is left to book.")


def _causes(names: list[str] | None, book: bool) -> list[Cause] | None:
    if names and not book:
        raise Invalid("--cause goes with --book.")
    if unknown := set(names or ()) - set(CAUSES):
        raise Invalid(f'--cause: "{min(unknown)[:40]}" is not one of {", ".join(CAUSES)}.')
    return [cause for cause in CAUSES if cause in names] if names else None


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_FILE_BYTES + 1)


def _print(shell: Shell, result: Reconciliation, days: bool) -> None:
    total, still_open = result.total, result.open
    shell.say(f"{result.scope.name}, {result.days[0]} to {result.days[-1]} UTC, in {result.currency}")
    rows = [row for row in result.rows if any(row.parts.values())] if days else result.by_model
    table = [[f"{row.day or ''} {row.model or '(no model)'}".strip(), *_figures(row)] for row in rows]
    print()
    shell.table(["model", "provider", "ledger", "gap", *CAUSES], [*table, ["Whole period", *_figures(total)]])
    causes = [[LABELS[c], *map(_short, (total.parts[c], result.booked[c], still_open[c]))] for c in CAUSES]
    sums = map(_short, (total.gap_nanos, sum(result.booked.values()), sum(still_open.values())))
    print()
    shell.table(["cause", "amount", "booked", "open"], [*causes, ["Gap", *sums]])
    print()
    if result.requests is not None:
        _print_requests(shell, result)
    for cause in CAUSES:
        if still_open[cause]:
            shell.say(f"{LABELS[cause]}: {result.remedy(cause)}")
    for note in result.notes:
        shell.say(f"Note: {note}")


def _print_requests(shell: Shell, result: Reconciliation) -> None:
    shell.table(["requests", "count"], [[STATUS_LABELS[status], f"{n:,}"] for status, n in result.statuses.items()])
    print()
    if differing := result.differing:
        largest = nlargest(LISTED_REQUESTS, differing, key=lambda match: abs(match.gap_nanos or 0))
        shell.table(["id", "status", "provider", "ledger", "gap", "remark"], list(map(_request, largest)))
        print()
        if len(differing) > len(largest):
            shell.say(f"These are the {len(largest)} largest gaps of {len(differing):,}. --json lists them all.")
    if correctable := len(result.correctable):
        shell.say(f"--correct gives {counted(correctable, 'counted request')} the provider's own figures.")


def _request(match: Match) -> list[str | None]:
    name = match.response_id or (match.recorded.request_id if match.recorded else "")
    amounts = map(format_known, (match.provider_nanos, match.ledger_nanos, match.gap_nanos))
    return [name, match.status, *amounts, match.remark]


def _figures(row: Row) -> list[str]:
    return [_short(nanos) for nanos in (row.provider_nanos, row.ledger_nanos, row.gap_nanos, *row.parts.values())]


def _short(nanos: int) -> str:
    """Rounds to four places. `--json` has all nine."""
    return f"{Decimal(format_nanos(nanos)):z,.4f}"
