"""Whose a gang is when its own objects do not say: the user of whatever has made its pods."""

from collections.abc import Collection

from gangline.dialects.core.objects import Metadata
from gangline.dialects.core.store import Store
from gangline.dialects.core.users import stamp_on
from gangline.dialects.framework.group import Member, eldest
from gangline.dialects.reader.owners import ancestors
from gangline.dialects.reader.replicas import owner_of


def inherited_stamp(members: Collection[Member], store: Store) -> dict[str, str]:
    """The user of the Deployment, the StatefulSet or the topmost job that is above the pods."""
    if not members or not (pod := eldest(members).meta).owner_references:
        return {}
    return stamp_above(pod, store)


def stamp_above(meta: Metadata, store: Store) -> dict[str, str]:
    makers = *(each.job for each in reversed(ancestors(meta, store))), owner_of(meta, store)
    return next(filter(None, (stamp_on(each.metadata) for each in makers if each)), {})
