"""Writes history to a folder, off the serving loop. A failure makes a gap, and stops nothing."""

import asyncio
import fcntl
import gzip
import logging
import os
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from gangline.errors import InputError
from gangline.live.process import faults
from gangline.model.predictions import Accuracy
from gangline.records import history
from gangline.records.snapshot import Snapshot
from gangline.records.state import Record

log = logging.getLogger(__name__)

_DAY = 86400
_MOST_BYTES = 64 * 2**20
_PAUSE = 0.5
_RETRY_SECONDS = 10.0
# A disk that hangs must not fill the memory.
_MOST_UNWRITTEN = 200_000

_Line = tuple[float, Sequence[Record] | Accuracy]


class HistoryWriter:
    """Buffers the cluster's changes, and appends them to history files from a thread."""

    def __init__(self, folder: Path, days: int | None) -> None:
        """Files are kept for `days` days, or for ever if that is None."""
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._lock_file = (folder / "lock").open("a")
        except OSError as error:
            raise InputError(f"--history: cannot write to {folder}: {error.strerror}") from error
        self._folder, self._days = folder, days
        self._file: Path | None = None
        self._unwritten: list[_Line] | None = None
        """The lines to append. None while not recording, so the next write begins a new file."""
        self._began = self._last = 0.0
        self._size = 0
        self._accuracy = Accuracy()
        self._writing = asyncio.Lock()

    def record(self, now: float, changes: Sequence[Record], accuracy: Accuracy) -> None:
        if accuracy != self._accuracy and self._unwritten is not None:
            self._unwritten.append((now, accuracy))
        self._accuracy = accuracy
        if changes and self._unwritten is not None:
            self._unwritten.append((now, changes))
            if len(self._unwritten) > _MOST_UNWRITTEN:
                self._unwritten = None

    async def run(
        self, snapshot: Callable[[float], Snapshot], is_current: Callable[[], bool]
    ) -> None:
        while True:
            try:
                if is_current():
                    await self._write(snapshot)
            except Exception as error:
                log.warning("history will have a gap: %s", error)
                if not isinstance(error, OSError):
                    faults.report("report", "the history", error)
                self._unwritten = None
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(_PAUSE if self._file else 0.02)

    async def close(self) -> None:
        async with self._writing:
            lines, self._unwritten = self._unwritten, None
            if lines is not None:
                try:
                    await asyncio.to_thread(self._append, [*lines, (time.time(), ())])
                except OSError as error:
                    log.warning("history will lack its last moments: %s", error)

    async def _write(self, snapshot: Callable[[float], Snapshot]) -> None:
        async with self._writing:
            now = time.time()
            lines = self._unwritten
            self._unwritten = []
            is_full = self._size > _MOST_BYTES or now // _DAY != self._began // _DAY
            whole = snapshot(now) if lines is None or is_full else None
            if lines is not None and (lines or whole or now > self._last + history.BEAT_SECONDS):
                await asyncio.to_thread(self._append, lines or [(now, ())])
            if whole:
                await asyncio.to_thread(self._begin, whole, follows_on=lines is not None)

    def _lock(self) -> None:
        """Take the folder's lock, since two writers would compress each other's files."""
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError(f"another `serve` writes to {self._folder}") from None

    def _append(self, lines: list[_Line]) -> None:
        assert self._file
        # No O_CREAT: if the file has been deleted, changes are useless without its snapshot.
        with os.fdopen(os.open(self._file, os.O_WRONLY | os.O_APPEND), "ab") as file:
            self._size += sum(file.write(history.next_line(*line)) for line in lines)
        self._last = lines[-1][0]

    def _begin(self, snapshot: Snapshot, *, follows_on: bool) -> None:
        """Begin a new file with the snapshot, and compress or delete the older files."""
        self._lock()
        # Old files go first, since a full disk would otherwise never get its room back.
        for path in self._folder.glob(history.PATTERN):
            if self._days and path.stat().st_mtime < snapshot.at - self._days * _DAY:
                path.unlink()
        file = self._folder / history.file_name(snapshot.at)
        try:
            file.write_bytes(history.first_line(snapshot, follows_on=follows_on))
        except OSError:
            file.unlink(missing_ok=True)
            raise
        self._file, self._size = file, 0
        self._began = self._last = snapshot.at
        for path in self._folder.glob(history.PATTERN):
            if path.suffix == ".jsonl" and path != file:
                _compress(path)


def _compress(path: Path) -> None:
    """Replace a file with its gzipped copy. If the disk has no room for that, it stays as it is."""
    copy = Path(f"{path}.gz")
    try:
        with path.open("rb") as plain, gzip.open(copy, "wb", 6) as packed:
            shutil.copyfileobj(plain, packed)
    except OSError as error:
        copy.unlink(missing_ok=True)
        log.warning("%s stays uncompressed: %s", path.name, error)
    else:
        shutil.copystat(path, copy)
        path.unlink()
