"""The gangs that `serve` has failed to act on, which wait until one of their objects changes."""

from collections.abc import Iterable

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Metadata, Object
from gangline.dialects.framework.group import Member
from gangline.model.blockers import InternalError
from gangline.model.facts import GangKey

_OUR_NOTES = (keys.WHY, keys.WHY_FIELDS, keys.EVICTED_FOR)


class Quarantine:
    """Remembers each such gang's error, and how its objects looked at the time."""

    def __init__(self) -> None:
        self._errors: dict[GangKey, InternalError] = {}
        self._looks: dict[GangKey, object] = {}

    def __contains__(self, key: GangKey) -> bool:
        return key in self._errors

    def add(self, key: GangKey, error: InternalError) -> None:
        self._errors[key] = error

    def forget(self, key: GangKey) -> None:
        self._errors.pop(key, None)
        self._looks.pop(key, None)

    def error(
        self, key: GangKey, owner: Object | None, members: Iterable[Member]
    ) -> InternalError | None:
        """The gang's error, unless it has changed since. What we write about it is no change."""
        if key in self._errors:
            pods = {each.pod.uid: (_written(each.meta), each.spec) for each in members}
            look = owner and (_written(owner.metadata), getattr(owner, "spec", None)), pods
            if self._looks.setdefault(key, look) != look:
                self.forget(key)
        return self._errors.get(key)


def _written(meta: Metadata) -> object:
    notes = {key: value for key, value in meta.annotations.items() if key not in _OUR_NOTES}
    return meta.uid, meta.labels, notes
