"""Archived months, and the forms that archive and restore one."""

from metering.billing.periods import closed_periods
from metering.dashboard import display
from metering.dashboard.blocks import Block, Cell, Field, Form, Notice, Page, Row, Table
from metering.dashboard.form_data import FormData
from metering.dashboard.page_request import PageRequest, number, url
from metering.dashboard.routing import Done, screen
from metering.ledger.archived import Archive, archives_in
from metering.operations.archives import Destination, Source, archive_period, restore_period

_NO_FOLDER = "To archive a month from here, set archive_dir. `metering periods archive` takes any folder."
_LONG = "It runs within this request, so use the command line for a large month."


@screen("/archives", "admin")
def archives(request: PageRequest) -> Page:
    with request.ledger.db.read() as connection:
        found, closed = archives_in(connection), closed_periods(connection, request.zone)
    done = {each.period for each in found if each.status == "archived"}
    waiting = [each.month for each in closed if each.status == "invoiced" and each.entries and each.month not in done]
    headings = ["Month", "Status", "File", "#Entries", "#Removed from the database"]
    blocks: list[Block | None] = [
        Table(
            "archives", "Archived months", headings, [_row(request, each) for each in found[::-1]], "There are none."
        ),
        _form("Archive a month", "archive", waiting) if request.ledger.config.archive_dir else Notice(_NO_FOLDER),
        _form("Restore a month", "restore", [each.period for each in found]),
    ]
    return Page(
        "Archives", blocks, "An invoiced month's requests can move to a file. Totals, invoices and balances stay."
    )


@archives.action("archive")
def archive(request: PageRequest, form: FormData) -> Done:
    outcome = request.run(archive_period, form.text("period"), Destination())
    return Done(" ".join([f"Archived {outcome.result.period}.", *outcome.notes]))


@archives.action("restore")
def restore(request: PageRequest, form: FormData) -> Done:
    return Done(" ".join(request.run(restore_period, form.text("period"), Source()).notes))


def _form(title: str, action: str, months: list[str]) -> Form | None:
    month = Field("period", "Month", choices={each: each for each in months}, required=True)
    return Form(title, [month], {action: action.capitalize()}, _LONG) if months else None


def _row(request: PageRequest, archive: Archive) -> Row:
    is_done = archive.status == "archived"
    return [
        Cell(display.month(archive.start_ms, request.zone), url("periods", archive.period), archive.period),
        Cell(
            display.label(archive.status),
            tone="good" if is_done else "warn",
            note="" if is_done else "Running, or cut short",
        ),
        Cell(archive.path, code=True),
        number(archive.entries),
        number(archive.removed),
    ]
