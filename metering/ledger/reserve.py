"""Disk space that a journal reserves, so that open requests can still be settled when the disk fills up."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

RESERVE_BYTES = 4 * 2**20
# Freed space goes to whichever program writes first, so it is freed a little at a time.
_STEP_BYTES = 16 * 2**10


class Reserve:
    """An unlinked file, so its space is freed however the process ends."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115

    def refill(self) -> None:
        """It takes at most a sixteenth of the free space, so that it does not fill a small disk itself."""
        with suppress(OSError, AttributeError):  # macOS has no posix_fallocate.
            wanted = min(RESERVE_BYTES, (shutil.disk_usage(self._folder).free + self._size()) // 16)
            if wanted > self._size():
                os.posix_fallocate(self._file.fileno(), 0, wanted)

    def free_some(self) -> bool:
        """Returns whether there was any to free."""
        with suppress(OSError):
            if not self._file.closed and (size := self._size()):
                self._file.truncate(max(0, size - _STEP_BYTES))
                return True
        return False

    def close(self) -> None:
        self._file.close()

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size
