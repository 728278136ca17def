"""What needs attention among the receivables: suspended customers, and overdue money."""

from collections.abc import Iterator

from metering.core.times import now_ms
from metering.dashboard import display
from metering.dashboard.blocks import Item, Link
from metering.dashboard.page_request import PageRequest, url
from metering.dashboard.receivable_blocks import suspension_notice
from metering.dashboard.service_attention import MOST_OF_A_KIND
from metering.receivables.aging import overdue_by_customer
from metering.receivables.suspension import in_force, read_suspensions


def receivable_items(request: PageRequest) -> Iterator[Item]:
    customer_id = request.principal.narrow(request.get("customer_id"))[0]
    with request.ledger.db.read() as connection:
        suspensions = read_suspensions(connection, request.zone, customer_id)
        late = overdue_by_customer(connection, now_ms(), request.zone, customer_id)
    refused = sorted(id for id, each in suspensions.items() if in_force(each))
    if not request.principal.is_among("token"):  # A key reads no invoice, and is told what the proxy tells it.
        yield from (Item("Your requests are refused", suspensions[id].refusal().message, "bad") for id in refused)
        return
    for id in refused[:MOST_OF_A_KIND]:
        if notice := suspension_notice(request, request.customers[id]):
            who = "Your account" if request.principal.customer_id else request.name_of("customer_id", id)
            link = notice.link or Link("See the account", url("customers", id))
            yield Item(f"{who} is suspended", notice.text, "bad", link)
    if len(refused) > MOST_OF_A_KIND:
        title = display.counted(len(refused) - MOST_OF_A_KIND, "more customer")
        yield Item(title, "Also suspended.", "bad", Link("See customers", url("customers")))
    if late:
        most = request.name_of("customer_id", max(late, key=late.__getitem__))
        text = f"By {most}." if len(late) == 1 else f"By {len(late):,} customers, and the most by {most}."
        text = "Please pay it." if request.principal.customer_id else text
        link = Link("See what is due", url("receivables", customer_id=customer_id))
        yield Item(f"{request.money(sum(late.values()))} is overdue", text, "warn", link)
