"""Text files, however they were saved."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TextIO

from gangline.errors import InputError

MAX_BYTES = 256 * 2**20
_DOS_END_OF_FILE = "\x1a"


def read_text(path: Path) -> str:
    """The file's text, with `\\n` between lines and no byte-order mark."""
    try:
        with path.open("rb") as file:
            # A pipe has no size, and is read until it proves too long.
            size = os.fstat(file.fileno()).st_size
            data = file.read(MAX_BYTES + 1) if size <= MAX_BYTES else b""
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
    if max(size, len(data)) > MAX_BYTES:
        raise InputError(f"{path}: it is over {MAX_BYTES >> 20} MiB; split it")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text; save it as UTF-8") from error
    return text.removesuffix(_DOS_END_OF_FILE)


@contextmanager
def writing(path: Path, mode: Literal["a", "w"] = "w") -> Iterator[TextIO]:
    """Open a text file for writing, and raise InputError for any failure of the file system."""
    try:
        with path.open(mode, encoding="utf-8", errors="replace", newline="") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from error
