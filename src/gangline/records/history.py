"""A cluster's facts over time, as files of JSON lines.

A file's first line is a snapshot, so each can be read, or deleted, without the others. Every later
line has a time and what changed. Time that no file covers is a gap.
"""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

from gangline.errors import InputError
from gangline.model import replace
from gangline.model.predictions import Accuracy
from gangline.model.quantity import LAST_MOMENT
from gangline.records import codec
from gangline.records.snapshot import Snapshot, Stored, heading
from gangline.records.state import Record, State

FORMAT, VERSION = "gangline-history", 1
PATTERN = "history-*.jsonl*"

BEAT_SECONDS = 10.0
"""A line is written this often even if nothing changes."""

# `serve` writes a snapshot and about 64 MiB of changes to a file, in lines of 60 bytes or more.
MAX_BYTES = 384 * 2**20
MAX_LINES = 2_000_000

_DAMAGED_PACKING = (EOFError, zlib.error, gzip.BadGzipFile)


class Step(NamedTuple):
    """What changed in a cluster at one time."""

    at: float
    changes: list[Record]
    unseen_since: float | None = None
    """If this step ends a gap in the history: when the gap began."""


def file_name(at: float) -> str:
    return f"history-{datetime.fromtimestamp(at, UTC):%Y%m%dT%H%M%S.%f}Z.jsonl"


def first_line(snapshot: Snapshot, *, follows_on: bool) -> bytes:
    stamp = {"format": FORMAT, "version": VERSION, "follows_on": follows_on}
    records = {"records": codec.labelled(snapshot.records)}
    return codec.encode(stamp | heading(snapshot) | records) + b"\n"


def next_line(at: float, changes: Sequence[Record] | Accuracy) -> bytes:
    if isinstance(changes, Accuracy):
        return codec.encode({"at": at, "accuracy": changes}) + b"\n"
    return codec.encode({"at": at, "records": codec.labelled(changes)}) + b"\n"


class _First(Stored):
    """A file's first line, which is a whole snapshot."""

    follows_on: bool = False
    """Whether nothing was missed between the file before and this one."""


class History:
    """Reads a history's files in order. What is damaged is skipped, and told in `notes`."""

    def __init__(self, path: Path) -> None:
        """`path` is the folder, or one of its files."""
        self.path = path
        self.notes: list[str] = []
        found = set(path.glob(PATTERN)) if path.is_dir() else {path}
        # A file that is being compressed is there twice.
        self._files = sorted(
            f for f in found if f.suffix != ".gz" or f.with_suffix("") not in found
        )
        if not self._files:
            raise InputError(f"{path} holds no history; `gangline serve --history DIR` writes one")
        self.first = self.latest = Snapshot(0.0, [])
        """The snapshots with which the first and the last of the files read so far began."""
        self.state = State()
        self.accuracy = Accuracy()
        """The score of the start estimates as of the last step."""

    def steps(self, since: float | None = None) -> Iterator[Step]:
        """Each step in order of time. The first one's changes are the whole cluster.

        With `since`, the files that only lead up to that time are left unread.
        """
        self.state = State()
        last = None
        for path in self._files[self._file_at(since or 0) :]:
            for number, stored in self._read(path):
                at = max(stored.at, last or 0)  # A clock may be set back.
                try:
                    changes = self._take_in(stored, is_first=last is None)
                except InputError as error:
                    self._leave_out(path, number, error)
                    break
                is_new = isinstance(stored, _First) and not stored.follows_on
                is_gap = last is not None and (is_new or at - last > 6 * BEAT_SECONDS)
                yield Step(at, changes, last if is_gap else None)
                last = at
        if last is None:
            raise InputError(self.notes[0] if self.notes else f"{self.path}: nothing was recorded")

    def snapshot(self, at: float | None = None) -> Snapshot:
        """The cluster at the time `at`, or else at the end of the history."""
        if at is None and len(self._files) > 1:
            with suppress(InputError):  # If the last file is unreadable, read all of them.
                return History(self._files[-1]).snapshot()
        state = State()
        found = None
        for step in self.steps():
            if at is not None and step.at > at:
                break
            state.apply(step.changes)
            found = replace(self.latest, at=step.at)
        if not found:
            began = datetime.fromtimestamp(self.first.at).astimezone()
            raise InputError(f"{self.path} begins only at {began:%Y-%m-%d %H:%M:%S}")
        if at is not None and at > found.at + 6 * BEAT_SECONDS:
            last = datetime.fromtimestamp(found.at).astimezone()
            raise InputError(f"{self.path} has nothing between {last:%Y-%m-%d %H:%M:%S} and then")
        return replace(found, records=list(state))

    def _file_at(self, time: float) -> int:
        """The index of the last file but one that began before this time, or else 0.

        The one to spare tells of a gap before the next, and stands in for it if that is damaged.
        """
        name = file_name(min(max(0, time), LAST_MOMENT))
        return max(0, sum(path.name < name for path in self._files) - 2)

    def _take_in(self, stored: Stored, *, is_first: bool) -> list[Record]:
        self.accuracy = (
            stored.memory.accuracy if stored.memory else stored.accuracy or self.accuracy
        )
        if not isinstance(stored, _First):
            return self.state.apply(codec.decode_records(stored.records))
        self.latest = stored.snapshot()
        if is_first:
            self.first = self.latest
        return self.state.replace_with(self.latest.records)

    def _leave_out(self, path: Path, line: int, error: Exception) -> None:
        if (note := f"{path}:{line}: {error}. The rest of that file is left out") not in self.notes:
            self.notes.append(note)

    def _read(self, path: Path) -> Iterator[tuple[int, Stored]]:
        number = 0
        try:
            if path.is_file():  # A pipe can be read only once.
                _check_size(path)
            with _open(path) as file:
                for number, line in enumerate(iter(partial(file.readline, MAX_BYTES), b""), 1):
                    codec.check_size(line)
                    line = line.removeprefix(b"\xef\xbb\xbf")
                    if not line.endswith(b"\n") and not _is_whole(line):
                        break  # The writer is still on this line, or was killed.
                    if number == 1:
                        codec.check_format(line, FORMAT, VERSION)
                    if line.strip():
                        yield number, codec.decode(line, _First if number == 1 else Stored)
        except InputError as error:
            if number <= 1 and (not self.path.is_dir() or isinstance(error, codec.TooNewError)):
                raise InputError(f"{path}:1: {error}") from error
            self._leave_out(path, max(number, 1), error)
        except _DAMAGED_PACKING as error:
            self._leave_out(path, number + 1, error)
        except OSError as error:
            raise InputError(f"{path}: cannot read it: {error.strerror}") from error


def _open(path: Path) -> BufferedIOBase:
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def _check_size(path: Path) -> None:
    """Refuse a file past the limits before any of it is decoded. A small one may unpack to much."""
    size = lines = 0
    # Damage is told when the reading of lines comes to it.
    with _open(path) as file, suppress(*_DAMAGED_PACKING):
        while piece := file.read(2**20):
            size, lines = size + len(piece), lines + piece.count(b"\n")
            if size > MAX_BYTES:
                raise InputError(f"it holds over {MAX_BYTES >> 20} MiB, more than `serve` writes")
            if lines > MAX_LINES:
                raise InputError(f"it holds over {MAX_LINES:,} lines, more than `serve` writes")


def _is_whole(line: bytes) -> bool:
    try:
        return bool(codec.decode(line, dict))
    except InputError:
        return False
