"""Mailing a document, or a month's documents."""

from collections.abc import Sequence
from contextlib import closing
from typing import Annotated

import msgspec
import sqlalchemy as sa
from msgspec import Meta

from metering.billing.store import documents_at
from metering.core.errors import Conflict, Refusal, Unavailable
from metering.core.pacing import paced
from metering.core.phrases import counted, money
from metering.core.slots import move_to_mail_pool
from metering.core.text import check_text, quoted_names
from metering.core.times import month_bounds
from metering.integrations.mail.attempts import Attempt, list_attempts
from metering.integrations.mail.message import lacks_xml
from metering.integrations.mail.sending import Mailer
from metering.integrations.mail.setup import Setup, setup_of
from metering.integrations.mail.standing import Standing, month_standings, standing_of
from metering.integrations.mail.tables import mail_attempts
from metering.integrations.mail.views import MailAttemptView, attempt_view
from metering.integrations.stripe.links import links_of
from metering.ledger.posting import Ledger
from metering.operations.runner import Context, Preview, operation

_FINAL = "A mail cannot be called back."


class ResultUnknown(Conflict):
    """It is no 503, which programs retry by themselves."""

    code = "mail_result_unknown"


class InvoiceSend(msgspec.Struct, frozen=True):
    id: Annotated[str, Meta(description="An id of your own. With it, a repeat sends only after a failure.")] | None = (
        None
    )


class PeriodSend(msgspec.Struct, frozen=True):
    resend_unknown: Annotated[
        bool, Meta(description="Also send those whose result is unknown, which may then arrive twice.")
    ] = False


class MailReport(msgspec.Struct, frozen=True):
    """`data` has this run's attempts. `skipped` counts what was sent, is being sent, or has an unknown result."""

    sent: int
    failed: int
    skipped: int
    data: list[MailAttemptView]


@operation("invoices send", "POST /invoices/{number}/send")
def send_invoice(context: Context, number: str, body: InvoiceSend) -> MailAttemptView:
    """Mail an invoice or a credit note to its customer, even if it was sent before."""
    ledger = context.ledger
    standing, setup = _sendable(ledger, number, body)
    context.warnings += _document_warnings(ledger, standing)
    move_to_mail_pool()
    with closing(Mailer(ledger, setup)) as mailer:
        attempt = mailer.send(standing, body.id)
    if attempt is None:
        raise _in_progress(number)
    if attempt.status != "sent":
        raise _refusal(attempt, is_outage=mailer.outage is not None)
    context.warnings += attempt.remarks
    context.notes.append(f"Sent {number} to {attempt.recipient}.")
    return attempt_view(attempt)


@send_invoice.on_preview
def _(ledger: Ledger, number: str, body: InvoiceSend) -> Preview:
    with ledger.db.read() as connection:
        if body.id is not None and _sent_before(ledger, connection, number, body):
            return Preview()
    standing, setup = _sendable(ledger, number, body)
    if standing.address_problem:
        raise Conflict(standing.address_problem, "mail_not_sent")
    with ledger.db.read() as connection:
        (document,) = documents_at(connection, [standing.position])
    no_xml = lacks_xml(document)
    effect = (
        f"Mails {number}, for {money(standing.total_nanos, ledger.currency)}, to {standing.customer_name} at "
        f"{standing.recipient}, from {setup.sender.address}, as {'a PDF' if no_xml else 'PDF and XML'}."
    )
    return Preview([effect, _FINAL], [*_document_warnings(ledger, standing), *filter(None, [no_xml])])


def _sent_before(ledger: Ledger, connection: sa.Connection, number: str, body: InvoiceSend) -> MailAttemptView | None:
    for known in list_attempts(connection, mail_attempts.c.id == check_text(body.id or "", "id")):
        if known.number != number:
            raise Conflict(f'The id "{body.id}" belongs to a mail of {known.number}. Choose another id.')
        if known.status == "sent":
            return attempt_view(known)
        if known.status != "failed":
            raise _in_progress(number) if known.status == "sending" else _refusal(known, is_outage=False)
    return None


send_invoice.on_replay(_sent_before)


@operation("periods send", "POST /periods/{period}/send")
def send_period(context: Context, period: str, body: PeriodSend) -> MailReport:
    """Mail a month's invoices and credit notes, skipping those that were sent. Run it again to resume."""
    ledger = context.ledger
    standings, setup = _month(ledger, period)
    waiting = _waiting(standings, body)
    move_to_mail_pool()
    made: list[Attempt] = []
    with closing(Mailer(ledger, setup)) as mailer:
        for place, standing in enumerate(waiting, 1):
            made += filter(None, [mailer.send(standing)])
            if mailer.outage:
                before = sum(each.status == "sent" for each in made)
                raise Unavailable(
                    f"Stopped at {standing.number}. {mailer.outage} Sent before that: {before:,}. "
                    f"Not tried yet: {len(waiting) - place:,}. Send the month again to resume.",
                    "mail_unavailable",
                )
            context.actor.on_progress(place / len(waiting))
    sent, failed = ([each.number for each in made if each.status == status] for status in ("sent", "failed"))
    if failed:
        context.warnings.append(f"Not sent: {quoted_names(failed)}. Fix each cause, and send the month again.")
    if remarked := [each for each in made if each.remarks and each.status == "sent"]:
        context.warnings.append(_remark([each.number for each in remarked], " ".join(remarked[0].remarks)))
    context.warnings += _month_warnings(ledger, standings, waiting, body)
    report = MailReport(len(sent), len(failed), len(standings) - len(made), [attempt_view(each) for each in made])
    context.notes.append(f"Sent: {report.sent:,}. Failed: {report.failed:,}. Skipped: {report.skipped:,}.")
    return report


