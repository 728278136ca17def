"""A form as it was sent, and its values as the arguments that the product's functions take."""

import io
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import msgspec

from metering.core.errors import Invalid, TooLarge

MAX_FIELDS = 200
# Undoing escapes can take 200 times the text's length in memory, and a refused form is shown again with its text.
MAX_TEXT_BYTES = 256 * 2**10
CARRIED = "carried"
"""The one field that may be as long as an upload: files that a page hands on to its next form, in URL-safe base64."""

Values = TypeVar("Values", bound=msgspec.Struct)


class FormData(msgspec.Struct, frozen=True):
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


def parse(content_type: str, body: bytes) -> FormData:
    try:
        if content_type.startswith("multipart/form-data"):
            return _multipart(content_type, body)
        return _urlencoded(body)
    except ValueError:
        raise Invalid("The form could not be read. Load the page again, and send it from there.") from None


def _urlencoded(body: bytes) -> FormData:
    before, _, rest = (b"&" + body).partition(f"&{CARRIED}=".encode())
    carried, _, after = rest.partition(b"&")
    _check_length(len(body) - len(carried))
    text = (before + b"&" + after).strip(b"&").decode()
    fields = dict(parse_qsl(text, errors="strict", max_num_fields=MAX_FIELDS))
    if carried:
        fields[CARRIED] = carried.replace(b"%3D", b"=", 2).decode("ascii")
    return FormData(fields)


def _check_length(text_bytes: int) -> None:
    if text_bytes > MAX_TEXT_BYTES:
        raise TooLarge(f"The form has over {MAX_TEXT_BYTES:,} bytes of text, apart from its files.")


def _multipart(content_type: str, body: bytes) -> FormData:
    import python_multipart

    form = FormData()

    def make_room() -> None:
        if len(form.fields) + len(form.files) >= MAX_FIELDS:
            raise ValueError

    def on_field(field: Any) -> None:
        make_room()
        form.fields[field.field_name.decode()] = (field.value or b"").decode()
        _check_length(sum(len(text) for name, text in form.fields.items() if name != CARRIED))

    def on_file(file: Any) -> None:
        make_room()
        if file.file_name:
            file.file_object.seek(0)
            form.files.append((file.file_name.decode(errors="replace"), file.file_object.read()))

    python_multipart.parse_form({"Content-Type": content_type.encode()}, io.BytesIO(body), on_field, on_file)
    return form


def _misfit(error: str) -> Invalid:
    fault, _, where = error.replace("`", "").partition(" - at $.")
    if not where:
        return Invalid(f"{fault.rpartition(' ')[2]} is empty.")
    if fault.startswith("Expected int"):
        fault = "Expected a whole number" + fault.removeprefix("Expected int").partition(",")[0].removesuffix(" | null")
    return Invalid(f"{where.partition('[')[0]}: {fault[:200]}.")
