"""Whether a gang's pods would be made again after a stop, and how the new ones are known."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from gangline.dialects.core.limits import shortened
from gangline.dialects.core.objects import OwnerReference
from gangline.dialects.framework.group import Dialect, Member
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.registry import JOB_KINDS
from gangline.model.facts import Gang

# Other controllers, such as a workflow's, may take a deleted pod for a failed step.
_REPLICATING = frozenset({"ReplicaSet", "StatefulSet", "ReplicationController"})


def with_remaking(gang: Gang, dialect: Dialect[Any], members: Collection[Member]) -> Gang:
    if isinstance(dialect, JobDialect):
        return gang
    for member in members:
        owner, pod = member.meta.controller, member.pod
        if not (owner and _remakes(owner)):
            return replace(gang, comes_back=False)
        if gang.key.uid == pod.uid:
            return replace(gang, lineage=f"{shortened(owner.uid)}/{pod.rank}")
    return gang


def _remakes(owner: OwnerReference) -> bool:
    return owner.kind in _REPLICATING or owner.type in JOB_KINDS
