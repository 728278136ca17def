"""A form as it was sent, and its values as the arguments that the product's functions take."""

import io
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import msgspec

from metering.errors import Invalid

MAX_FIELDS = 200

Values = TypeVar("Values", bound=msgspec.Struct)


class Posted(msgspec.Struct, frozen=True):
    fields: dict[str, str] = {}
    files: list[tuple[str, bytes]] = []

    def text(self, name: str) -> str:
        return self.fields.get(name, "").strip().replace("\r\n", "\n")

    def listed(self, name: str) -> list[str]:
        """The values of a field that has commas between them."""
        return [part.strip() for part in self.text(name).split(",") if part.strip()]

    def read(self, kind: type[Values], *clears: str, **given: Any) -> Values:
        """A field that was left blank is left out, or is null if it is one of `clears`."""
        typed = {name: self.text(name) for name in kind.__struct_fields__ if self.text(name)}
        try:
            return msgspec.convert(dict.fromkeys(clears) | typed | given, kind, strict=False)
        except msgspec.ValidationError as error:
            raise _misfit(str(error)) from None


def parse(content_type: str, body: bytes) -> Posted:
    try:
        if content_type.startswith("multipart/form-data"):
            return _multipart(content_type, body)
        return Posted(dict(parse_qsl(body.decode(), errors="strict", max_num_fields=MAX_FIELDS)))
    except ValueError:
        raise Invalid("The form could not be read. Load the page again, and send it from there.") from None


def _multipart(content_type: str, body: bytes) -> Posted:
    import python_multipart

    posted = Posted()

    def make_room() -> None:
        if len(posted.fields) + len(posted.files) >= MAX_FIELDS:
            raise ValueError

    def on_field(field: Any) -> None:
        make_room()
        posted.fields[field.field_name.decode()] = (field.value or b"").decode()

    def on_file(file: Any) -> None:
        make_room()
        if file.file_name:
            file.file_object.seek(0)
            posted.files.append((file.file_name.decode(errors="replace"), file.file_object.read()))

    python_multipart.parse_form({"Content-Type": content_type.encode()}, io.BytesIO(body), on_field, on_file)
    return posted


def _misfit(error: str) -> Invalid:
    fault, _, where = error.replace("`", "").partition(" - at $.")
    if not where:
        return Invalid(f"{fault.rpartition(' ')[2]} is empty.")
    if fault.startswith("Expected int"):
        fault = "Expected a whole number" + fault.removeprefix("Expected int").partition(",")[0].removesuffix(" | null")
    return Invalid(f"{where.partition('[')[0]}: {fault[:200]}.")
