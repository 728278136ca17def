"""Which texts count as an email address. The rule is narrower than RFC 5322, so that no parser can read two in one."""

import re
from collections.abc import Iterable

_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_LOCAL_PART = re.compile(rf"{_ATOM}(?:\.{_ATOM})*")
_MAX_CHARS = 254
# Lower-case labels with no hyphen at an end or beside another, which IDNA leaves as they are.
_LABEL = r"[a-z0-9](?:[a-z0-9]|-(?=[a-z0-9])){0,62}"
_ORDINARY = re.compile(rf"[\w+-]+(?:\.[\w+-]+)*@{_LABEL}(?:\.{_LABEL})*", re.ASCII)


def not_plain(texts: Iterable[str]) -> list[str]:
    """Those that are no `plain_address`. IDNA is slow, so it is asked only about the unusual ones."""
    unusual = (text for text in texts if len(text) > _MAX_CHARS or not _ORDINARY.fullmatch(text))
    return [text for text in unusual if not plain_address(text)]


def plain_address(text: str) -> str | None:
    """The one address that is all of `text`, in ASCII. None if it is anything else."""
    import idna

    local_part, _, domain = text.strip(" ").rpartition("@")
    # "=?" opens an encoded word, which mail programs decode into any text at all.
    if not _LOCAL_PART.fullmatch(local_part) or "=?" in local_part or not domain.isprintable():
        return None
    try:
        address = f"{local_part}@{idna.encode(domain, uts46=True).decode()}"
    except idna.IDNAError:
        return None
    return address if len(address) <= _MAX_CHARS and not address.endswith(".") else None


def one_line(text: str) -> str:
    """Without line breaks and control characters of any kind."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())
