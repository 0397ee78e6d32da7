"""JSON that is nested more deeply than Python can decode. The API server allows 10,000 levels."""

import re
from collections.abc import Callable
from typing import TypeVar

_Value = TypeVar("_Value")
_MOST_LEVELS = 100
_TO_NEXT_BRACKET = re.compile(rb'(?:[^\[\]{}"]++|"(?:[^"\\]++|\\.)*+")*+([\[\]{}]|.?)', re.DOTALL)


def shallow(data: bytes) -> bytes:
    """The JSON with null in the place of whatever lies deeper than any field that is read."""
    kept, start, depth = [], 0, 0
    for found in _TO_NEXT_BRACKET.finditer(data):
        if found[1] in (b"[", b"{"):
            depth += 1
            if depth == _MOST_LEVELS:
                kept.append(data[start : found.start(1)])
        elif found[1] in (b"]", b"}"):
            if depth == _MOST_LEVELS:
                kept.append(b"null")
                start = found.end()
            depth -= 1
    return b"".join([*kept, data[start:]]) if depth < _MOST_LEVELS else b"".join(kept)


def at_any_depth(decode: Callable[[bytes], _Value], data: bytes) -> _Value:
    """Decode the data, cut short if it must be. Even a field that is skipped can be too deep."""
    try:
        return decode(data)
    except RecursionError:
        return decode(shallow(bytes(data)))
