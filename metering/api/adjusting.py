"""An adjustment that a person enters, by the API, the dashboard or the command line."""

from metering.errors import Invalid
from metering.ledger.adjustments import NewAdjustment, post_new_adjustment
from metering.ledger.books import Ledger
from metering.reports.views import EntryView, entry_views
from metering.times import bounds, month_of, now_ms, parse_time


def book_adjustment(ledger: Ledger, new: NewAdjustment) -> tuple[EntryView, bool]:
    """The entry, and whether it is new."""
    if new.booked_at is not None:
        # An entry cannot be taken back, and one with a mistyped year would count against a balance but never be billed.
        at_ms = parse_time(new.booked_at, "booked_at", ledger.zone)
        next_month_ms = bounds("month", now_ms(), ledger.zone)[1]
        if at_ms >= bounds("month", next_month_ms, ledger.zone)[1]:
            raise Invalid(
                f"booked_at: {month_of(at_ms, ledger.zone)} is too far in the future. "
                f"Book it in {month_of(next_month_ms, ledger.zone)} or earlier, or leave it out to book it now."
            )
    with ledger.transaction() as books:
        entry, is_new = post_new_adjustment(books, new)
        return entry_views(books.connection, [entry], ledger.currency, costs=True)[0], is_new
