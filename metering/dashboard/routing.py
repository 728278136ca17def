"""How a page and the actions of its forms are declared.

    @screen("/keys", "token")
    def keys(request: PageRequest) -> Page: ...

    keys.runs("create", create_key, "Created the key “{name}”.")

    @keys.action("other")
    def other(request: PageRequest, form: FormData) -> Done: ...

Both functions are also given the path's parameters. An action changes things only through `request.run`, and is for
admins unless it names another audience, or runs an operation that does. If it raises a `Refusal`, its page is shown
again with the message and the values that were typed.
"""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec.inspect import BoolType, LiteralType
from starlette.responses import Response

from metering.accounts.access import Audience
from metering.core.errors import Invalid
from metering.dashboard import display
from metering.dashboard.blocks import Field, Form, Page
from metering.dashboard.form_data import FormData
from metering.dashboard.page_request import PageRequest, idempotency_key, url
from metering.operations.inputs import BodyField, fields_of
from metering.operations.runner import Operation


class Done(msgspec.Struct, frozen=True):
    """Sends the browser on, by default to the same page, so that a reload does not repeat the action."""

    message: str
    then: str | None = None
    secret: str = ""
    """Shown on the next page, and never again."""


Show = Callable[..., Page | Response]
Act = Callable[..., Done | Page]


class Screen(msgspec.Struct, frozen=True):
    path: str
    audience: Audience
    show: Show
    actions: dict[str, tuple[Audience, Act]] = {}
    offered: dict[str, Operation[..., Any]] = {}
    """The operations that name this page, by action. Their forms are shown at its end."""

    def runs(self, name: str, operation: Operation[..., Any], message: str = "", then: str | None = None) -> None:
        """Declares an action that only runs an operation. `message` and `then` may name fields of its result."""

        def act(request: PageRequest, form: FormData, **path: str) -> Done:
            inputs = {
                parameter: form.read(kind) if parameter == "body" else path[parameter]
                for parameter, kind in operation.parameters.items()
            }
            outcome = request.run(operation, **inputs)
            result = msgspec.to_builtins(outcome.result)
            text = message.format(**result) or " ".join(outcome.notes) or "Done."
            return Done(
                text, then and url(*(part.format(**result) for part in then.split("/"))), result.get("secret", "")
            )

        self.actions[name] = operation.audience, act

    def offer(self, operation: Operation[..., Any]) -> None:
        """Gives the page a form for an operation, whose parameters must be in the page's path."""
        name = operation.name.replace(" ", "-")
        self.offered[name] = operation
        self.runs(name, operation)

    def generated_forms(self) -> Iterator[Form]:
        """They are made for each page, because each needs an idempotency key of its own."""
        for name, operation in self.offered.items():
            fields = fields_of(body) if (body := operation.parameters.get("body")) else []
            title, _, note = operation.summary.partition(". ")
            yield Form(title.rstrip("."), list(map(_field, fields)), {name: title.rstrip(".")}, note)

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


def _field(field: BodyField) -> Field:
    label, value = display.label(field.name), str(field.default or "")
    if field.name == "id" and not field.required:
        return idempotency_key()
    if isinstance(field.kind, BoolType):
        return Field(field.name, label, value.lower(), "check", hint=field.description)
    if field.name.endswith(("_at", "_from")):
        return Field(field.name, label, kind="date", hint=field.description, required=field.required)
    choices = (
        {str(each): display.label(str(each)) for each in field.kind.values}
        if isinstance(field.kind, LiteralType)
        else None
    )
    return Field(field.name, label, value, choices=choices, hint=field.description, required=field.required)
