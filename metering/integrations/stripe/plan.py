"""Where each invoice and credit note stands with Stripe, from what is stored here. It needs no SDK and no key."""

from collections.abc import Container, Sequence
from typing import Literal

import msgspec
import sqlalchemy as sa

from metering.accounts.customers import list_customers
from metering.billing.documents import Buyer
from metering.billing.tables import invoices
from metering.core.times import month_bounds, now_ms
from metering.credits.tables import credits
from metering.db.bulk import lookup_batches
from metering.integrations.stripe.links import links_of
from metering.integrations.stripe.setup import Mode
from metering.integrations.tables import stripe_failures, stripe_objects
from metering.ledger.posting import Ledger
from metering.receivables.handover import collected_here, is_collected_here

_SOON_MS = 3_600_000

Result = Literal["sent", "already sent", "would send", "nothing to send", "failed"]


class Document(msgspec.Struct, frozen=True):
    """An invoice or a credit note without its lines, so that a month of thousands is quick to list."""

    position: int
    number: str
    customer_id: str
    period: str
    due_at_ms: int
    currency: str
    buyer: Buyer
    total_nanos: int
    corrects: str | None


class Pushed(msgspec.Struct, frozen=True):
    document: Document
    result: Result
    stripe_id: str | None = None
    problem: str | None = None
    """Why it failed. On one that would be sent, why it failed the last time."""
    stays_here: bool = False
    """Whether it is not sent because money on its invoice has been recorded here."""

    @property
    def state(self) -> Result:
        """The result, or `failed` if the last try did."""
        return "failed" if self.problem else self.result

    @property
    def text(self) -> str:
        """What a search looks in."""
        document, failed = self.document, "failed" if self.problem else ""
        return " ".join([document.number, document.customer_id, document.buyer.name, self.stripe_id or "", failed])


class Outlook(msgspec.Struct, frozen=True):
    """What is worth knowing before some documents are sent."""

    new_customers: list[str]
    """The names of those who have no customer in Stripe yet."""
    without_email: list[str]
    overdue: list[str]
    without_invoice: list[str]
    """Credit notes whose invoice is neither in Stripe nor among the documents."""
    awaiting_payment: list[str]
    """Credit invoices whose lot can be used only once a payment is recorded here."""


def plan(ledger: Ledger, mode: Mode, period: str | None = None) -> list[Pushed]:
    """What a push to the live or the test mode would do, in the order of issue."""
    if period is not None:
        month_bounds(period, ledger.zone)
    with ledger.db.read() as connection:
        return _planned(connection, mode, sa.true() if period is None else invoices.c.period == period)


def planned_at(connection: sa.Connection, mode: Mode, positions: Sequence[int]) -> list[Pushed]:
    """In the order of `positions`."""
    batches = (_planned(connection, mode, invoices.c.position.in_(some)) for some in lookup_batches(positions))
    found = {each.document.position: each for batch in batches for each in batch}
    return [found[position] for position in positions]


def month_states(connection: sa.Connection, mode: Mode, month: str) -> sa.Select[str]:
    """The query for the `state` of each of a month's documents."""
    wanted, number = invoices.c.period == month, sa.func.coalesce(invoices.c.corrects, invoices.c.number)
    sent = sa.select(stripe_objects.c.our_id).filter_by(mode=mode, kind="document")
    unsent = ~sent.where(stripe_objects.c.our_id == number).exists()
    stays = is_collected_here(connection, sa.select(invoices.c.customer_id, number).where(wanted, unsent))
    state = sa.case(
        (sent.where(stripe_objects.c.our_id == invoices.c.number).exists(), "already sent"),
        (stays & unsent, "nothing to send"),
        (invoices.c.corrects.is_not(None) & (invoices.c.total_nanos == 0), "nothing to send"),
        (invoices.c.number.in_(sa.select(stripe_failures.c.number).filter_by(mode=mode)), "failed"),
        else_="would send",
    )
    return sa.select(state.label("state")).select_from(invoices).where(wanted)


def _planned(connection: sa.Connection, mode: Mode, wanted: sa.ColumnElement[bool]) -> list[Pushed]:
    query = sa.select(*invoices.c[Document.__struct_fields__]).where(wanted).order_by(invoices.c.position)
    documents = msgspec.convert(connection.execute(query).all(), list[Document], from_attributes=True)
    numbers = sa.union(*(sa.select(column).where(wanted) for column in invoices.c["number", "corrects"]))
    links = sa.select(*stripe_objects.c["our_id", "stripe_id"]).filter_by(mode=mode, kind="document")
    sent = {row.our_id: row.stripe_id for row in connection.execute(links.where(stripe_objects.c.our_id.in_(numbers)))}
    failed = stripe_failures.select().filter_by(mode=mode).where(stripe_failures.c.number.in_(numbers))
    failures = {row.number: row.problem for row in connection.execute(failed)}
    staying = staying_here(connection, documents, sent)

    def planned(document: Document) -> Pushed:
        if document.number in sent:
            return Pushed(document, "already sent", sent[document.number])
        if document.number in staying:
            return Pushed(document, "nothing to send", stays_here=True)
        if document.corrects and not document.total_nanos:  # It returned only credit, which Stripe never saw.
            return Pushed(document, "nothing to send")
        return Pushed(document, "would send", problem=failures.get(document.number))

    return list(map(planned, documents))


def staying_here(connection: sa.Connection, documents: Sequence[Document], sent: Container[str]) -> set[str]:
    """The numbers of the invoices for which Stripe would ask a second time, and of their credit notes."""
    unsent = [(each, number) for each in documents if (number := each.corrects or each.number) not in sent]
    collected = collected_here(connection, ((each.customer_id, number) for each, number in unsent))
    return {each.number for each, number in unsent if number in collected}


def outlook(ledger: Ledger, mode: Mode, documents: Sequence[Document]) -> Outlook:
    bills = [each for each in documents if not each.corrects]
    unlinked = {each.customer_id for each in bills} - links_of(ledger.db, mode, "customer").keys()
    with ledger.db.read() as connection:
        new = [customer for customer in list_customers(connection) if customer.id in unlinked]
        on_payment = set(connection.scalars(sa.select(credits.c.invoice).filter_by(credit_on="payment")))
    known = links_of(ledger.db, mode, "document").keys() | {each.number for each in bills}
    return Outlook(
        new_customers=[customer.name for customer in new],
        without_email=[customer.name for customer in new if not customer.email],
        overdue=[each.number for each in bills if each.total_nanos > 0 and is_overdue(each.due_at_ms)],
        without_invoice=[each.number for each in documents if each.corrects and each.corrects not in known],
        awaiting_payment=[each.number for each in bills if each.number in on_payment],
    )


def is_overdue(due_at_ms: int) -> bool:
    """Stripe refuses a due date that has passed, and one that is about to may pass during the push."""
    return due_at_ms <= now_ms() + _SOON_MS
