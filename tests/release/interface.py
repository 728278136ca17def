"""The names that users' scripts depend on, as text with a line for each thing and its members:

    POST /api/v1/keys body: name! customer_id tags
    python metering.app.create_app: ledger@1! metrics_folder@2

`!` marks what is required, and `@` gives the position of what may be passed without its name.
Run as a program, it prints the commands and Python names of whichever `metering` is on the path.
"""

import importlib
import inspect
import json
import pkgutil
import re
import runpy
from unittest import mock

from prometheus_client.parser import text_string_to_metric_families
from typer.core import TyperGroup

_MEMBER = re.compile(r"(.*?)(?:@(\d+))?(!)?")


def breaks(released, present):
    """What a user of the `released` lines would find broken in the `present` ones."""
    now, found = _parsed(present), []
    for thing, members in _parsed(released).items():
        if thing not in now:
            found.append(f"{thing} is gone")
            continue
        for name, (position, required) in members.items():
            if name not in now[thing]:
                found.append(f"{thing}: {name} is gone")
            elif position not in (None, now[thing][name][0]):
                found.append(f"{thing}: {name} has moved from position {position}")
            elif now[thing][name][1] and not required:
                found.append(f"{thing}: {name} has become required")
        found += [f"{thing}: {name} is new and required" for name in now[thing].keys() - members if now[thing][name][1]]
    return found


def routes(site):
    document = site.api("GET", "/openapi.json")

    def shapes(thing, schema, is_input):
        """A line for the fields or choices of a schema, and of each one within it."""
        options = list(_options(schema, document))
        fields = {name: field for option in options for name, field in option.get("properties", {}).items()}
        required = {name for option in options for name in option.get("required", ()) if is_input}
        if fields:
            yield _line(thing, [_member(name, name in required) for name in fields])
        if choices := [f"={choice}" for option in options for choice in option.get("enum", ()) if is_input]:
            yield _line(thing, choices)
        for name, field in fields.items():
            yield from shapes(f"{thing}.{name}", field, is_input)

    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route, parameters = f"{method.upper()} {path}", operation.get("parameters", [])
            body = operation.get("requestBody", {})
            members = [_member(one["name"], one.get("required")) for one in parameters]
            yield _line(route, members + [_member("(body)", body.get("required"))] * bool(body))
            for one in parameters:
                yield from shapes(f"{route} ?{one['name']}", one["schema"], True)
            yield from shapes(f"{route} body", _json_schema(body), True)
            yield from shapes(f"{route} answer", _json_schema(operation["responses"].get("200", {})), False)


def metrics(site):
    labels = {}
    for family in text_string_to_metric_families(site.http.get("/metrics").raise_for_status().text):
        for sample in family.samples:
            pairs = {f"{name}={value}" for name, value in sample.labels.items()}
            labels.setdefault(f"{family.type} {sample.name}", set()).update(pairs)
    return [_line(metric, sorted(pairs)) for metric, pairs in labels.items()]


def commands():
    # The program is started as a user starts it, and stopped where it would read its arguments.
    with mock.patch.object(TyperGroup, "main", autospec=True, side_effect=SystemExit) as main:
        try:
            runpy.run_module("metering", run_name="__main__")
        except SystemExit:
            return list(_commands("metering", main.call_args.args[0]))


def python_names(modules):
    for module in map(importlib.import_module, modules):
        names = ["create_app"] if module.__name__ == "metering.app" else getattr(module, "__all__", [])
        for name in names:
            if hasattr(module, name):
                yield from _python(f"python {module.__name__}.{name}", getattr(module, name))


def exporting_modules():
    found = pkgutil.walk_packages(importlib.import_module("metering").__path__, "metering.")
    names = [one.name for one in found if one.name != "metering.__main__"]
    return ["metering.app", *(name for name in names if hasattr(importlib.import_module(name), "__all__"))]


def _commands(words, command):
    members = []
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for parameter in command.params:
        if parameter in arguments:
            names = [f"argument-{arguments.index(parameter) + 1}"]
        else:
            names = [*parameter.opts, *parameter.secondary_opts]
        members += [_member(name, parameter.required) for name in names]
        members += [f"{names[0]}={choice}" for choice in parameter.type_descriptor.choices or ()]
    yield _line(words, members)
    for word in command.list_commands(None) if isinstance(command, TyperGroup) else ():
        yield from _commands(f"{words} {word}", command.get_command(None, word))


def _python(thing, value):
    is_ours = (inspect.isclass(value) or inspect.isroutine(value)) and _is_ours(value)
    yield _line(thing, _parameters(value) if is_ours else [])
    if is_ours and inspect.isclass(value):
        fields = getattr(value, "__struct_fields__", ())
        for name in sorted({name for base in value.__mro__ if _is_ours(base) for name in vars(base)} - set(fields)):
            if not name.startswith("_"):
                yield from _python(f"{thing}.{name}", getattr(value, name))


def _is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("metering.")


def _parameters(function):
    members = []
    for position, one in enumerate(inspect.signature(function).parameters.values(), 1):
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            members.append("*" if one.kind == one.VAR_POSITIONAL else "**")
        else:
            name = one.name if one.kind == one.KEYWORD_ONLY else f"{one.name}@{position}"
            members.append(_member(name, one.default is one.empty))
    return members


def _options(schema, document):
    """The plain schemas behind references, alternatives and lists."""
    if "$ref" in schema:
        yield from _options(document["components"]["schemas"][schema["$ref"].rpartition("/")[2]], document)
    for inner in [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *filter(None, [schema.get("items")])]:
        yield from _options(inner, document)
    yield schema


def _json_schema(part):
    return part.get("content", {}).get("application/json", {}).get("schema", {})


def _member(name, required):
    return f"{name}!" if required else name


def _line(thing, members):
    return " ".join([f"{thing}:", *members])


def _parsed(lines):
    things = {}
    for line in lines:
        thing, _, members = f"{line} ".partition(": ")
        matches = map(_MEMBER.fullmatch, members.split())
        things.setdefault(thing, {}).update({match[1]: (match[2], bool(match[3])) for match in matches})
    return things


if __name__ == "__main__":
    modules = exporting_modules()
    print(json.dumps({"commands": commands(), "modules": modules, "python": list(python_names(modules))}))
