"""Says what payments, reversals, write-offs and a customer's settings do to its debts and its service."""

from collections.abc import Iterator, Sequence
from datetime import date

import sqlalchemy as sa
from msgspec.structs import replace

from metering.accounts import Customer, get_customer
from metering.core.phrases import counted, money
from metering.core.times import now_ms, to_datetime
from metering.credits.credits import find_credit
from metering.ledger.posting import Ledger
from metering.operations.runner import Context, Preview
from metering.receivables.allocation import Account, Change, lot_status
from metering.receivables.book import debtor_of
from metering.receivables.events import Event
from metering.receivables.store import account_of
from metering.receivables.suspension import Suspension, in_force, nanos_to_resume, suspension_from

OLD_PAYMENT_DAYS = 180
_MOST_INVOICES = 10
_LOTS = {
    "paid": "The credit that {} sells counts as paid for.",
    "unpaid": "The credit that {} sells counts as unpaid. If it waits for payment, what is left of it cannot be used.",
    "written_off": "What is left of the credit that {} sells is removed.",
}


def preview_events(ledger: Ledger, connection: sa.Connection, events: Sequence[Event]) -> Preview:
    """The events are one customer's, and are not written yet. All but the last only track an invoice."""
    currency, last = ledger.currency, events[-1]
    customer, account = get_customer(connection, last.customer_id), account_of(connection, last.customer_id)
    unapplied, suspension = account.unapplied_nanos, _suspension(ledger, customer, account)
    warnings = [*_named_warnings(account, last), *_date_warnings(ledger, last)]
    *_, changes = (account.apply(replace(event, created_at_ms=now_ms())) for event in events)
    effects = [text for change in changes[:_MOST_INVOICES] for text in _effects(account, change, currency)]
    if len(changes) > _MOST_INVOICES:
        effects.append(f"It also changes what is due on {counted(len(changes) - _MOST_INVOICES, 'more invoice')}.")
    if (left := account.unapplied_nanos) != unapplied:
        if left < 0:
            warnings.append(f"{money(-left, currency)} was refunded from money that did not stay, and is due at once.")
        elif left:
            effects.append(f"That leaves {money(left, currency)} unapplied, which pays the next invoice.")
        else:
            effects.append("That leaves nothing unapplied." if unapplied > 0 else "The refunded money is paid back.")
    warnings += _expiry_warnings(ledger, connection, customer.id, account, changes)
    service = _service(ledger, customer, account, suspension)
    return Preview(effects + service.effects, warnings + service.warnings)


def note_preview(context: Context, preview: Preview) -> None:
    """Tells the caller of an operation what it did, in the words of its preview."""
    context.notes += preview.effects
    context.warnings += preview.warnings


def preview_suspension(ledger: Ledger, connection: sa.Connection, before: Customer, after: Customer) -> Preview:
    if (before.suspended, before.suspend_after_days) == (after.suspended, after.suspend_after_days):
        return Preview()
    account = account_of(connection, before.id)
    return _service(ledger, after, account, _suspension(ledger, before, account), is_of_settings=True)


def _named_warnings(account: Account, event: Event) -> Iterator[str]:
    if event.kind != "payment" or event.number is None:
        return
    if (debt := account.invoice(event.number)) is None:
        yield (
            f"{event.number} was untracked. From now on it is tracked: whatever this payment and its credit notes "
            "leave is due, and can be overdue. That stays so if the payment is reversed."
        )
    elif debt.standing == "paid":
        yield f"Nothing was due on {event.number}. Check that this payment is not recorded twice."


def _expiry_warnings(
    ledger: Ledger, connection: sa.Connection, customer_id: str, account: Account, changes: Sequence[Change]
) -> Iterator[str]:
    for number in (each.number for each in changes if each.number in account.lots and lot_status(each.after) == "paid"):
        lot = find_credit(connection, customer_id, account.lots[number], from_invoice=False)
        if lot and lot.credit_on == "payment" and lot.expires_at_ms and lot.expires_at_ms <= now_ms():
            yield (
                f"The credit that {number} sells expired on {to_datetime(lot.expires_at_ms, ledger.zone).date()}. "
                "It pays only for earlier usage, from the month in which the payment is booked. Once it is paid for, "
                "the rest is lost to the customer, and no credit note can take it back."
            )


def _date_warnings(ledger: Ledger, event: Event) -> Iterator[str]:
    today = to_datetime(now_ms(), ledger.zone).date()
    if event.received_on and (days := (today - date.fromisoformat(event.received_on)).days) > OLD_PAYMENT_DAYS:
        yield f"Its date, {event.received_on}, is {counted(days, 'day')} ago. Check the year."


def _effects(account: Account, change: Change, currency: str) -> Iterator[str]:
    number, before, after = change.number, change.before, change.after
    assert before and after
    if (written_off := change.written_off_nanos) > 0:
        yield f"{money(written_off, currency)} of {number} is written off as bad debt."
    elif written_off:
        yield f"{money(-written_off, currency)} of the write-off of {number} is undone."
    if after.standing == "paid":
        yield f"{number} is paid in full."
    elif after.due_nanos:
        due = "due" if after.due_nanos > before.due_nanos else "still due"
        yield f"{money(after.due_nanos, currency)} is {due} on {number}."
    if number in account.lots and lot_status(before) != lot_status(after):
        yield _LOTS[lot_status(after)].format(number)


def _suspension(ledger: Ledger, customer: Customer, account: Account) -> Suspension | None:
    debtor = debtor_of(account)
    settings = customer.suspended, customer.suspend_after_days
    return suspension_from(*settings, debtor.oldest_due_at_ms, debtor.oldest_number, ledger.zone)


def _service(
    ledger: Ledger, customer: Customer, account: Account, before: Suspension | None, is_of_settings: bool = False
) -> Preview:
    coming = _suspension(ledger, customer, account)
    whose, was, now = f'The requests of "{customer.name}"', in_force(before), in_force(coming)
    if now is None:
        effects = [f"{whose} are served again{', as far as its credit reaches' * customer.prepaid}."] if was else []
        if was and coming:
            effects.append(f"Unless it pays, they are refused from {to_datetime(coming.from_ms, ledger.zone).date()}.")
        return Preview(effects)
    if now.code == "customer_suspended":
        if was and was.code == now.code:
            return Preview([] if is_of_settings else [f"{whose} are still refused, since it is suspended by hand."])
        return Preview(warnings=[f"{whose} are refused at once, with every key, until you lift the suspension."])
    owed = money(nanos_to_resume(account, customer.suspend_after_days or 0, ledger.zone), ledger.currency)
    how = "still refused" if was else "refused at once, with every key"
    return Preview(warnings=[f"{whose} are {how}, until it pays {owed}. {now.cause}"])
