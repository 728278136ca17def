"""A customer's credit, worked through month by month."""

from typing import Literal

import msgspec


class Loss(msgspec.Struct, frozen=True):
    """Bought credit that has expired or was written off. It is negative if a write-off was undone."""

    customer_id: str
    credit_id: str
    cause: Literal["expired", "written_off"]
    at_ms: int
    nanos: int
