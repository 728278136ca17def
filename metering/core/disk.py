"""Folders of this machine, and making what has been written there survive a power cut."""

import os
from pathlib import Path

from metering.core.errors import Invalid


def local_folder(text: str, field: str) -> Path:
    """`Path` would take a URL for a folder that is named like its scheme."""
    if "://" in text:
        raise Invalid(f"{field} must be a folder of this machine, not a URL. Mount remote storage, and give its path.")
    return Path(text).expanduser()


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
