"""Holds an upload until it can be forwarded: a small one in memory, a larger one in an encrypted file with no name.

The file's key exists only in memory, so nothing that reaches the disk can be read after the request or a crash.
"""

import asyncio
import logging
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from io import FileIO
from typing import Self, TypeVar

from metering.core.config import Config
from metering.core.errors import Unavailable
from metering.proxy.fair_shares import FairShares
from metering.upstreams.connection import StreamedBody

log = logging.getLogger(__name__)

Result = TypeVar("Result")

PIECE_BYTES = 256 * 1024
"""This much is written or read at a time. An upload of this size needs no file."""

# The journal is on the same disk, and every request needs room in it.
_KEPT_FREE_BYTES = 256 * 2**20
_AES_BLOCK_BYTES = 16


class Spools:
    """A worker's space for uploads."""

    def __init__(self, config: Config) -> None:
        self.limits = config.limits
        self.folder = config.data_dir
        # A key gets half of the space, which must be enough for the largest upload.
        self.space = FairShares(max(config.limits.spool_bytes, 2 * config.limits.upload_bytes))
        # With one thread, a file is closed only after every read and write that was asked for.
        self.thread = ThreadPoolExecutor(1, thread_name_prefix="spooling")


class Spool:
    """One upload. In a `with` block, `append` each chunk, call `finish`, and then read it any number of times."""

    def __init__(self, spools: Spools, key_id: str, declared_bytes: int | None) -> None:
        self.size = 0
        self._spools = spools
        self._key_id = key_id
        self._most_bytes = spools.limits.upload_bytes if declared_bytes is None else declared_bytes
        self._reserved_bytes = 0
        self._unwritten = bytearray()
        self._file: _EncryptedFile | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def append(self, chunk: bytes) -> None:
        self._unwritten += chunk
        self.size += len(chunk)
        if len(self._unwritten) > PIECE_BYTES:
            await self._write()

    async def finish(self) -> None:
        if self._file:
            await self._write()
        self._shrink_reservation(self.size)

    async def pieces(self) -> AsyncIterator[bytes]:
        for at in range(0, self.size, PIECE_BYTES):
            size = min(PIECE_BYTES, self.size - at)
            yield await self._on_disk(self.read, at, size) if self._file else self.read(at, size)

    def body(self) -> StreamedBody:
        return StreamedBody(self.pieces(), self.size)

    def last_body(self) -> StreamedBody:
        """Like `body`, and it frees the space as soon as it has been sent."""

        async def pieces_then_close() -> AsyncIterator[bytes]:
            async for piece in self.pieces():
                yield piece
            self.close()

        return StreamedBody(pieces_then_close(), self.size)

    def read(self, start: int, size: int) -> bytes:
        """This may wait for the disk, so it is for threads."""
        return self._file.read(start, size) if self._file else bytes(self._unwritten[start : start + size])

    def close(self) -> None:
        self._unwritten = bytearray()
        if self._file:
            self._spools.thread.submit(self._file.close)
        self._shrink_reservation(0)

    async def _write(self) -> None:
        if self._file is None:
            await self._reserve()
            self._file = _EncryptedFile(self._spools.folder)
        piece, self._unwritten = self._unwritten, bytearray()
        await self._on_disk(self._file.append, piece)

    async def _reserve(self) -> None:
        try:
            async with asyncio.timeout(self._spools.limits.send_request_s):
                await self._spools.space.acquire(self._key_id, self._most_bytes)
        except TimeoutError:
            message = "This key's share of the space for uploads is in use (limits.spool_bytes). Send fewer at once."
            raise Unavailable(message, "too_many_uploads", retry_after_s=1) from None
        self._reserved_bytes = self._most_bytes

    def _shrink_reservation(self, size: int) -> None:
        if self._reserved_bytes > size:
            self._spools.space.release(self._key_id, self._reserved_bytes - size)
            self._reserved_bytes = size

    async def _on_disk(self, job: Callable[..., Result], *arguments: object) -> Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._spools.thread, job, *arguments)
        except OSError as error:
            log.error("An upload could not be held in %s: %s.", self._spools.folder, error.strerror)
            message = "The proxy's disk is full or failing, so it cannot hold this upload. Try again later."
            raise Unavailable(message, "no_room_for_upload", retry_after_s=30) from None


class _EncryptedFile:
    """AES in counter mode, so that any range can be read. Only this process can reach the file to change it."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._key = os.urandom(32)
        self._file: FileIO | None = None
        self._size = 0

    def append(self, plain: bytes) -> None:
        disk = shutil.disk_usage(self._folder)
        if disk.free - len(plain) < min(_KEPT_FREE_BYTES, disk.total // 16):
            raise OSError(0, "the disk is nearly full")
        self._file = self._file or tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        unwritten = memoryview(self._crypt(self._size, plain))
        while unwritten:
            unwritten = unwritten[self._file.write(unwritten) :]
        self._size += len(plain)

    def read(self, start: int, size: int) -> bytes:
        assert self._file
        return self._crypt(start, os.pread(self._file.fileno(), size, start))

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _crypt(self, start: int, data: bytes) -> bytes:
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

        block, skipped = divmod(start, _AES_BLOCK_BYTES)
        cipher = Cipher(algorithms.AES(self._key), modes.CTR(block.to_bytes(_AES_BLOCK_BYTES))).encryptor()
        cipher.update(bytes(skipped))
        return cipher.update(data)
