"""Credit that is about to expire."""

from collections.abc import Iterator

import sqlalchemy as sa

from metering.core.times import DAY_MS, now_ms, to_datetime
from metering.credits.expiry import NOTICE_DAYS
from metering.credits.history import read_standings
from metering.credits.tables import credits
from metering.dashboard import display
from metering.dashboard.blocks import Item, Link
from metering.dashboard.page_request import PageRequest, url
from metering.dashboard.service_attention import MOST_OF_A_KIND

# What remains of a lot is worked out from its customer's history, so a wave of trials must not all be read.
_MOST_READ = 100


def expiring_items(request: PageRequest) -> Iterator[Item]:
    """Purchases come before grants, since a customer has paid for them, and then the earliest."""
    if not request.principal.is_among("token"):
        return
    now, customer_id = now_ms(), request.principal.narrow(request.get("customer_id"))[0]
    query = sa.select(credits.c.customer_id, credits.c.id).order_by(credits.c.kind == "grant", credits.c.expires_at_ms)
    query = query.where(credits.c.expires_at_ms.between(now + 1, now + NOTICE_DAYS * DAY_MS)).limit(_MOST_READ)
    with request.ledger.db.read() as connection:
        soon = connection.execute(query.filter_by(customer_id=customer_id) if customer_id else query).all()
        standings = read_standings(connection, {owner for owner, _ in soon})
    lots = [
        (owner, standings[owner].lots_by_id[id], left) for owner, id in soon if (left := standings[owner].left_of(id))
    ]
    is_own = request.principal.customer_id is not None
    for owner, lot, left in lots[:MOST_OF_A_KIND]:
        whose = "your credit" if is_own else f"{request.name_of('customer_id', owner)}'s credit"
        when = f"{display.day(lot.ends_at_ms, request.zone)} at {to_datetime(lot.ends_at_ms, request.zone):%H:%M}"
        text = f"It is what remains of a {'grant' if lot.is_grant else 'purchase'}, and is usable until {when}."
        link = Link("See the credit", url("customers", owner))
        yield Item(
            f"{request.money(left)} of {whose} expires soon",
            text,
            "info" if lot.is_grant and not is_own else "warn",
            link,
        )
    if more := len(lots[MOST_OF_A_KIND:]):
        title = f"{'At least ' * (len(soon) == _MOST_READ)}{display.counted(more, 'more lot')} of credit"
        yield Item(title, f"Also expiring within {NOTICE_DAYS} days.", "info")
