"""The audit log's filters as users write them, in a URL or on the command line."""

from datetime import tzinfo
from typing import Annotated

import msgspec
from msgspec import Meta

from metering.audit.log import AuditFilters, Via
from metering.core.errors import Invalid
from metering.core.times import parse_time


class AuditQuery(msgspec.Struct, frozen=True, kw_only=True):
    start: Annotated[str, Meta(description="A date or a time, included.")] | None = msgspec.field(
        default=None, name="from"
    )
    to: Annotated[str, Meta(description="A date or a time, not included.")] | None = None
    actor: Annotated[str, Meta(description="A token's name or id, an email, or a system user.")] | None = None
    via: Via | None = None
    action: Annotated[str, Meta(description="Such as `customers.update`.")] | None = None
    object_type: Annotated[str, Meta(description="Such as `price`.")] | None = None
    object_id: str | None = None
    history_of: (
        Annotated[str, Meta(description="Such as `customer:acme`: changes to it, and to what belongs to it.")] | None
    ) = None

    def filters(self, zone: tzinfo) -> AuditFilters:
        from_ms = None if self.start is None else parse_time(self.start, "from", zone)
        to_ms = None if self.to is None else parse_time(self.to, "to", zone)
        if from_ms is not None and to_ms is not None and from_ms >= to_ms:
            raise Invalid("The range is empty, since it does not end after it begins. Check its dates.")
        kind, _, id = (self.history_of or "").partition(":")
        if self.history_of is not None and not (kind and id):
            raise Invalid("history_of must be an object's type and its id, such as customer:acme.")
        same = {name: getattr(self, name) for name in ("actor", "via", "action", "object_type", "object_id")}
        return AuditFilters(from_ms=from_ms, to_ms=to_ms, history_of=(kind, id) if id else None, **same)
