"""How a page and the actions of its forms are declared.

    @screen("/keys", "token")
    def keys(visit: PageRequest) -> Page: ...

    @keys.action("create")
    def create(visit: PageRequest, posted: FormData) -> Done: ...

Both are also given the path's parameters. An action is for admins unless it names another audience. If it raises a
`Refusal`, its page is shown again with the message and the values that were typed.
"""

from collections.abc import Callable

import msgspec
from starlette.responses import Response

from metering.accounts.access import Audience
from metering.core.errors import Invalid
from metering.dashboard.blocks import Page
from metering.dashboard.page_request import PageRequest


class Done(msgspec.Struct, frozen=True):
    """Sends the browser on, by default to the same page, so that a reload does not repeat the action."""

    message: str
    then: str | None = None
    warning: str = ""
    secret: str = ""
    """Shown on the next page, and never again."""


Show = Callable[..., Page | Response]
Act = Callable[..., Done | Page]


class Screen(msgspec.Struct, frozen=True):
    path: str
    audience: Audience
    show: Show
    actions: dict[str, tuple[Audience, Act]] = {}

    def page(self, request: PageRequest, **parameters: str) -> Page:
        """For an action that answers with its page and something more."""
        shown = self.show(request, **parameters)
        if not isinstance(shown, Page):
            raise Invalid("This page has no such form.")
        return shown

    def action(self, name: str, audience: Audience = "admin") -> Callable[[Act], Act]:
        def declare(act: Act) -> Act:
            self.actions[name] = audience, act
            return act

        return declare


declared: dict[str, Screen] = {}


def screen(path: str, audience: Audience) -> Callable[[Show], Screen]:
    return lambda show: declared.setdefault(path, Screen(path, audience, show))
