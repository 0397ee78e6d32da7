"""Tells a snapshot from a history, and both from other files."""

import re
from pathlib import Path

from gangline.errors import InputError
from gangline.records import history, snapshot
from gangline.records.history import History
from gangline.records.snapshot import Snapshot, read_snapshot


def is_recording(path: Path) -> bool:
    return is_history(path) or _begins_as(path, snapshot.FORMAT)


def is_history(path: Path) -> bool:
    if path.is_dir():
        return any(path.glob(history.PATTERN))
    return path.match(history.PATTERN) or _begins_as(path, history.FORMAT)


def open_recording(path: Path) -> Snapshot | History:
    return History(path) if path.is_dir() or is_history(path) else read_snapshot(path)


def snapshot_in(path: Path, at: float | None = None) -> Snapshot:
    if isinstance(found := open_recording(path), History):
        return found.snapshot(at)
    if at is not None:
        raise InputError(f"{path} is a snapshot, which has only one time; leave out --at")
    return found


def _begins_as(path: Path, name: str) -> bool:
    try:
        if not path.is_file():  # What is read from a pipe would be lost to its real reader.
            return False
        with path.open("rb") as file:
            return bool(re.search(rb'"format":\s*"%b"' % name.encode(), file.read(200)))
    except OSError:
        return False
