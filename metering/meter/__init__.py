"""Bytes in, usage out.

What always holds:
- Nothing here reads a clock or does I/O, except to load a tokenizer, so any stream can be replayed cut at any byte.
- The bytes that come out are the bytes that went in, except a withheld usage chunk and a broken stream's last fragment.
- A fault in metering never stops the bytes. It becomes a flag.
- No figure in a reading is negative, and each token is in exactly one of the four totals.
"""

from metering.meter.counting.counter import Counter
from metering.meter.counting.prompt_count import count_prompt, load_counter
from metering.meter.framing.framer import EventTooLarge
from metering.meter.meter import Meter
from metering.meter.protocol import Protocol
from metering.meter.request.call import Call, read_call
from metering.meter.request.fields import MAX_FIELDS, MAX_JSON_DEPTH, BadCall
from metering.meter.routes import PROTOCOLS, Route, route_for
from metering.usage.readings import Reading, Usage, UsageSource

__all__ = [
    "MAX_FIELDS",
    "MAX_JSON_DEPTH",
    "PROTOCOLS",
    "BadCall",
    "Call",
    "Counter",
    "EventTooLarge",
    "Meter",
    "Protocol",
    "Reading",
    "Route",
    "Usage",
    "UsageSource",
    "count_prompt",
    "load_counter",
    "read_call",
    "route_for",
]
