"""A wall clock that a test steps, in the Python processes that it starts with `.env`. The monotonic clock is real."""

import mmap
import os
import time
from datetime import datetime
from pathlib import Path


class WallClock:
    def __init__(self, file, moment):
        file.write_bytes(bytes(8))
        with file.open("r+b") as opened:
            self._offset_ns = memoryview(mmap.mmap(opened.fileno(), 8)).cast("q")
        path = [str(Path(__file__).with_name("stepped")), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.env = {"WALL_CLOCK_OFFSET_FILE": str(file), "PYTHONPATH": os.pathsep.join(path)}
        self.set(moment)

    def set(self, moment):
        """It runs on from there."""
        self._offset_ns[0] = round(datetime.fromisoformat(moment).timestamp() * 1e9) - time.time_ns()

    def step(self, seconds):
        self._offset_ns[0] += round(seconds * 1e9)
