"""Text files, however they were saved."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TextIO

from gangline.errors import InputError

MAX_BYTES = 256 * 2**20

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path) -> str:
    """The file's text, with `\\n` between lines and no byte-order mark."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: it is over {MAX_BYTES >> 20} MiB; split it")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text; save it as UTF-8") from error
    if "\0" in text:
        raise InputError(f"{path}: this is not UTF-8 text; save it as UTF-8")
    return re.sub("\r\n?", "\n", text).removesuffix("\x1a")


@contextmanager
def writing(path: Path, mode: Literal["a", "w"] = "w") -> Iterator[TextIO]:
    try:
        with path.open(mode, encoding="utf-8", errors="replace", newline="") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from error
