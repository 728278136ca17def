import os
import random
import shutil
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from metering.core.config import Config, Limits
from metering.core.errors import Unavailable
from metering.proxy.spool import PIECE_BYTES, Spool, Spools

MEGABYTE = 2**20


@pytest.fixture
def spools(tmp_path):
    limits = Limits(upload_bytes=MEGABYTE, spool_bytes=2 * MEGABYTE, send_request_s=0.05)
    return Spools(Config(data_dir=str(tmp_path), limits=limits))


async def fill(spool, data):
    for at in range(0, len(data), 50_001):
        await spool.append(data[at : at + 50_001])
    await spool.finish()


def open_in(spools):
    spools.thread.submit(int).result()
    fds = [Path(f"/proc/self/fd/{fd}") for fd in range(psutil.Process().num_fds() + 1000)]
    return [fd for fd in fds if fd.is_symlink() and str(fd.readlink()).startswith(spools.folder)]


@pytest.mark.parametrize("size", [0, 100, PIECE_BYTES, PIECE_BYTES + 1, MEGABYTE])
async def test_an_upload_is_read_back_whole_or_in_part(spools, size):
    data = random.Random(0).randbytes(size)
    with Spool(spools, "key", size) as spool:
        await fill(spool, data)
        assert b"".join([piece async for piece in spool.body().pieces]) == data
        assert spool.read(size // 3, size - size // 3) == data[size // 3 :]


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="a file with no name can be opened only through /proc")
async def test_the_file_has_no_name_holds_no_content_and_is_closed(spools):
    with Spool(spools, "key", None) as spool:
        await fill(spool, b"a secret" * 100_000)
        (file,) = open_in(spools)
        assert len(file.read_bytes()) == 800_000 and b"secret" not in file.read_bytes()
        assert not os.listdir(spools.folder)  # noqa: PTH208
    assert not open_in(spools)


async def test_one_key_cannot_take_all_the_space(spools):
    with ExitStack() as stack:
        await fill(stack.enter_context(Spool(spools, "greedy", MEGABYTE)), bytes(MEGABYTE))
        with pytest.raises(Unavailable, match="share of the space"):
            await fill(stack.enter_context(Spool(spools, "greedy", 400_000)), bytes(400_000))
        await fill(stack.enter_context(Spool(spools, "other", 400_000)), bytes(400_000))
    with Spool(spools, "greedy", MEGABYTE) as spool:
        await fill(spool, bytes(MEGABYTE))


async def test_an_upload_leaves_the_end_of_the_disk_to_the_journal(spools, monkeypatch):
    nearly_full = shutil.disk_usage(spools.folder)._replace(total=100 * 2**30, free=100 * MEGABYTE)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    with Spool(spools, "key", MEGABYTE) as spool, pytest.raises(Unavailable) as refused:
        await fill(spool, bytes(MEGABYTE))
    assert (refused.value.status, refused.value.code) == (503, "no_room_for_upload")
