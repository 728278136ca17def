"""Who is asking, and what they may see. The API and the dashboard decide nothing about access themselves."""

from typing import Literal

import msgspec

from metering.core.errors import Forbidden

Audience = Literal["admin", "manager", "unbound", "token", "any"]
"""Who may call something. Each admits admins, `token` admits every role but a key, and `any` a key too.

`manager` adds managers alone, and `unbound` only the readers who are not bound to a customer.
"""

WRITERS: tuple[Audience, ...] = ("admin", "manager")
"""The audiences of whatever changes something. What is open to any other only reads."""

NEEDED: dict[Audience, str] = {
    "admin": "an admin token",
    "manager": "an admin token, or a manager token for the customer",
    "unbound": "an admin token, or a reader token that is not bound to a customer",
    "token": "an admin, manager or reader token",
    "any": "a token or an API key",
}


class Principal(msgspec.Struct, frozen=True, kw_only=True):
    """A caller. `customer_id` and `key_id` are what it is confined to, and an API key has both."""

    role: Literal["admin", "manager", "reader", "key"]
    name: str = ""
    customer_id: str | None = None
    key_id: str | None = None
    token_id: str | None = None
    subject: str | None = None
    """For a person from single sign-on: what the identity provider calls them, which outlasts a change of email."""

    @property
    def id(self) -> str | None:
        """The same at each sign-in. The operator has none."""
        return self.token_id or self.key_id or (self.subject and f"oidc:{self.subject}")

    @property
    def is_admin(self) -> bool:
        return self.role == "admin"

    @property
    def is_manager(self) -> bool:
        return self.role == "manager"

    @property
    def sees_costs(self) -> bool:
        """Whether it may see costs, reported costs, cost rates, markups and margins."""
        return self.customer_id is None

    def is_among(self, audience: Audience) -> bool:
        return {
            "admin": self.is_admin,
            "manager": self.is_admin or self.is_manager,
            "unbound": self.sees_costs,
            "token": self.role != "key",
            "any": True,
        }[audience]

    def require(self, audience: Audience) -> None:
        if not self.is_among(audience):
            raise Forbidden(f"This needs {NEEDED[audience]}.")

    def may_see(self, customer_id: str | None, key_id: str | None = None) -> bool:
        """Whether it may see an object with these owners. If not, answer as if the object did not exist."""
        return self.customer_id in (None, customer_id) and self.key_id in (None, key_id)

    def narrow(self, customer_id: str | None = None, key_id: str | None = None) -> tuple[str | None, str | None]:
        """The customer and the key to filter by, given those that were asked for. Apply both, before any look-up.

        Asking for someone else's is refused in the same words whether or not it exists. A bound reader that names
        another customer's key is not refused here: the two filters together match nothing.
        """
        if self.customer_id is not None and customer_id not in (None, self.customer_id):
            raise Forbidden(f'This credential may read only the customer "{self.customer_id}".')
        if self.key_id is not None and key_id not in (None, self.key_id):
            raise Forbidden("An API key may read only its own figures.")
        return self.customer_id or customer_id, self.key_id or key_id


OPERATOR = Principal(role="admin", name="Operator")
"""Whoever uses the command line or the admin token in the environment. Both can reach the database anyway."""
