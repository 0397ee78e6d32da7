"""What a dialect has to say about a field that it does not honour to the letter."""

from enum import StrEnum
from typing import NamedTuple


class Level(StrEnum):
    NOTE = "note"
    APPROXIMATED = "approximated"
    REFUSED = "refused"


class Notice(NamedTuple):
    message: str
    """It goes on from the object's kind and name."""
    at: str = ""
    """The key or value that it is about, by which a reader of files finds the line."""
    level: Level = Level.APPROXIMATED


def approximated(field: str, effect: str) -> Notice:
    return Notice(f"sets {field}, but {effect}", field)
