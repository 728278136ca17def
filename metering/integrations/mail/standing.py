"""Where each document stands with the mail. No document's lines are read, so a whole month is quick."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from metering.accounts.tables import customers
from metering.billing.store import get_invoice
from metering.billing.tables import invoices
from metering.core.times import DAY_MS, now_ms
from metering.db.bulk import is_among, lookup_batches
from metering.integrations.mail.addresses import not_plain, one_line, plain_address
from metering.integrations.mail.attempts import Attempt, Status, list_attempts, status_of, stored_status
from metering.integrations.mail.tables import mail_attempts, mail_results

RECENT_DAYS = 30
_WAITING = ("unsent", "failed")


class Standing(msgspec.Struct, frozen=True, dict=True):
    position: int
    number: str
    period: str
    total_nanos: int
    customer_id: str
    customer_name: str
    email: str | None
    """The customer's present one, not the document's, so that a correction takes effect."""
    attempts: list[Attempt]

    @property
    def status(self) -> Status:
        return status_of(self.attempts)

    @property
    def state(self) -> str:
        """The status, or `no address` if that is why it waits."""
        return "no address" if self.status in _WAITING and not self.recipient else self.status

    @cached_property
    def recipient(self) -> str | None:
        return plain_address(self.email or "")

    @property
    def address_problem(self) -> str | None:
        if self.recipient:
            return None
        if not (self.email or "").strip():
            return f'The customer "{self.customer_id}" has no email address. Add one, and send again.'
        return (
            f'The email of the customer "{self.customer_id}", "{one_line(self.email or "")}", is not one plain address '
            "such as ap@example.com. Correct it, and send again."
        )

    @property
    def problem(self) -> str | None:
        """Why the last attempt did not succeed, or why the first would not."""
        return self.attempts[-1].problem if self.attempts else self.address_problem


def standing_of(connection: sa.Connection, number: str, customer_id: str | None = None) -> Standing:
    """With `customer_id`, it is as that customer may see it: only its own, and only the mail that was sent."""
    (found,) = _standings(connection, invoices.c.position == get_invoice(connection, number, customer_id).position)
    if customer_id is None:
        return found
    return replace(found, attempts=[replace(each, remarks=()) for each in found.attempts if each.status == "sent"])


def month_standings(connection: sa.Connection, month: str) -> list[Standing]:
    """In the order of issue."""
    return _standings(connection, invoices.c.period == month)


def standings_at(connection: sa.Connection, positions: Sequence[int]) -> list[Standing]:
    """In the order of `positions`."""
    batches = (_standings(connection, invoices.c.position.in_(some)) for some in lookup_batches(positions))
    found = {each.position: each for batch in batches for each in batch}
    return [found[position] for position in positions]


def month_states(connection: sa.Connection, month: str) -> sa.Select[str]:
    """The query for the `state` of each of a month's documents."""
    email = customers.c.email
    unusable = not_plain(connection.scalars(sa.select(email).where(email.is_not(None))).all())
    unreachable = sa.select(customers.c.id).where(email.is_(None) | is_among(connection, email, unusable))
    status = sa.func.coalesce(stored_status(invoices.c.number), "unsent")
    has_no_address = invoices.c.customer_id.in_(unreachable) & status.in_(_WAITING)
    state = sa.case((has_no_address, "no address"), else_=status).label("state")
    return sa.select(state).select_from(invoices).where(invoices.c.period == month)


def recent_failures(connection: sa.Connection) -> list[Standing]:
    """The documents that have been tried lately, and are not known to be sent."""
    results = mail_results.alias()
    is_sent = sa.exists().where(results.c.number == mail_attempts.c.number, results.c.status == "sent")
    tried = sa.select(mail_attempts.c.number).where(mail_attempts.c.started_at_ms > now_ms() - RECENT_DAYS * DAY_MS)
    found = _standings(connection, invoices.c.number.in_(tried.where(~is_sent).correlate(None)))
    return [each for each in found if each.status != "sending"]


def _standings(connection: sa.Connection, wanted: sa.ColumnElement[bool]) -> list[Standing]:
    attempts = defaultdict(list)
    for each in list_attempts(connection, mail_attempts.c.number.in_(sa.select(invoices.c.number).where(wanted))):
        attempts[each.number].append(each)
    columns = invoices.c["position", "number", "period", "total_nanos", "customer_id"]
    query = sa.select(*columns, customers.c.name, customers.c.email)
    query = query.join(customers, customers.c.id == invoices.c.customer_id).where(wanted).order_by(invoices.c.position)
    return [Standing(*row, attempts[row.number]) for row in connection.execute(query)]  # type: ignore[call-arg]
