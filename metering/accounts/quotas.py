"""Quotas on a worker's scarce resources, such as threads: how many each caller may hold at once."""

from collections import Counter
from collections.abc import Hashable

import msgspec

from metering.accounts.access import Principal
from metering.core.errors import TooMany

Group = tuple[str, Hashable]
"""Callers who share one limit. The first item describes them, for an error message."""


class Shares(msgspec.Struct, frozen=True, kw_only=True):
    """Each limit is lower than the next, so a caller at its limit leaves some for others. None means no limit."""

    credential: int
    """For a key, a reader or a manager."""
    admin: int
    """The same, for an admin token."""
    customer: int | None = None
    """For a customer's keys, bound readers and managers together."""
    non_admins: int | None = None
    total: int | None = None

    def of(self, principal: Principal) -> dict[Group, int]:
        """The groups that the caller counts in, with their limits, from the narrowest to the widest."""
        limits: dict[Group, int | None] = {
            ("this credential", principal): self.admin if principal.is_admin else self.credential,
            ("this customer", principal.customer_id): self.customer if principal.customer_id else None,
            ("all but admins", None): None if principal.is_admin else self.non_admins,
            ("all callers", None): self.total,
        }
        return {group: limit for group, limit in limits.items() if limit is not None}


class Quota:
    """Counts what each caller holds, and refuses a caller at its limit. It is not thread-safe."""

    def __init__(self, shares: Shares, things: str, retry_after_s: int) -> None:
        self._shares = shares
        self._things = things
        self._retry_after_s = retry_after_s
        self._held: Counter[Group] = Counter()

    def take(self, principal: Principal) -> None:
        limits = self._shares.of(principal)
        for group, limit in limits.items():
            if self._held[group] >= limit:
                raise TooMany(
                    f"{limit:,} {self._things} are open, which is the limit for {group[0]}. Try again when one has "
                    "ended.",
                    retry_after_s=self._retry_after_s,
                )
        self._held.update(limits.keys())

    def release(self, principal: Principal) -> None:
        for group in self._shares.of(principal):
            self._held[group] -= 1
            if not self._held[group]:
                del self._held[group]
