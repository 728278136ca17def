"""Makes a command from an operation or an endpoint. The fields of its body or query become options."""

import inspect
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Annotated, Any, Literal

import typer
from msgspec.inspect import BoolType, IntType, LiteralType
from msgspec.structs import replace

from metering.accounts.access import OPERATOR
from metering.api.routing import MAX_PAGE, Call, Page, Paging
from metering.cli.interruption import resumable
from metering.cli.shell import Shell, command
from metering.core.errors import Invalid
from metering.operations.inputs import BodyField, fields_of, read_typed
from metering.operations.runner import Operation

# A field's option is named after it. These have a further name, or for a switch a name for each position.
_OTHER_NAMES = {
    "customer_id": "--customer",
    "key_id": "--key",
    "tags": "--tag",
    "units": "--unit",
    "plan_id": "--plan",
    "discounts": "--discount",
    "models": "--model",
    "upstreams": "--upstream",
    "events": "--event",
    "alert_percents": "--alert",
    "service_tier": "--tier",
    "markup_percent": "--markup",
    "effective_from": "--from",
}
_SWITCHES = {
    "prepaid": "--prepaid/--postpaid",
    "hard": "--hard/--soft",
    "enabled": "--enable/--disable",
    "suspended": "--suspended/--not-suspended",
}


def can_be_typed(operation: Operation[..., Any]) -> bool:
    """False if its body has a list of objects other than pairs, which no option can hold."""
    fields = fields_of(body) if (body := operation.parameters.get("body")) else []
    return all(len(field.item_fields) in (0, 2) for field in fields)


def generate(
    operation: Operation[..., Any], *columns: str, doing: str = "Working", if_stopped: str = "", **presentation: Any
) -> None:
    """Declares an operation's command. `_declare` says what `presentation` may hold.

    For a long one, `doing` labels its progress bar, and `if_stopped` says how to go on after Ctrl-C.
    """

    def call(shell: Shell, inputs: dict[str, Any]) -> Any:
        with resumable(if_stopped) if if_stopped else nullcontext(), shell.progress(doing.format_map(inputs)):
            return shell.run(operation, **inputs)

    _declare(operation.name, operation.function, call, columns, operation.has_preview, **presentation)


def generate_reader(name: str, endpoint: Callable[..., Any], *columns: str, **presentation: Any) -> None:
    """Declares a command that shows what one of the API's endpoints reads. A list is shown whole."""

    def call(shell: Shell, inputs: dict[str, Any]) -> Any:
        read, rows = partial(endpoint, Call(shell.ledger, OPERATOR)), []
        while isinstance(page := read(**inputs), Page):
            rows += page.data
            if page.next_cursor is None:
                return rows
            inputs["query"] = replace(inputs["query"], cursor=page.next_cursor, limit=MAX_PAGE)
        return page

    _declare(name, endpoint, call, columns, **presentation)


def _declare(
    name: str,
    function: Callable[..., Any],
    call: Callable[[Shell, dict[str, Any]], Any],
    columns: tuple[str, ...],
    previews: bool = False,
    show: Callable[[Shell, Any], None] | None = None,
    arguments: str = "",
    field_argument: str | None = None,
    empty_means_none: tuple[str, ...] = (),
    **defaults: Any,
) -> None:
    """The result is printed by `show`, or else as its `columns`. `arguments` names the arguments in the help.

    The field `field_argument` may be given as an argument as well as by its option.
    """
    _, *own = inspect.signature(function).parameters.values()
    struct = next((each for each in own if each.name in ("body", "query")), None)
    positional = [each for each in own if each is not struct]
    paging = Paging.__struct_fields__ if struct and struct.name == "query" else ()
    fields = [field for field in fields_of(struct.annotation) if field.name not in paging] if struct else []

    def run(shell: Shell, argument: str | None = None, **given: Any) -> None:
        inputs = {each.name: given[each.name] for each in positional}
        typed = {field.name: _value(field, given[f"option_{field.name}"]) for field in fields}
        if field_argument:
            if (argument is None) == (typed[field_argument] is None):
                raise Invalid(f"Give the {field_argument} once, as the argument or as an option.")
            typed[field_argument] = typed[field_argument] if argument is None else argument
        typed |= {key: None for key in empty_means_none if typed[key] == ""}
        if struct:
            inputs[struct.name] = read_typed(
                struct.annotation, {key: value for key, value in typed.items() if value is not None}
            )
        result = call(shell, inputs)
        show(shell, result) if show else shell.show(result, *columns)
        if getattr(result, "secret", None):
            shell.say("Keep the secret now: it cannot be shown again.")

    parameters = [_parameter("shell", Shell)]
    for each, label in zip(positional, arguments.split() or [each.name.upper() for each in positional], strict=True):
        parameters.append(_parameter(each.name, Annotated[each.annotation, typer.Argument(metavar=label)]))
    if field_argument:
        optional = Annotated[str | None, typer.Argument(metavar=field_argument.upper())]
        parameters.append(_parameter("argument", optional, None))
    for field in fields:
        is_required = field.required and field.name not in (*defaults, field_argument)
        parameters.append(_option(field, inspect.Parameter.empty if is_required else defaults.get(field.name)))
    vars(run)["__signature__"] = inspect.Signature(parameters)
    clears = " An empty value clears a text, and 0 a limit." if any(field.can_be_cleared for field in fields) else ""
    run.__doc__ = (function.__doc__ or "").partition("\n")[0] + clears
    command(name, previews=previews)(run)


def _option(field: BodyField, default: Any) -> inspect.Parameter:
    kind: Any = str
    if field.is_list:
        kind = list[str]
    elif isinstance(field.kind, LiteralType):
        kind = Literal[field.kind.values]
    elif isinstance(field.kind, BoolType | IntType) and not _may_be_zero_or_null(field):
        kind = bool if isinstance(field.kind, BoolType) else int
    names = [_OTHER_NAMES.get(field.name), _SWITCHES.get(field.name, f"--{field.name.replace('_', '-')}")]
    remark = " May be repeated." if field.is_list else " `-` reads it from stdin." if field.name == "secret" else ""
    if _may_be_zero_or_null(field):
        remark += " 0 is a value here, and an empty one clears it."
    if field.default and kind is not bool:
        remark += f" By default {field.default}."
    option = typer.Option(*filter(None, names), help=(field.description + remark).strip())
    return _parameter(f"option_{field.name}", Annotated[kind | None, option], default)


def _may_be_zero_or_null(field: BodyField) -> bool:
    return field.can_be_cleared and isinstance(field.kind, IntType) and field.kind.ge == 0


def _parameter(name: str, annotation: Any, default: Any = inspect.Parameter.empty) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _value(field: BodyField, given: Any) -> Any:
    if field.is_list and given:
        return ",".join(" ".join(given).split() if field.name == "events" else given)
    if field.is_list:
        return None
    if field.name == "secret" and given == "-":  # This keeps it out of the shell's history.
        return sys.stdin.readline().strip()
    return "" if given == 0 and field.can_be_cleared else given
