"""What a dialect has to say about a field that it does not honour to the letter."""

from enum import StrEnum
from typing import NamedTuple


class Level(StrEnum):
    """How far Gangline departs from what a field asks."""

    NOTE = "note"
    APPROXIMATED = "approximated"
    REFUSED = "refused"


class Notice(NamedTuple):
    """One message about a field of an object."""

    message: str
    """The rest of a sentence that begins with the object's kind and name."""
    at: str = ""
    """The key or value in question, by which its line is found in a file."""
    level: Level = Level.APPROXIMATED


def approximated(field: str, effect: str) -> Notice:
    return Notice(f"sets {field}, but {effect}", field)
