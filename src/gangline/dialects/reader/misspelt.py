"""Notices a misspelt scheduler name, so that its pods do not wait unseen."""

from difflib import get_close_matches
from functools import lru_cache

from gangline.dialects.core.keys import SCHEDULER_NAME
from gangline.dialects.reader.reader import Reader

_USUAL = (SCHEDULER_NAME, "volcano", "yunikorn", "kai-scheduler")


def is_misspelt(scheduler: str, reader: Reader) -> bool:
    meant = meant_by(scheduler)
    return bool(meant) and reader.serves(meant) and not reader.serves(scheduler)


@lru_cache(maxsize=256)
def meant_by(scheduler: str) -> str:
    """The usual name that this one is a slip for, if any. `gangline-2` is another scheduler's."""
    if scheduler in _USUAL or any(scheduler.startswith(f"{each}-") for each in _USUAL):
        return ""
    return next(iter(get_close_matches(scheduler[:64].lower(), _USUAL, 1, 0.85)), "")


def unserved(scheduler: str) -> str:
    """Why a job waits whose pods name this scheduler."""
    hint = f"; {meant} was probably meant" if (meant := meant_by(scheduler)) else ""
    return f"its pods name the scheduler {scheduler}, which Gangline does not serve{hint}"