@send_period.on_preview
def _(ledger: Ledger, period: str, body: PeriodSend) -> Preview:
    standings, setup = _month(ledger, period)
    waiting = _waiting(standings, body)
    going = [each for each in waiting if each.recipient]
    effects, warnings = [], _month_warnings(ledger, standings, waiting, body)
    if going:
        total = money(sum(each.total_nanos for each in going), ledger.currency)
        more = f", and {len(going) - 1:,} more" * (len(going) > 1)
        effects.append(
            f"Mails {counted(len(going), 'document')}, for {total} with tax, from {setup.sender.address}: "
            f"{going[0].number} to {going[0].recipient}{more}. {_FINAL}"
        )
        if sent := sum(each.status == "sent" for each in standings):
            effects.append(f"Skips {sent:,} already sent.")
    if lacking := {each.customer_id for each in waiting if not each.recipient}:
        warnings.append(f"No mail goes to {quoted_names(lacking)}, for want of a usable email address.")
    with ledger.db.read() as connection:
        documents = documents_at(connection, [each.position for each in going])
    causes = zip(documents, paced(lacks_xml, documents), strict=True)
    if no_xml := {document.number: cause for document, cause in causes if cause}:
        warnings.append(_remark(list(no_xml), next(iter(no_xml.values()))))
    has_unknown = any(each.status == "unknown" for each in standings) and not body.resend_unknown
    return Preview(
        effects, warnings, {"resend_unknown": "Also send those whose result is unknown"} if has_unknown else {}
    )


def _sendable(ledger: Ledger, number: str, body: InvoiceSend) -> tuple[Standing, Setup]:
    with ledger.db.read() as connection:
        standing = standing_of(connection, number)
    # A call with the same id may have ended since the runner looked. After a `Conflict` it looks again.
    is_repeat = body.id and any(each.id == body.id and each.status != "failed" for each in standing.attempts)
    if standing.status == "sending" or is_repeat:
        raise _in_progress(number)
    return standing, setup_of(ledger.config)


def _month(ledger: Ledger, period: str) -> tuple[list[Standing], Setup]:
    month_bounds(period, ledger.zone)
    with ledger.db.read() as connection:
        standings = month_standings(connection, period)
    if not standings:
        raise Conflict(f"No invoice has been issued for {period}. Close it and issue them first.")
    return standings, setup_of(ledger.config)


def _waiting(standings: Sequence[Standing], body: PeriodSend) -> list[Standing]:
    """Those tried longest ago come first, so that one on which a run stops cannot block the rest."""
    wanted = ("unsent", "failed", "unknown") if body.resend_unknown else ("unsent", "failed")
    waiting = (each for each in standings if each.status in wanted)
    return sorted(waiting, key=lambda each: each.attempts[-1].started_at_ms if each.attempts else 0)


def _in_progress(number: str) -> Conflict:
    return Conflict(f"Another request is sending {number}, or has just done so. Check its result.", "mail_in_progress")


def _refusal(attempt: Attempt, *, is_outage: bool) -> Refusal:
    if attempt.status == "unknown":
        return ResultUnknown(
            f"It is unknown whether {attempt.number} was sent. {attempt.problem} Look for {attempt.message_id} "
            "in the server's log before you send it again."
        )
    text = f"{attempt.number} was not sent. {attempt.problem}"
    return Unavailable(text, "mail_unavailable") if is_outage else Conflict(text, "mail_not_sent")


def _document_warnings(ledger: Ledger, standing: Standing) -> list[str]:
    warnings = _stripe_warnings(ledger, [standing])
    if earlier := [each for each in standing.attempts if each.status == standing.status != "failed"]:
        was = "was" if standing.status == "sent" else "may have been"
        warnings.append(f"{standing.number} {was} sent before, to {earlier[-1].recipient}.")
    return warnings


def _month_warnings(
    ledger: Ledger, standings: Sequence[Standing], waiting: Sequence[Standing], body: PeriodSend
) -> list[str]:
    warnings = _stripe_warnings(ledger, waiting)
    if unknown := [each.number for each in standings if each.status == "unknown"]:
        effect = "may arrive twice" if body.resend_unknown else "skipped"
        warnings.append(f"May have been delivered already, and so {effect}: {quoted_names(unknown)}.")
    if busy := [each.number for each in standings if each.status == "sending"]:
        warnings.append(f"Another request is sending {quoted_names(busy)}.")
    return warnings


def _stripe_warnings(ledger: Ledger, standings: Sequence[Standing]) -> list[str]:
    pushed = links_of(ledger.db, "live", "document")
    both = [each.number for each in standings if each.number in pushed and each.total_nanos > 0]
    return [f"Stripe also bills {quoted_names(both)}, so the customer may be asked to pay twice."] if both else []


def _remark(numbers: Sequence[str], first: str) -> str:
    if len(numbers) == 1:
        return f"{numbers[0]}: {first}"
    return f"{len(numbers):,} mails lack something. The first is {numbers[0]}: {first}"
