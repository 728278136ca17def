"""Tokens that are about to expire, and would stop the programs that use them."""

from collections.abc import Iterator

from metering.accounts.tokens import tokens_of
from metering.core.times import DAY_MS, now_ms
from metering.dashboard import display
from metering.dashboard.blocks import Item, Link
from metering.dashboard.page_request import PageRequest, url
from metering.dashboard.service_attention import MOST_OF_A_KIND

NOTICE_MS = 14 * DAY_MS


def token_items(request: PageRequest) -> Iterator[Item]:
    """An admin is told of every token, and anyone else of the one that they signed in with."""
    now, principal = now_ms(), request.principal
    expiring = sorted(
        (token.expires_at_ms, token.name)
        for token in tokens_of(request.ledger.db).value.values()
        if token.expires_at_ms is not None and token.expires_at_ms <= now + NOTICE_MS
        if token.status(now) == "active" and (principal.is_admin or token.id == principal.token_id)
    )
    link = Link("See tokens", url("tokens")) if principal.is_admin else None
    remedy = "Create another, and revoke this one." if principal.is_admin else "Ask an admin for another."
    for at_ms, name in expiring[:MOST_OF_A_KIND]:
        text = f"It is refused from {display.moment(at_ms, request.zone)}. {remedy}"
        yield Item(f"The token “{name}” expires soon", text, "warn", link)
    if len(expiring) > MOST_OF_A_KIND:
        yield Item(display.counted(len(expiring) - MOST_OF_A_KIND, "more token"), "Also expiring soon.", "warn", link)
