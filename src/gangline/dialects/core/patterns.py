"""Regular expressions that objects give. As in Go they are RE2's, which never backtracks."""

from functools import lru_cache
from typing import Any

_LONGEST = 4096


def is_found(pattern: str, text: str) -> bool | None:
    """Whether the pattern matches anywhere in the text. None if it is no pattern."""
    program = _compiled(pattern) if len(pattern) <= _LONGEST else None
    return program and bool(program.search(text))


@lru_cache(maxsize=4096)
def _compiled(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, 2**18
    try:
        return re2.compile(pattern, options)
    except re2.error:
        return None
