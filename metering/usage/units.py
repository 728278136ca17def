"""The table of the units that have a field of their own in a price: token classes, web searches and requests.

To add a token class, add a row. Prices, events, holds, invoices, exports, forms and flags are all built from the table.
No amount depends on the order of the rows, but lists follow it, so a new row goes at the end. Any other unit is a
name in a map called `units`: see `named_units.py`.
"""

from collections.abc import Callable
from typing import Any, Literal

import msgspec

from metering.usage.readings import Usage

MILLION = 1_000_000

Direction = Literal["input", "output"]


class Unit(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    """Its rate's field in a price, flag and CSV column. It is stored in rates and invoices, so it never changes."""
    count: str | None
    """A field of `Usage`, or else a key of `Usage.details`. Null for the unit that counts requests."""
    label: str
    """For headings and forms."""
    plural: str
    """For invoice lines."""
    per: int
    """How many a rate pays for: a million tokens, or one of anything else."""
    focus_unit: str
    """Its `ConsumedUnit` in a FOCUS export."""
    direction: Direction | None = None
    """Which tokens it counts, if any. A hold takes the highest rate in each direction."""
    media: bool = False
    """Holds leave out its rate for a request that is only text."""
    part_of: str | None = None
    """The unit whose count includes this one's."""
    falls_back_on: str | None = None
    """The unit whose rate applies when a price has none for this one."""
    optional: bool = False
    """A price may leave out its rate, and entries that use it are still not flagged `partly_priced`."""
    catalogue_name: str | None = None
    """The name of its rate in `genai-prices`."""


def _tokens(name: str, direction: Direction, label: str, plural: str, **given: Any) -> Unit:
    """A class of tokens. By default it is counted as `<name>_tokens`, and a part falls back on its whole."""
    given = {"count": f"{name}_tokens", "falls_back_on": given.get("part_of"), "catalogue_name": f"{name}_mtok"} | given
    return Unit(name=name, label=label, plural=plural, per=MILLION, focus_unit="Tokens", direction=direction, **given)


def _countable(name: str, label: str, plural: str, **given: Any) -> Unit:
    """Something that is priced one at a time. By default it is counted under its own name."""
    given = {"count": name, "focus_unit": "Requests"} | given
    return Unit(name=name, label=label, plural=plural, per=1, **given)


_ROWS = (
    _tokens("input", "input", "Input", "input tokens", count="uncached_input_tokens"),
    _tokens("output", "output", "Output", "output tokens"),
    _tokens("cache_read", "input", "Cache read", "cache read tokens", falls_back_on="input", optional=True),
    _tokens("cache_write", "input", "Cache write", "cache write tokens", falls_back_on="input", optional=True),
    _tokens("cache_write_1h", "input", "Cache write, one hour", "one-hour cache write tokens", part_of="cache_write"),
    _tokens("input_audio", "input", "Audio input", "audio input tokens", part_of="input", media=True),
    _tokens("output_audio", "output", "Audio output", "audio output tokens", part_of="output", media=True),
    _tokens("output_image", "output", "Image output", "image output tokens", part_of="output", media=True),
    _countable("web_search", "Web search", "web searches", count="web_searches", catalogue_name="web_searches_kcount"),
    _countable("request", "Request", "request fees", count=None, optional=True, catalogue_name="requests_kcount"),
    _tokens("cache_write_12h", "input", "Cache write, 12 hours", "12-hour cache write tokens", part_of="cache_write"),
    _tokens("input_image", "input", "Image input", "image input tokens", part_of="input", media=True, optional=True),
    _tokens("input_video", "input", "Video input", "video input tokens", part_of="input", media=True, optional=True),
    _tokens(
        "cache_read_audio",
        "input",
        "Cache read, audio",
        "cached audio tokens",
        part_of="cache_read",
        media=True,
        catalogue_name="cache_audio_read_mtok",
    ),
)

UNITS = {unit.name: unit for unit in _ROWS}
TOTALS = {unit.count: unit for unit in _ROWS if unit.count and unit.count in Usage.__struct_fields__}
"""The units that have a field of `Usage` and a column of the ledger to themselves, by that field."""
DETAILS = {unit.count: unit for unit in _ROWS if unit.count and unit.count not in TOTALS}
"""The units that are counted in `Usage.details`, by their key there."""
_NO_DETAILS = dict.fromkeys(DETAILS, 0)
_PARTS = {whole: [count for count, unit in DETAILS.items() if unit.part_of == whole] for whole in UNITS}


def count_in(usage: Usage, count: str) -> int:
    return int(getattr(usage, count)) if count in TOTALS else usage.details.get(count, 0)


def counts_of(usage: Usage) -> dict[str, int]:
    """`count_in`, for every count at once."""
    return _NO_DETAILS | usage.details | {count: getattr(usage, count) for count in TOTALS}


def quantity(unit: Unit, read: Callable[[str], Any], requests: Any = 1) -> Any:
    """How many are charged as this unit: its count, less its parts. `read` gives a count as a number or as SQL."""
    remaining = read(unit.count) if unit.count else requests
    for part in _PARTS[unit.name]:
        remaining = remaining - read(part)
    return remaining
