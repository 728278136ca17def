"""The command that reports usage."""

import sys
from fractions import Fraction
from typing import Annotated, Any

import typer

from metering.accounts import keyring_of
from metering.cli.filtering import Selection, with_filters
from metering.cli.shell import Shell, command
from metering.core.money import NANOS
from metering.core.times import to_datetime
from metering.ledger.rollups.calendar import Bucket
from metering.ledger.rollups.figures import Figures
from metering.ledger.rollups.quantities import Quantities
from metering.reports.groups import GROUPS
from metering.reports.usage import UsageReport, parse_group_by, usage_report
from metering.reports.usage_views import usage_csv, usage_json

_BAR_CELLS = 20
_EIGHTHS = " ▏▎▍▌▋▊▉"
_BUCKET_FORMATS = {"hour": "%Y-%m-%d %H:%M", "day": "%Y-%m-%d", "week": "%Y-%m-%d", "month": "%Y-%m"}


@command("usage")
@with_filters
def usage(
    shell: Shell,
    selection: Selection,
    group_by: Annotated[
        list[str] | None, typer.Option("--group-by", "--by", help=f"A comma list of {', '.join(GROUPS)} and tag:NAME.")
    ] = None,
    bucket: Annotated[Bucket | None, typer.Option(help="Sum by time too.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Report usage, as a table with bars. CSV and JSON have every digit."""
    names = parse_group_by(",".join(group_by or []))
    report = usage_report(shell.ledger, selection.filters, names, bucket, selection.zone)
    shell.warn(*report.warnings)
    if as_csv or shell.json:
        sys.stdout.buffer.writelines((usage_csv if as_csv else usage_json)(report, shell.ledger.currency, costs=True))
        sys.stdout.buffer.write(b"" if as_csv else b"\n")
    elif report.rows:
        _print_table(shell, report)
    else:
        shell.say("There is no usage that matches.")


def _print_table(shell: Shell, report: UsageReport) -> None:
    labels = [*filter(None, [report.bucket]), *report.group_by]
    largest = max(abs(row.figures.amount_nanos) for row in report.rows)
    places = 2 if largest >= 100 * NANOS else 4 if largest >= NANOS // 10 else 6
    keys = keyring_of(shell.ledger.db).value.by_id
    has_units = any(row.units for row in report.rows)

    def numbers(figures: Figures, units: Quantities) -> list[str]:
        counts = [f"{n:,}" for n in (figures.requests, figures.input_tokens, figures.output_tokens)]
        quantities = ", ".join(f"{used:,f} {name}" for name, used in units.items())
        money = (
            "unknown" if n is None else _rounded(n, places) for n in (figures.known("cost"), figures.known("amount"))
        )
        return [*counts, *[quantities] * has_units, *money]

    rows: list[list[Any]] = []
    for row in report.rows if labels else []:
        cells = [
            f"{keys[value].name} ({value})"
            if name == "key_id" and value in keys
            else "(none)"
            if value is None
            else value
            for name, value in zip(report.group_by, row.group, strict=True)
        ]
        if row.bucket_ms is not None:
            cells.insert(0, to_datetime(row.bucket_ms, report.zone).strftime(_BUCKET_FORMATS[str(report.bucket)]))
        rows.append([*cells, *numbers(row.figures, row.units), _bar(row.figures.amount_nanos, largest)])
    rows.append(["Total", *[""] * (len(labels) - 1), *numbers(report.total, report.units), ""])
    figures = ["requests", "input", "output", *["units"] * has_units, "cost", f"amount ({shell.ledger.currency})"]
    shell.table([*(labels or [""]), *figures, ""], rows)
    if report.total.unpriced_requests > 0:
        shell.say(f"Requests with no price, and so in no amount: {report.total.unpriced_requests:,}.")
    if report.total.unknown_cost_requests > 0:
        shell.say(f"Requests whose cost is unknown, and so in no cost: {report.total.unknown_cost_requests:,}.")
    if report.total.estimated_amount_nanos:
        shell.say(f"Of the amount, {_rounded(report.total.estimated_amount_nanos, places)} rests on counts made here.")


def _rounded(nanos: int, places: int) -> str:
    """What would round to nothing is shown as small, not as free."""
    whole, part = divmod(round(Fraction(abs(nanos) * 10**places, NANOS)), 10**places)
    if nanos > 0 and not whole and not part:
        return f"<0.{1:0{places}d}"
    return f"{'-' if nanos < 0 else ''}{whole:,}.{part:0{places}d}"


def _bar(nanos: int, largest: int) -> str:
    """A negative amount is drawn in a lighter shade."""
    cells, eighths = divmod(abs(nanos) * _BAR_CELLS * 8 // (largest or 1), 8)
    return "░" * cells if nanos < 0 else ("█" * cells + _EIGHTHS[eighths]).rstrip()
