"""How an object says whose it is. Users' names do not fit in labels, so we write annotations."""

from collections.abc import Mapping

import msgspec

from gangline.dialects.core import keys
from gangline.dialects.core.limits import shortened
from gangline.dialects.core.objects import Metadata
from gangline.model.users import Person

YUNIKORN_USER = "yunikorn.apache.org/user.info"
STAMP = keys.USER, keys.GROUPS
"""The annotations that say who made an object."""

_MOST_GROUPS = 1024
_EVERYONE = "system:authenticated"


def user_of(meta: Metadata) -> str:
    return shortened(meta.labels.get(keys.USER) or meta.annotations.get(keys.USER, ""))


def groups_of(user: str, annotations: Mapping[str, str]) -> tuple[str, ...]:
    """The groups that were written down with this user's name. Unreadable ones count as none."""
    if annotations.get(keys.USER) != user:
        return ()
    try:
        groups = msgspec.json.decode(annotations.get(keys.GROUPS, "[]"), type=tuple[str, ...])
    except (msgspec.DecodeError, RecursionError):
        return ()
    return tuple(map(shortened, groups[:_MOST_GROUPS]))


def stamp_for(person: Person) -> dict[str, str]:
    """The annotations that make a job this person's."""
    groups = sorted({*person.groups} - {_EVERYONE})
    listed = {keys.GROUPS: msgspec.json.encode(groups).decode()} if groups else {}
    return {keys.USER: person.name} | listed


def stamp_on(meta: Metadata) -> dict[str, str]:
    """The annotations that give another object the same user as this one."""
    if not (user := user_of(meta)):
        return {}
    return stamp_for(Person(user, groups_of(user, meta.annotations)))
