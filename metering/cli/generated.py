"""Makes a command from an operation: its parameters become arguments, and its body's fields become options."""

import inspect
import sys
from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer
from msgspec.inspect import BoolType, IntType, LiteralType, StructType

from metering.cli.shell import Shell, command
from metering.core.errors import Invalid
from metering.operations.inputs import BodyField, fields_of, read_typed
from metering.operations.runner import Operation

# A field's option is named after it. These have a further name, or for a switch a name for each position.
_OTHER_NAMES = {
    "customer_id": "--customer",
    "key_id": "--key",
    "tags": "--tag",
    "models": "--model",
    "upstreams": "--upstream",
    "events": "--event",
    "alert_percents": "--alert",
    "service_tier": "--tier",
    "markup_percent": "--markup",
    "effective_from": "--from",
}
_SWITCHES = {"prepaid": "--prepaid/--postpaid", "hard": "--hard/--soft", "enabled": "--enable/--disable"}


def can_be_typed(operation: Operation[..., Any]) -> bool:
    """False if its body has a list of objects, which no option can hold."""
    body = operation.parameters.get("body")
    return (
        not any(isinstance(getattr(field.kind, "item_type", None), StructType) for field in fields_of(body))
        if body
        else True
    )


def generate(
    operation: Operation[..., Any],
    *columns: str,
    show: Callable[[Shell, Any], None] | None = None,
    arguments: str = "",
    body_argument: str | None = None,
    **defaults: Any,
) -> None:
    """The result is printed by `show`, or else as its `columns`. `arguments` names the arguments in the help.

    The field `body_argument` may be given as an argument as well as by its option.
    """
    body = operation.parameters.get("body")
    fields = fields_of(body) if body else []
    kinds = {name: kind for name, kind in operation.parameters.items() if name != "body"}

    def run(shell: Shell, argument: str | None = None, **given: Any) -> None:
        inputs = {name: given[name] for name in kinds}
        if body:
            typed = {field.name: _value(field, given[f"option_{field.name}"]) for field in fields}
            if body_argument and argument is not None:
                if typed[body_argument] is not None:
                    raise Invalid(f"Give the {body_argument} once, as the argument or with --{body_argument}.")
                typed[body_argument] = argument
            inputs["body"] = read_typed(body, {name: value for name, value in typed.items() if value is not None})
        with shell.progress(operation.summary):
            result = shell.run(operation, **inputs)
        show(shell, result) if show else shell.show(result, *columns)
        if hasattr(result, "secret"):
            shell.say("Keep the secret now: it cannot be shown again.")

    parameters = [_parameter("shell", Shell)]
    for name, label in zip(kinds, arguments.split() or map(str.upper, kinds), strict=True):
        parameters.append(_parameter(name, Annotated[kinds[name], typer.Argument(metavar=label)]))
    if body_argument:
        parameters.append(
            _parameter("argument", Annotated[str | None, typer.Argument(metavar=body_argument.upper())], None)
        )
    for field in fields:
        is_required = field.required and field.name not in (*defaults, body_argument)
        parameters.append(_option(field, inspect.Parameter.empty if is_required else defaults.get(field.name)))
    vars(run)["__signature__"] = inspect.Signature(parameters)
    clears = " An empty value clears a text, and 0 a limit." if any(field.can_be_cleared for field in fields) else ""
    run.__doc__ = operation.summary + clears
    command(operation.name)(run)


def _option(field: BodyField, default: Any) -> inspect.Parameter:
    kind: Any = str
    if field.is_list:
        kind = list[str]
    elif isinstance(field.kind, LiteralType):
        kind = Literal[field.kind.values]
    elif isinstance(field.kind, BoolType | IntType):
        kind = bool if isinstance(field.kind, BoolType) else int
    names = [_OTHER_NAMES.get(field.name), _SWITCHES.get(field.name, f"--{field.name.replace('_', '-')}")]
    remark = " May be repeated." if field.is_list else " `-` reads it from stdin." if field.name == "secret" else ""
    if field.default and kind is not bool:
        remark += f" By default {field.default}."
    option = typer.Option(*filter(None, names), help=(field.description + remark).strip())
    return _parameter(f"option_{field.name}", Annotated[kind | None, option], default)


def _parameter(name: str, annotation: Any, default: Any = inspect.Parameter.empty) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _value(field: BodyField, given: Any) -> Any:
    if field.is_list:
        return ",".join(given) if given else None
    if field.name == "secret" and given == "-":  # This keeps it out of the shell's history.
        return sys.stdin.readline().strip()
    return "" if given == 0 and field.can_be_cleared else given
