"""Attempts and documents' standings as the API and the command line show them."""

from typing import Annotated

import msgspec
from msgspec import Meta

from metering.core.views import view_from
from metering.integrations.mail.attempts import Attempt, AttemptStatus, Status
from metering.integrations.mail.standing import Standing


class MailAttemptView(msgspec.Struct, frozen=True, kw_only=True):
    """One attempt to mail a document. `sent` means that the mail server accepted it."""

    number: str
    attempt: int
    started_at: str
    status: AttemptStatus
    recipient: str | None
    message_id: Annotated[str | None, Meta(description="It finds the mail in the server's log.")]
    attachments: tuple[str, ...]
    problem: Annotated[str | None, Meta(description="Why it failed, or why its result is unknown.")]
    remarks: Annotated[tuple[str, ...], Meta(description="Such as why the XML is left out.")]


class MailStatusView(msgspec.Struct, frozen=True, kw_only=True):
    """Where a document stands with the mail."""

    number: str
    customer_id: str
    status: Status
    recipient: Annotated[str | None, Meta(description="Where the next attempt would go.")]
    problem: Annotated[str | None, Meta(description="Of the last attempt, or of the customer's address.")]
    last_attempt: MailAttemptView | None


def attempt_view(attempt: Attempt) -> MailAttemptView:
    return view_from(MailAttemptView, attempt)


def status_view(standing: Standing) -> MailStatusView:
    last = attempt_view(standing.attempts[-1]) if standing.attempts else None
    return view_from(MailStatusView, standing, last_attempt=last)
