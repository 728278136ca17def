"""Endpoints for the record of mail."""

from metering.api.routing import Call, Endpoints, Page, Paging
from metering.core.times import month_bounds
from metering.integrations.mail.attempts import Status
from metering.integrations.mail.standing import month_standings, standing_of
from metering.integrations.mail.views import MailAttemptView, MailStatusView, attempt_view, status_view

endpoints = Endpoints()


class MailQuery(Paging, frozen=True):
    status: Status | None = None


@endpoints.get("/invoices/{number}/mail", "token")
def list_mail_attempts(call: Call, number: str, query: Paging) -> Page[MailAttemptView]:
    """List the attempts to mail a document. A bound reader sees only those that were sent."""
    with call.ledger.db.read() as connection:
        standing = standing_of(connection, number, call.principal.customer_id)
    after = query.after_number or 0
    later = [attempt_view(each) for each in standing.attempts if each.attempt > after]
    return query.page(later, lambda view: view.attempt)


@endpoints.get("/periods/{period}/mail", "unbound")
def list_period_mail(call: Call, period: str, query: MailQuery) -> Page[MailStatusView]:
    """List where each of a month's documents stands with the mail."""
    month_bounds(period, call.ledger.zone)
    with call.ledger.db.read() as connection:
        standings = month_standings(connection, period)
    after = query.after_number or 0
    later = [each for each in standings if each.position > after and query.status in (None, each.status)]
    page = query.page(later, lambda each: each.position)
    return Page([status_view(each) for each in page.data], page.next_cursor)
