"""UBL's two kinds of element. One with nothing to say is None, and is left out of its parent."""

import re
from xml.etree.ElementTree import Element, indent, tostring

_UBL = "urn:oasis:names:specification:ubl:schema:xsd"
# XML 1.0 has no way to write these, not even as a character reference.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def basic(name: str, text: str | None, **attributes: str) -> Element | None:
    if not text or not text.strip():
        return None
    element = Element(f"cbc:{name}", attributes)
    element.text = _FORBIDDEN.sub("\N{REPLACEMENT CHARACTER}", "\n".join(text.strip().splitlines()))
    return element


def aggregate(name: str, *children: Element | None) -> Element | None:
    element = Element(f"cac:{name}")
    element.extend(child for child in children if child is not None)
    return element if len(element) else None


def document(name: str, *children: Element | None) -> bytes:
    namespaces = {"xmlns": name, "xmlns:cac": "CommonAggregateComponents", "xmlns:cbc": "CommonBasicComponents"}
    root = Element(name, {prefix: f"{_UBL}:{schema}-2" for prefix, schema in namespaces.items()})
    root.extend(child for child in children if child is not None)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'.encode()
