"""Handing customers and invoices to Stripe. Its SDK is an extra, so it is imported only when one of these runs."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
from msgspec import Meta

from metering.core.currency import format_minor
from metering.core.errors import Conflict, Unavailable
from metering.core.phrases import counted, money
from metering.integrations.stripe.plan import Document, Outlook, Pushed, Result, outlook, plan
from metering.integrations.stripe.setup import KEY_ENV, Mode, mode_of_key, require_setup
from metering.ledger.posting import Ledger
from metering.operations.runner import Context, Preview, operation

_MOST_NAMES = 5
_MODES = {
    "test": "This is Stripe's test mode. Nobody is billed, and a later push with a live key sends them again. "
    "Until then they stay due here.",
    "live": "This is Stripe's live mode. Its invoices become final, and can then only be voided or credited. "
    "Here they become untracked.",
}


class StripePush(msgspec.Struct, frozen=True):
    period: Annotated[str, Meta(description="A month such as 2026-11. By default every month.")] | None = None
    mode: Annotated[Mode, Meta(description="Refuse to push unless the key is of this mode.")] | None = None


class StripeLink(msgspec.Struct, frozen=True):
    customer_id: str
    stripe_id: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,255}\Z", description="Such as `cus_123`.")]


class Sent(msgspec.Struct, frozen=True):
    number: str
    customer_id: str
    total: str
    result: Result
    stripe_id: str | None
    problem: str | None


class PushReport(msgspec.Struct, frozen=True):
    """`sent` and `failed` count this push's documents, and `data` also has those that it did not need to send."""

    mode: Mode
    sent: int
    failed: int
    data: list[Sent]


class Linked(msgspec.Struct, frozen=True):
    customer_id: str
    stripe_id: str
    mode: Mode


class Interrupted(Unavailable):
    """Stripe could not be used for the rest of a push. `done` has the documents before that."""

    def __init__(self, cause: Unavailable, done: list[Sent]) -> None:
        sent = sum(each.result == "sent" for each in done)
        super().__init__(cause.message + (f" Sent before that: {sent:,}." if sent else ""))
        self.done = done


@operation("stripe push", "POST /stripe/push")
def push_invoices(context: Context, body: StripePush) -> PushReport:
    """Send issued invoices and credit notes to Stripe. It is idempotent, and one that fails stops no other."""
    ledger, planned = context.ledger, _checked_plan(context.ledger, body)
    from metering.integrations.stripe.account import Account
    from metering.integrations.stripe.push import push

    account, done = Account(), []
    context.warnings += _warnings(outlook(ledger, account.mode, _waiting(planned))) + _staying(planned)
    try:
        for each in push(ledger, account, body.period):
            done.append(sent_view(each))
            context.actor.on_progress(len(done) / len(planned))
    except Unavailable as cause:
        raise Interrupted(cause, done) from None
    failed = [each.number for each in done if each.result == "failed"]
    if failed:
        context.warnings.append(f"Not sent: {_some(failed)}.")
    return PushReport(account.mode, sum(each.result == "sent" for each in done), len(failed), done)


@push_invoices.on_preview
def _foresee_push(ledger: Ledger, body: StripePush) -> Preview:
    planned, mode = _checked_plan(ledger, body), mode_of_key()
    if not (waiting := _waiting(planned)):
        return Preview()
    effects = [_MODES[mode]]
    for noun, is_note in (("invoice", False), ("credit note", True)):
        if some := [each for each in waiting if bool(each.corrects) == is_note]:
            total = money(sum(each.total_nanos for each in some), ledger.currency)
            names = _some([f"{each.number} for {each.buyer.name}" for each in some])
            effects.append(f"Sends {counted(len(some), noun)}, for {total} with tax: {names}.")
    ahead = outlook(ledger, mode, waiting)
    if ahead.new_customers:
        effects.append(
            f"Creates a customer in Stripe for {_some(ahead.new_customers)}. If Stripe has one already, link it first."
        )
    warnings = _warnings(ahead) + _staying(planned)
    if failed := [each.document.number for each in planned if each.problem]:
        warnings.append(f"Failed in the last push, and will again unless the cause is fixed: {_some(failed)}.")
    return Preview([*effects, "The push emails nobody, and charges no card."], warnings)


@operation("stripe link", "POST /stripe/link")
def link_customer(context: Context, body: StripeLink) -> Linked:
    """Bill a customer that Stripe already has, in place of making a new one."""
    require_setup()
    from metering.integrations.stripe import customers
    from metering.integrations.stripe.account import Account

    account = Account()
    customers.link_customer(context.ledger.db, account, body.customer_id, body.stripe_id)
    return Linked(body.customer_id, body.stripe_id, account.mode)


def issued_plan(ledger: Ledger, period: str | None) -> list[Pushed]:
    """Refuses a month with no documents, since an empty answer would read as if all had been sent."""
    planned = plan(ledger, mode_of_key(), period)
    if period and not planned:
        raise Conflict(f"No invoice has been issued for {period}. Close it and issue them first.")
    return planned


def sent_view(pushed: Pushed) -> Sent:
    document = pushed.document
    total = format_minor(document.total_nanos, document.currency)
    return Sent(document.number, document.customer_id, total, pushed.result, pushed.stripe_id, pushed.problem)


def _checked_plan(ledger: Ledger, body: StripePush) -> list[Pushed]:
    require_setup()
    if body.mode not in (None, mode := mode_of_key()):
        raise Conflict(f"This push is meant for {body.mode} mode, but {KEY_ENV} is a {mode} key. Nothing was sent.")
    return issued_plan(ledger, body.period)


def _waiting(planned: list[Pushed]) -> list[Document]:
    return [each.document for each in planned if each.result == "would send"]


def _staying(planned: list[Pushed]) -> list[str]:
    numbers = [each.document.number for each in planned if each.stays_here]
    return [f"Not sent, since a payment or a write-off is recorded here: {_some(numbers)}."] if numbers else []


def _warnings(ahead: Outlook) -> list[str]:
    sentences = {
        "Stripe refuses the invoice of a customer with no email address. Add one for {}.": ahead.without_email,
        "Stripe takes no due date in the past, so there the due date is a day after the push: {}.": ahead.overdue,
        "Stripe refuses a credit note until it has the invoice. Push the invoice's month first: {}.": (
            ahead.without_invoice
        ),
        "Stripe does not tell us of payments. Once it has collected these credit invoices, record a payment that names "
        "each, or the customer cannot use the credit: {}.": ahead.awaiting_payment,
    }
    return [sentence.format(_some(names)) for sentence, names in sentences.items() if names]


def _some(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMES
    return "; ".join(names[:_MOST_NAMES]) + (f" and {rest:,} more" if rest > 0 else "")
