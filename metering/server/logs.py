"""The server's log: readable lines, or JSON. It holds no prompt, answer, upstream error text or key."""

import atexit
import logging
import queue
import sys
from collections.abc import Iterable, Sequence
from logging.handlers import QueueHandler, QueueListener

import msgspec

from metering.core.config import Config
from metering.core.money import format_known
from metering.core.times import format_time
from metering.ledger.entries import TOKEN_FIELDS, Entry
from metering.ledger.logged_settlements import log_line

_MAX_QUEUED = 1_000

_entries = logging.getLogger("metering.entries")
_settlements = logging.getLogger("metering.settlements")
_queue: queue.Queue[logging.LogRecord] = queue.Queue()


class _LineFormatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message = super().format(record)
        if record.name in (_entries.name, _settlements.name):
            return message
        time, level = format_time(int(record.created * 1000)), record.levelname.lower()
        if self._as_json:
            return msgspec.json.encode({"time": time, "level": level, "message": message}).decode()
        return f"{time} {level}: {message}"


class _DroppingHandler(QueueHandler):
    """If nobody reads the output, lines are lost. Requests and entries never wait for the log."""

    def enqueue(self, record: logging.LogRecord) -> None:
        # A settlement is logged only when it is stored nowhere else, so it is never dropped.
        if _queue.qsize() < _MAX_QUEUED or record.name == _settlements.name:
            super().enqueue(record)


def log_to_stdout(config: Config) -> None:
    handler = _DroppingHandler(_queue)
    handler.setFormatter(_LineFormatter(config.log_format == "json"))
    listener = QueueListener(_queue, logging.StreamHandler(sys.stdout))
    logging.getLogger().addHandler(handler)
    logging.getLogger("metering").setLevel(logging.INFO)
    listener.start()
    atexit.register(listener.stop)


def flush_log() -> None:
    """Waits until every line has been written, which is for ever if nobody reads the output."""
    _queue.join()


def log_settlements(ledger_id: str, journal_lines: Iterable[bytes]) -> None:
    """Logs each as a line of JSON, whatever the log's format. A line is one write, so workers' lines do not mix."""
    for line in journal_lines:
        _settlements.error("%s", log_line(ledger_id, line))


def log_entries(config: Config, entries: Sequence[Entry]) -> None:
    """One line for each entry, in one write."""
    if entries and config.log_format != "off":
        line = _json_line if config.log_format == "json" else _text_line
        _entries.info("%s", "\n".join([line(entry, config.currency) for entry in entries]))


def _text_line(entry: Entry, currency: str) -> str:
    # A caller chooses the model's name, so it must not be able to start a line or move a cursor.
    model = entry.model if entry.model and entry.model.isprintable() else ascii(entry.model)
    amount = "unpriced" if entry.amount_nanos is None else f"{format_known(entry.amount_nanos)} {currency}"
    notes = "".join(f" [{note}]" for note in (entry.kind if entry.revision else "", entry.flags) if note)
    input_tokens = entry.uncached_input_tokens + entry.cache_read_tokens + entry.cache_write_tokens
    return (
        f"{format_time(entry.settled_at_ms)} {entry.request_id} {entry.key_id} {model} {entry.outcome}"
        f" status={entry.status or '-'} in={input_tokens} out={entry.output_tokens} ({entry.usage_source})"
        f" {amount} {entry.settled_at_ms - entry.started_at_ms} ms{notes}"
    )


def _json_line(entry: Entry, currency: str) -> str:
    names = ("id", "kind", "request_id", "key_id", "customer_id", "upstream", "model", "status", "outcome")
    line = {
        "time": format_time(entry.settled_at_ms),
        **{name: getattr(entry, name) for name in (*names, "usage_source", *TOKEN_FIELDS, "first_token_ms")},
        "flags": entry.flag_list,
        "amount": format_known(entry.amount_nanos),
        "currency": currency,
        "duration_ms": entry.settled_at_ms - entry.started_at_ms,
    }
    return msgspec.json.encode(line).decode()
