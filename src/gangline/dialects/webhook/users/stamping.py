"""Writes on a job who has made it, and keeps that there."""

from copy import deepcopy
from typing import Any

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.core.users import STAMP, YUNIKORN_USER, stamp_for, stamp_on, user_of
from gangline.dialects.reader.owners import is_child
from gangline.dialects.reader.reader import Reader
from gangline.dialects.webhook.mutation import templates_in
from gangline.dialects.webhook.users.asking import Write, stamp_of_maker
from gangline.dialects.webhook.users.kinds import CRON_JOBS, UNWATCHED, kind_in
from gangline.dialects.webhook.users.writing import metadata_in, said_in


def stamped(write: Write, reader: Reader, *, is_verified: bool) -> Json:
    """A copy of the new object that says whose it is. `is_verified` is for an untrusted sender."""
    item = deepcopy(write.new)
    if write.old:
        _restore(item, write.old)
        if _names_a_user(write.old):
            return item
    if stamp := _stamp_due(write, reader, is_verified=is_verified):
        # An edit of a template would restart a service's pods.
        with_templates = is_verified and not write.old
        for part in _parts(item) if with_templates else _speaking_parts(item):
            _annotate(part, stamp)
    # What a CronJob or the like says of itself does not reach its jobs.
    for part in _speaking_parts(item)[1:]:
        if not _names_a_user(part):
            _annotate(part, stamp_on(metadata_in(item)))
    return item


def _stamp_due(write: Write, reader: Reader, *, is_verified: bool) -> dict[str, str]:
    """The annotations that a job needs, which are none if it names another user or has an owner."""
    meta, said = metadata_in(write.new), said_in(write.new).items()
    named = {str(value) for place, value in said if place.key == keys.USER and value}
    if named - {write.sender.name}:
        return {}
    if not is_verified and any(place.key == YUNIKORN_USER for place, _ in said):
        return {}
    if (meta.controller or is_child(meta)) and (write.is_by_maker or not is_verified):
        # A pod that a driver has made may be a gang of its own, with no job above it.
        of_maker = stamp_of_maker(meta, reader)
        if of_maker or write.is_by_outside_account or not is_verified:
            return of_maker
    return stamp_for(write.sender)


def _restore(item: Json, old: Json) -> None:
    """Put back what an edit has dropped, as `kubectl replace` drops all that its file lacks."""
    for part, was in zip(_parts(item), _parts(old), strict=False):
        before, now = metadata_in(was), metadata_in(part)
        if user_of(now) in ("", user_of(before)):
            kept = {key: before.annotations[key] for key in STAMP if key in before.annotations}
            _annotate(part, kept | {k: v for k, v in now.annotations.items() if v and k in STAMP})
    if not user_of(metadata_in(item)):
        _annotate(item, stamp_on(metadata_in(old)))


def _names_a_user(item: Json) -> bool:
    return any(
        value and place.key in (keys.USER, YUNIKORN_USER) for place, value in said_in(item).items()
    )


def _speaking_parts(item: Json) -> list[Json]:
    """The object, and the part of it that its jobs or pods get their user from, if another."""
    kind, spec = kind_in(item), item.get("spec")
    field = "jobTemplate" if kind in CRON_JOBS else "template" if kind in UNWATCHED else ""
    part = spec.get(field) if isinstance(spec, dict) else None
    return [item, part] if isinstance(part, dict) else [item]


def _parts(item: Json) -> list[Json]:
    """The speaking parts, and each pod template: a pod then keeps its user if its owner goes."""
    kind = kind_in(item)
    templates = [] if kind is POD or kind in UNWATCHED else templates_in(item.get("spec"))
    return [*_speaking_parts(item), *templates]


def _annotate(part: Json, stamp: dict[str, str]) -> None:
    meta: Any = part.setdefault("metadata", {}) if stamp else None
    if isinstance(meta, dict) and isinstance(notes := meta.setdefault("annotations", {}), dict):
        if keys.GROUPS not in stamp:
            notes.pop(keys.GROUPS, None)
        notes |= stamp
