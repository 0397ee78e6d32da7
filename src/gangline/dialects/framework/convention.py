"""How another scheduler's users name a queue and a priority, whatever the kind of job."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar, NamedTuple

from gangline.dialects.core.objects import Kind
from gangline.dialects.core.store import Store
from gangline.model.facts import Gang
from gangline.model.policy import Queue


class JobMetadata(NamedTuple):
    """By a job and its pods. Where they differ, the job's word counts."""

    subject: str
    namespace: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    scheduler: str
    priority_class: str = ""
    is_service: bool = False
    by_roles: tuple[tuple[tuple[str, ...], Mapping[str, str]], ...] = ()
    """The annotations of the job, which are for all roles, and then those of each role's pods."""

    def get(self, key: str) -> str:
        return self.labels.get(key) or self.annotations.get(key, "")


class Convention(ABC):
    kinds: ClassVar[tuple[Kind, ...]] = ()
    """The objects that its reading depends on."""
    approximated: ClassVar[Mapping[str, str]] = {}
    """Labels and annotations, each with what happens in its place."""

    @abstractmethod
    def amend(self, gang: Gang, said: JobMetadata, store: Store) -> Gang:
        """May raise InputError."""

    def implied_queues(self, said: JobMetadata, store: Store) -> Iterable[Queue]:
        """Those that exist because the job names them."""
        return ()
