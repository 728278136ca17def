"""Python runs this at its start if the folder is on its path. It adds the offset in a file to the wall clock.

libfaketime would do the same, but Debian 12's makes `time.sleep` fail when told to leave the monotonic clock alone.
"""

import mmap
import os
import time
from pathlib import Path

with Path(os.environ["WALL_CLOCK_OFFSET_FILE"]).open("rb") as file:
    _offset_ns = memoryview(mmap.mmap(file.fileno(), 8, access=mmap.ACCESS_READ)).cast("q")
_real_ns = time.time_ns
time.time_ns = lambda: _real_ns() + _offset_ns[0]
time.time = lambda: time.time_ns() / 1e9
