"""The usage report as JSON and as CSV, written a piece at a time."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from metering.core.money import format_decimal, format_nanos
from metering.core.pacing import paced
from metering.core.times import format_time, to_datetime
from metering.ledger.rollups.figures import Figures, Money
from metering.reports.usage import UsageReport, UsageRow
from metering.tabular.writer import Cell, Verbatim, csv_pieces
from metering.usage.quantities import format_units

_ROWS_IN_A_PIECE = 500

_format_bucket = lru_cache(maxsize=16)(format_time)


def figures_view(figures: Figures, *, costs: bool) -> dict[str, int | str]:
    view: dict[str, int | str] = {
        "requests": figures.requests,
        "uncached_input_tokens": figures.uncached_input_tokens,
        "cache_read_tokens": figures.cache_read_tokens,
        "cache_write_tokens": figures.cache_write_tokens,
        "output_tokens": figures.output_tokens,
        "reasoning_tokens": figures.reasoning_tokens,
        "cost": format_nanos(figures.cost_nanos),
        "amount": format_nanos(figures.amount_nanos),
        "margin": format_nanos(figures.margin_nanos),
        "estimated_amount": format_nanos(figures.estimated_amount_nanos),
        "unpriced_requests": figures.unpriced_requests,
    }
    if not costs:
        del view["cost"], view["margin"]
    return view


def unknowns_view(figures: Figures, *, costs: bool) -> dict[str, Any]:
    """What the sums leave out. `unknown` names those that are zero only because nothing in them is known."""
    sums: tuple[Money, ...] = ("cost", "amount", "margin") if costs else ("amount",)
    unknown = [name for name in sums if figures.known(name) is None] if figures.unknown_margin_requests else []
    if not costs:
        return {"unknown": unknown}
    return {
        "unknown_cost_requests": figures.unknown_cost_requests,
        "unknown_margin_requests": figures.unknown_margin_requests,
        "amount_without_cost": format_nanos(figures.amount_without_cost_nanos),
        "cost_without_amount": format_nanos(figures.cost_without_amount_nanos),
        "unknown": unknown,
    }


def usage_json(report: UsageReport, currency: str, *, costs: bool) -> Iterator[bytes]:
    def sums(figures: Figures) -> dict[str, Any]:
        return figures_view(figures, costs=costs) | unknowns_view(figures, costs=costs)

    def view(row: UsageRow) -> dict[str, Any]:
        bucket = None if row.bucket_ms is None else _format_bucket(row.bucket_ms)
        groups = dict(zip(report.group_by, row.group, strict=True))
        units = row.units and format_units(row.units)
        return {"bucket": bucket, **groups, **sums(row.figures), "units": units}

    encode = msgspec.json.encode
    yield b'{"currency":%b,"data":[' % encode(currency)
    for at in range(0, len(report.rows), _ROWS_IN_A_PIECE):
        yield (b"," if at else b"") + encode(paced(view, report.rows[at : at + _ROWS_IN_A_PIECE]))[1:-1]
    warnings = b',"warnings":%b' % encode(report.warnings) if report.warnings else b""
    yield b'],"total":%b%b}' % (encode({**sums(report.total), "units": format_units(report.units)}), warnings)


def usage_csv(report: UsageReport, currency: str, *, costs: bool) -> Iterator[bytes]:
    """It has no total row, which a spreadsheet would add to the rest. `bucket_local` is the start in local time.

    The columns of named units and of what is unknown come last, so that the others keep their places.
    """
    names = sorted({name for row in report.rows for name in row.units})

    def cells(row: UsageRow) -> list[Cell]:
        times: list[Cell] = []
        if row.bucket_ms is not None:
            times = [_format_bucket(row.bucket_ms), f"{to_datetime(row.bucket_ms, report.zone):%Y-%m-%d %H:%M}"]
        figures = map(_cell, figures_view(row.figures, costs=costs).values())
        unknowns = map(_cell, unknowns_view(row.figures, costs=costs).values())
        units = (Verbatim(format_decimal(row.units[name]) if name in row.units else "0") for name in names)
        return [*times, *row.group, *figures, currency, *units, *unknowns]

    times = ["bucket", "bucket_local"] if report.bucket else []
    header = [*times, *report.group_by, *figures_view(report.total, costs=costs), "currency"]
    header += [*(f"units.{name}" for name in names), *unknowns_view(report.total, costs=costs)]
    pieces = (report.rows[at : at + _ROWS_IN_A_PIECE] for at in range(0, len(report.rows), _ROWS_IN_A_PIECE))
    return csv_pieces(header, (row for piece in pieces for row in paced(cells, piece)))


def _cell(value: int | str | list[str]) -> Cell:
    return Verbatim(value) if isinstance(value, str) else ",".join(value) if isinstance(value, list) else value
