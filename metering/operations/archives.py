"""Archiving an invoiced month's entries, and restoring them. Parquet is an extra, so it is imported only to run one."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from metering.archives.views import ArchiveView, archive_view
from metering.billing.periods import Period, get_period
from metering.billing.review import blockers_of, unpriced_of
from metering.billing.stale_prices import stale_prices
from metering.billing.unpriced import Unpriced
from metering.core.disk import local_folder
from metering.core.errors import Conflict, Forbidden, Invalid
from metering.core.phrases import counted
from metering.core.text import check_text
from metering.ledger.archived import Archive, archives_in
from metering.ledger.posting import Ledger
from metering.operations.runner import Context, Preview, operation
from metering.reports.parquet import require_extra

_ONLY_COPY = "The file becomes the only copy of those entries, and backups of the database no longer hold them."


class Destination(msgspec.Struct, frozen=True):
    to: Annotated[str, Meta(description="A folder, for the command line only. By default `archive_dir`.")] | None = None


class Source(msgspec.Struct, frozen=True):
    folder: (
        Annotated[str, Meta(description="The file's folder, for the command line only. By default where it was put.")]
        | None
    ) = msgspec.field(default=None, name="from")


@operation("periods archive", "POST /periods/{period}/archive")
def archive_period(context: Context, period: str, body: Destination) -> ArchiveView:
    """Move an invoiced month's entries to a Parquet file. Totals stay. Run it again to resume, or to check the file."""
    ledger, report = context.ledger, context.actor.on_progress
    month, archive = _archivable(ledger, period)
    folder = _named_folder(context, body.to, "to")
    _require_parquet()
    from metering.archives import archiving, status

    if archive and archive.status == "archived":
        path = _file_of(ledger, archive, folder)
        status.check_file(ledger, replace(archive, path=path))
        context.notes.append(f"{period} is archived already, and {path} is whole. Nothing has changed.")
        return archive_view(archive)
    if archive is None:
        context.warnings += _price_warnings(ledger, month)
        archive = archiving.write_archive(
            ledger, month, folder or _default_folder(ledger), lambda share: report(share * 0.6)
        )
    else:
        archive = replace(archive, path=_file_of(ledger, archive, folder))
    archive = archiving.remove_entries(ledger, archive, lambda share: report(0.6 + share * 0.4))
    if kept := archive.entries - archive.removed:
        context.notes.append(
            f"Also kept in the database, since later bills depend on them: {kept:,}. They are adjustments, credit "
            "notes, and requests that were entered or corrected late."
        )
    context.notes.append(f"Back up {archive.path}. It is now the only copy of the entries that were removed.")
    return archive_view(archive)


@archive_period.on_preview
def _(ledger: Ledger, period: str, body: Destination) -> Preview:
    month, archive = _archivable(ledger, period)
    if archive is not None:
        return Preview()
    folder = _default_folder(ledger) if body.to is None else _folder(body.to, "to")
    _require_parquet()
    effects = [
        f"Writes the {month.entries:,} entries of {period} to a file in {folder}, compares "
        f"it with the database, and then removes the requests' entries. {_ONLY_COPY}",
        "Totals by day, invoices and balances stay. Until the month is restored, its requests cannot be listed, "
        "exported, rerated or reconciled.",
    ]
    return Preview(effects, _price_warnings(ledger, month))


@operation("periods restore", "POST /periods/{period}/restore")
def restore_period(context: Context, period: str, body: Source) -> ArchiveView:
    """Bring an archived month's entries back. Run it again to resume."""
    ledger = context.ledger
    month, archive = _find(ledger, period)
    folder = _named_folder(context, body.folder, "from")
    if archive is None:
        raise Conflict(f"{period} is not archived: all its entries are in the database.", "not_archived")
    _require_parquet()
    from metering.archives import restoring

    archive = replace(archive, path=_file_of(ledger, archive, folder))
    restoring.restore_entries(ledger, month, archive, context.actor.on_progress)
    context.notes.append(f"{period} has all its entries again, and its digest. The file is left as it is.")
    return replace(archive_view(archive), status="restored", removed=0)


def _find(ledger: Ledger, period: str) -> tuple[Period, Archive | None]:
    with ledger.db.read() as connection:
        month = get_period(connection, period, ledger.zone)
        return month, next(iter(archives_in(connection, month.start_ms, month.end_ms)), None)


def _file_of(ledger: Ledger, archive: Archive, folder: Path | None) -> str:
    """With no folder, it is where it was put, or else in `archive_dir`."""
    from metering.archives.files import file_name

    if folder is None and not Path(archive.path).exists() and ledger.config.archive_dir:
        folder = _default_folder(ledger)
    if folder is None:
        return archive.path
    return str(folder if folder.is_file() else folder / file_name(archive.period))


def _archivable(ledger: Ledger, period: str) -> tuple[Period, Archive | None]:
    month, archive = _find(ledger, period)
    if month.status != "invoiced":
        step = "Issue its invoices first." if month.is_closed else "Close it and issue its invoices first."
        raise Conflict(f"{period} cannot be archived, since it is not invoiced. {step}", "not_invoiced")
    if not month.entries:
        raise Conflict(f"{period} has no entries to archive.")
    with ledger.db.read() as connection:
        # A forced close may have left them. They could not be charged once the month is archived.
        waiting = [] if archive else blockers_of(connection, month, Unpriced())
    if waiting:
        reasons = " ".join(f"{each.problem} {each.remedy}" for each in waiting)
        raise Conflict(f"{period} cannot be archived yet. {reasons}", "archive_blocked")
    return month, archive


def _price_warnings(ledger: Ledger, month: Period) -> list[str]:
    with ledger.db.read() as connection:
        count = unpriced_of(ledger, connection, month).requests
    advice = "Add their prices and rerate first: an archived request cannot be rerated, and so stays uncharged."
    unpriced = [f"{month.month} has {counted(count, 'unpriced request')}. {advice}"] if count else []
    return unpriced + [
        f"{each.problem(ledger.currency)} Run `metering rerate --period {month.month}` first, if they are to be "
        "corrected: an archived request cannot be rerated."
        for each in stale_prices(ledger, [month])
    ]


def _named_folder(context: Context, folder: str | None, field: str) -> Path | None:
    if folder is None:
        return None
    if context.actor.via != "cli":
        raise Forbidden(f"{field} can be given only on the command line. The server uses the setting archive_dir.")
    return _folder(folder, field)


def _folder(text: str, field: str) -> Path:
    return local_folder(check_text(text, field, max_chars=4_096), field).absolute()


def _default_folder(ledger: Ledger) -> Path:
    if ledger.config.archive_dir is None:
        raise Invalid("There is no folder for archives. Set archive_dir, or on the command line give --to FOLDER.")
    return Path(ledger.config.archive_dir)


def _require_parquet() -> None:
    require_extra('Archives are Parquet files, which need an extra: pip install "metering[parquet]".')
