"""A small folder as the data of a ConfigMap, which needs no program in the image to unpack it."""

import os
import shutil
import subprocess
from base64 import b64encode
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from gangline.dialects.core.objects import Json
from gangline.errors import InputError

# A ConfigMap holds 1 MiB, and every pod lists the files.
_MOST_BYTES = 1_000_000
_MOST_FILES = 500
_LEFT_OUT = ("__pycache__", "node_modules", "venv")


def packed(folder: Path) -> tuple[dict[str, str], list[Json]]:
    """A folder's files as a ConfigMap's `binaryData`, and the volume items with their paths."""
    if not folder.is_dir():
        raise InputError(f"--code is {folder}, which is no folder")
    paths = sorted(islice(_files(folder), _MOST_FILES + 1))
    advice = "keep the rest in the image or on a --volume"
    if not 0 < len(paths) <= _MOST_FILES:
        found = f"more; {advice}" if paths else "none that is neither hidden nor ignored by git"
        raise InputError(f"--code ships 1 to {_MOST_FILES} files, and {folder} has {found}")
    sizes = {path: (folder / path).stat().st_size for path in paths}
    if sum(sizes.values()) > _MOST_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise InputError(
            f"--code ships 1 MB, and {folder} has {sum(sizes.values()) / 1e6:,.1f} "
            f"(the largest file is {largest}); {advice}"
        )
    data: dict[str, str] = {}
    items: list[Json] = []
    for number, path in enumerate(paths):
        try:
            data[str(number)] = b64encode((folder / path).read_bytes()).decode()
        except OSError as error:
            raise InputError(f"{folder / path}: cannot read it: {error.strerror}") from error
        mode = {"mode": 0o755} if (folder / path).stat().st_mode & 0o100 else {}
        items.append({"key": str(number), "path": path.as_posix()} | mode)
    return data, items


def _files(folder: Path) -> Iterator[Path]:
    """The files to ship: none that is hidden, a link or ignored by git, as it may hold secrets."""
    known = _known_to_git(folder)
    for path in _walk(folder) if known is None else known:
        is_plain = (folder / path).is_file() and not (folder / path).is_symlink()
        if is_plain and not any(map(_is_left_out, path.parts)):
            yield path


def _known_to_git(folder: Path) -> list[Path] | None:
    if not shutil.which("git"):
        return None
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listed = subprocess.run(command, cwd=folder, capture_output=True)
    names = filter(None, listed.stdout.split(b"\0"))
    return None if listed.returncode else [Path(os.fsdecode(name)) for name in names]


def _walk(folder: Path) -> Iterator[Path]:
    for root, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not _is_left_out(name)]
        yield from (Path(root, name).relative_to(folder) for name in names)


def _is_left_out(name: str) -> bool:
    return name.startswith(".") or name in _LEFT_OUT
