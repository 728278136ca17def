"""For the fault simulation: an invoiced month that is archived and restored in turn, by commands that get killed."""

import contextlib
import itertools
import os
import random
import subprocess
import sys
import time
from collections import Counter

from metering.core.times import bounds, month_of, now_ms
from metering.db import DatabaseUnavailable
from metering.ledger.archived import archives_in

EVENTS = 5_000


class Archiving:
    def __init__(self, api, ledger, folder):
        """The customer `prepaid` holds the plan `pro` from that month on."""
        self._api, self._ledger, self._folder = api, ledger, folder
        self._month = month_of(bounds("month", now_ms(), ledger.zone)[0] - 40 * 86_400_000, ledger.zone)
        self._figures, self._wrong = Counter(), []
        api.made("/customers/prepaid/subscriptions", plan_id="pro", starts_on=f"{self._month}-01")
        api.made("/prices", model="imported", input="1", output="1", effective_from=f"{self._month}-01")
        event = {"key_id": api.made("/keys", name="imports", customer_id="prepaid")["id"], "model": "imported"}
        event |= {"started_at": f"{self._month}-15T12:00:00Z", "output_tokens": 1_000}
        self._batches = [
            [event | {"id": str(n)} for n in range(first, first + 1_000)] for first in range(0, EVENTS, 1_000)
        ]
        for events in self._batches:
            api.made("/events", events=events)
        api.made(f"/periods/{self._month}/close")
        api.made(f"/periods/{self._month}/invoices")
        self._export = self._exported()

    def run(self, seed, enough):
        chance = random.Random(seed)
        # Each command takes a core for seconds, so a long run spaces them out.
        pauses_s = itertools.chain(range(2, 15), itertools.repeat(15))
        while not enough.wait(next(pauses_s)):
            before = self._status()
            action = {"archived": "restore", None: "archive"}.get(before) or chance.choice(["archive", "restore"])
            process = self._start(action)
            if chance.random() < 0.6:
                # Most of a command's time is its start, so the kill waits until entries are about to move.
                while process.poll() is None and self._status() == before:
                    time.sleep(0.02)
                time.sleep(chance.uniform(0, 0.3))
                process.kill()
            errors = process.communicate()[1]
            self._wrong += [f"{action} failed:\n{errors}"] if "Traceback" in errors else []
            if (status := self._status()) in ("archiving", "restoring"):
                self._figures[f"cut while {status}"] += 1
            self._figures[f"{action}d"] += process.returncode == 0

    def audit(self, figures):
        figures.update(self._figures)
        for action in ("archive", "restore"):
            process = self._start(action)
            errors = process.communicate()[1]
            self._wrong += [f"The last {action} failed: {errors}"] if process.returncode else []
            if any(self._api.made("/events", events=events)["accepted"] for events in self._batches):
                self._wrong.append(f"After the last {action}, an event was charged again.")
        return self._wrong + ([] if self._exported() == self._export else ["The restored month exports differently."])

    def _exported(self):
        return self._api.get(f"/exports/entries.jsonl?period={self._month}").raise_for_status().content

    def _start(self, action):
        folder = ["--to", self._folder] if action == "archive" else []
        env = {"METERING_DATA_DIR": self._ledger.config.data_dir, "METERING_DATABASE_URL": self._ledger.config.database}
        command = [sys.executable, "-m", "metering", "periods", action, self._month, *folder]
        return subprocess.Popen(
            command, env=os.environ | env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )

    def _status(self):
        with contextlib.suppress(DatabaseUnavailable), self._ledger.db.read() as connection:
            return next((each.status for each in archives_in(connection)), None)
        return "unknown"
