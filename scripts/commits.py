"""The source of an earlier commit, to run beside the working tree."""

import subprocess
import sys
from pathlib import Path

RELEASE = "9b00623"
ROOT = Path(__file__).resolve().parents[1]


def unpack(commit, folder):
    """Gives `folder`, which then holds the commit's files."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True, check=False)
    if archive.returncode:
        sys.exit(f"{commit} cannot be unpacked: {archive.stderr.decode().strip()}. A shallow clone may lack it.")
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
