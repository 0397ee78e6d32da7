"""Bounds on what one object may hold, so that no object can be slow to read, place or save.

The API server bounds little but an object's size, which leaves room for 30,000 of most things.
"""

from collections.abc import Sized
from hashlib import sha256
from typing import Annotated, Any, TypeAlias, TypeVar

from msgspec import Meta

from gangline.errors import InputError

MOST_ROLES = 512
MOST_RESOURCES = 64
MOST_VOLUME_CLAIMS = 128
MOST_DEVICE_CLAIMS = 32
LONGEST_NAME = 512
_MOST_LEVELS = 64
_INT32 = 2**31

_Item = TypeVar("_Item")
Few: TypeAlias = Annotated[tuple[_Item, ...], Meta(max_length=64)]
"""A list that is short in any real object. An object with a longer one does not decode."""
Roles: TypeAlias = Annotated[tuple[_Item, ...], Meta(max_length=MOST_ROLES)]
"""A list with an item for each of a job's roles."""


def at_most(most: int, things: Sized | int, noun: str) -> None:
    if (number := things if isinstance(things, int) else len(things)) > most:
        raise InputError(f"it has {number:,} {noun}, and {most:,} is the most")


def shortened(name: str) -> str:
    """The name, or else its start and its hash, so that long names that differ stay apart."""
    if len(name) <= LONGEST_NAME:
        return name
    return f"{name[:60]}...{sha256(name.encode(errors='replace')).hexdigest()[:16]}"


def as_priority(number: int) -> int:
    """The nearest of Kubernetes' own priorities, which a custom resource need not keep to."""
    return min(max(number, -_INT32), _INT32 - 1)


def check_depth(data: Any) -> None:
    """Refuse JSON that is too deep to be copied and sent back to the API server."""
    level = [data]
    for _ in range(_MOST_LEVELS):
        holders = (each for each in level if isinstance(each, dict | list))
        if not (level := [v for e in holders for v in (e.values() if isinstance(e, dict) else e)]):
            return
    raise InputError(f"it is nested over {_MOST_LEVELS} levels deep")
