"""What it takes to teach Gangline one more way of saying "these pods go together"."""

from abc import ABC
from collections.abc import Collection, Iterable
from typing import ClassVar, Generic, NamedTuple, TypeVar

from gangline.dialects.core.objects import Json, Kind, Metadata, Object
from gangline.dialects.core.pod_objects import PodSpec
from gangline.dialects.core.store import Store
from gangline.dialects.framework.notice import Notice
from gangline.dialects.framework.terms import RawTerms
from gangline.model.decisions import Progress
from gangline.model.facts import Gang, GangKey, Pod

Owner = TypeVar("Owner", bound=Object)


class Member(NamedTuple):
    """A pod, with what dialects read from it beyond the fact."""

    pod: Pod
    meta: Metadata
    scheduler: str
    submitted: float
    """When the pod's Job was made, or else the pod: a replacement keeps its place in line."""
    ended: float
    raw_terms: RawTerms
    spec: PodSpec
    as_made: Metadata | None = None
    """The pod's own metadata, if `meta` has been brought up to date with its owner."""


class Dialect(ABC, Generic[Owner]):
    """Reads one API's way of grouping pods into gangs."""

    name: ClassVar[str]
    """The `kind` in the keys of this dialect's gangs, as people would write it."""
    kind: ClassVar[Kind | None] = None
    """The object that declares a gang, if there is one."""
    scheduler_name: ClassVar[str] = ""
    """If we serve under this scheduler name, we also write the status of groups with no pods."""
    status_path: ClassVar[str] = "/status"

    def join(self, pod: Metadata) -> tuple[GangKey, str] | None:
        """The gang and role that the pod names, if it uses this dialect."""
        return None

    def part(self, owner: Owner, pod: Metadata) -> str:
        """The role that the owner gives one of its pods, in place of the one that the pod names."""
        return ""

    def declare(self, gang: Gang, owner: Owner, members: Collection[Member], store: Store) -> Gang:
        """Complete the gang, which has its key, priority, age and terms. May raise InputError."""
        return gang

    def key(self, owner: Object) -> GangKey:
        return GangKey(owner.metadata.namespace, owner.metadata.name, self.name)

    def owner_name(self, key: GangKey) -> str:
        return key.name

    def is_sweep(self, owner: Owner) -> bool:
        """Whether the pods are independent, each a gang of one."""
        return False

    def status(self, owner: Owner, progress: Progress, now: float) -> Json | None:
        """The status to write, unless the owner shows it already."""
        return None

    def notices(self, owner: Owner) -> Iterable[Notice]:
        return ()


def current(members: Collection[Member]) -> Collection[Member]:
    """The members that have not finished, or all if none is left. They speak for the gang."""
    return [member for member in members if not member.pod.finished] or members


def eldest(members: Iterable[Member]) -> Member:
    return min(members, key=lambda member: (member.pod.created, member.pod.name))
