"""Prints results in a terminal: tables, JSON, asides and progress."""

import json
import shutil
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec

READING = (
    "This is Gangline's reading of the cluster, which it does not schedule. "
    "Jobs that it would start now count as holding their room."
)
_LEAST_WORDS = 30
_QUIET_SECONDS = 2.0


def print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2))


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    words: int = 1,
    *,
    ends_in_words: bool = False,
    apart: bool = True,
) -> None:
    """Print a table whose first `words` columns are text, and the rest numbers.

    With `ends_in_words` the last column is text too, cut to fit a terminal but whole in a pipe.
    With `apart` a blank line comes first.
    """
    cells = [[*header], *([*map(plain, row), *[""] * (len(header) - len(row))] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    is_text = [index < words for index in range(len(header) - 1)] + [
        ends_in_words or words >= len(header)
    ]
    room = shutil.get_terminal_size().columns - sum(widths[:-1]) - 2 * len(widths[1:])
    lines = [""] if apart else []
    for row in cells:
        if ends_in_words and len(row[-1]) > max(room, _LEAST_WORDS) and sys.stdout.isatty():
            row[-1] = row[-1][: max(room, _LEAST_WORDS) - 3] + "..."
        pads = (" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        padded = (
            c + pad if text else pad + c for c, pad, text in zip(row, pads, is_text, strict=True)
        )
        lines.append("  ".join(padded).rstrip())
    print("\n".join(lines))


def _width(text: str) -> int:
    """How many terminal columns the text takes."""
    if text.isascii():
        return len(text)
    spacing = (each for each in text if unicodedata.category(each) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in spacing)


def plain(value: object) -> str:
    """The value as text with no control characters, so that no name can steer the terminal."""
    text = str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def say(text: str) -> None:
    print(*map(plain, text.split("\n")), sep="\n", flush=True)


def notice(text: str) -> None:
    """Print an aside to stderr, which keeps it out of a piped result."""
    print(*map(plain, text.split("\n")), sep="\n", file=sys.stderr, flush=True)


def disclaim(foreign: bool) -> None:
    """If another scheduler is in charge, say that the result is only Gangline's reading."""
    if foreign:
        print(f"\n{READING}")


@contextmanager
def progress(title: str) -> Iterator[Callable[[float], None]]:
    """Show progress on stderr, unless the work is short. Yields a function for the part done."""
    is_live = sys.stderr.isatty()
    due = time.monotonic() + _QUIET_SECONDS
    shown = False

    def tell(part: float) -> None:
        nonlocal due, shown
        if (now := time.monotonic()) >= due:
            due = now + (0.2 if is_live else 10)
            shown = True
            bar = "#" * round(30 * part)
            line = f"\r{title} [{bar:30}] {part:4.0%}" if is_live else f"{title}: {part:.0%}\n"
            print(line, end="", file=sys.stderr, flush=True)

    try:
        yield tell
    finally:
        if shown and is_live:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
