"""Times `metering events import` at an earlier commit and in the working tree, each into a new ledger.

The entries must be the same, with the same hashes of their events.
"""

import contextlib
import csv
import json
import random

import sqlalchemy as sa

from benchmarks import history
from benchmarks.gateways import temporary_folder
from benchmarks.installations import pair, parser_for, show
from metering.core.times import format_time
from metering.db import Database

MODELS = ("gpt-4o", "gpt-4o-mini", "gpt-4.1", "gpt-4.1-mini", "o3", "o4-mini")
END_USERS = 5_000
GAP_MS = history.DAYS * history.DAY_MS // 1_000_000

_ENTRIES = """
SELECT e.id, request_id, record_id, key_id, customer_id, provider, model, started_at_ms, booked_at_ms, flags,
    uncached_input_tokens, cache_read_tokens, output_tokens, cost_nanos, amount_nanos, t.text, u.text
FROM entries e LEFT JOIN tag_sets t ON t.id = tag_set_id LEFT JOIN end_users u ON u.id = end_user_id
WHERE e.id > :after AND e.id <= :after + 10000 ORDER BY e.id
"""


def events(size):
    """In the order of their times, a million in 90 days, for the keys of `history`, with random ids."""
    draw = random.Random(0)
    for number in range(size):
        key = draw.randrange(history.KEYS)
        yield {
            "id": f"{draw.getrandbits(96):024x}",
            "key_id": f"key_{key}",
            "model": draw.choice(MODELS),
            "started_at": format_time(history.START_MS + number * GAP_MS),
            "uncached_input_tokens": draw.randrange(3_000),
            "cache_read_tokens": draw.randrange(2_000),
            "output_tokens": draw.randrange(700),
            "tags": {"team": f"team-{key % history.TEAMS}"},
            "end_user": f"user-{key + history.KEYS * draw.randrange(END_USERS // history.KEYS)}",
        }


def write_events(path, size):
    with path.open("w", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(f"{json.dumps(event)}\n" for event in events(size))
            return
        writer = csv.DictWriter(file, list(next(events(1))))
        writer.writeheader()
        writer.writerows(event | {"tags": f"team={event['tags']['team']}"} for event in events(size))


def check_same(installations, size):
    with contextlib.ExitStack() as stack:
        databases = [stack.enter_context(contextlib.closing(Database(each.database_url))) for each in installations]
        for after in range(1, size + 1, 10_000):
            pages = []
            for db in databases:
                with db.read() as connection:
                    pages.append(connection.execute(sa.text(_ENTRIES), {"after": after}).all())
            assert pages[0] and pages[0] == pages[1], f"the entries after {after:,} differ"


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--formats", default="csv,jsonl")
    options = parser.parse_args()
    print(f"{options.size:,} events: {options.against} / working tree")
    with contextlib.ExitStack() as stack:
        for suffix in options.formats.split(","):
            write_events(path := temporary_folder(stack) / f"events.{suffix}", options.size)
            for database in options.databases.split(","):
                with pair(options.against, database) as installations:
                    for installation in installations:
                        installation.load(1)
                    runs = [each.run("events", "import", path, "--json") for each in installations]
                    for output, *_ in runs:
                        assert json.loads(output) == {"accepted": options.size, "duplicates": 0, "unpriced": 0}, output
                    show(f"{database}, {path.name}", *(times for _, *times in runs))
                    check_same(installations, options.size)


if __name__ == "__main__":
    main()
