"""Tool definitions and response schemas, written out as OpenAI's models see them."""

from typing import Any

from metering.meter.lenient_json import as_list, as_object, as_text
from metering.meter.prompt import Function

_UNSHOWN = ("additionalProperties", "required")


def tools_section(functions: list[Function]) -> str:
    declarations = "".join(map(_declaration, functions))
    return f"# Tools\n\n## functions\n\nnamespace functions {{\n\n{declarations}}} // namespace functions"


def response_format_section(response_format: Function) -> str:
    schema = as_text(_shown(response_format.schema))
    return f"# Response Formats\n\n## {response_format.name}\n\n{_comment(response_format.description)}{schema}"


def _declaration(function: Function) -> str:
    parameters = f"_: {_Types(function.schema).of(function.schema)}" if function.schema.get("properties") else ""
    return f"{_comment(function.description)}type {function.name} = ({parameters}) => any;\n\n"


def _comment(text: Any) -> str:
    return "".join(f"// {line.strip()}\n" for line in as_text(text).splitlines() if line.strip())


def _shown(schema: Any) -> Any:
    if isinstance(schema, dict):
        return {name: _shown(value) for name, value in schema.items() if name not in _UNSHOWN}
    return list(map(_shown, schema)) if isinstance(schema, list) else schema


class _Types:
    """Writes the types of one schema. Each definition is written out once, since references may form a cycle."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._definitions = dict(as_object(root.get("$defs") or root.get("definitions")))

    def of(self, value: Any) -> str:
        schema = as_object(value)
        if "$ref" in schema:
            return self.of(self._definitions.pop(as_text(schema["$ref"]).rpartition("/")[2], None))
        if "enum" in schema or "const" in schema:
            options = as_list(schema.get("enum", schema.get("const")))
            return " | ".join(f'"{option}"' if isinstance(option, str) else as_text(option) for option in options)
        if options := as_list(schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")):
            return " | ".join(map(self.of, options))
        if properties := as_object(schema.get("properties")):
            required = set(map(as_text, as_list(schema.get("required"))))
            members = [self._member(name, as_object(member), name in required) for name, member in properties.items()]
            return "{\n" + "".join(members) + "}"
        if "items" in schema:
            return self.of(schema["items"]) + "[]"
        kinds = [as_text(kind).lower() for kind in as_list(schema.get("type"))]
        return " | ".join("number" if kind == "integer" else kind for kind in kinds) or "any"

    def _member(self, name: str, schema: dict[str, Any], required: bool) -> str:
        default = f" // default: {as_text(schema['default'])}" if "default" in schema else ""
        comments = _comment(schema.get("title")) + _comment(schema.get("description"))
        return f"{comments}{name}{'' if required else '?'}: {self.of(schema)},{default}\n"
