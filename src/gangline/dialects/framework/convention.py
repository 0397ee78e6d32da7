"""How another scheduler's users name a queue and a priority, whatever the kind of job."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar, NamedTuple

from gangline.dialects.core.objects import Kind
from gangline.dialects.core.store import Store
from gangline.model.facts import Gang
from gangline.model.policy import Queue


class JobMetadata(NamedTuple):
    """The merged labels and annotations of a job and its eldest pod. The job's take precedence."""

    subject: str
    """The job's kind and name, for messages."""
    namespace: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    scheduler: str
    priority_class: str = ""
    is_service: bool = False
    by_roles: tuple[tuple[tuple[str, ...], Mapping[str, str]], ...] = ()
    """Pairs of roles and annotations: first the job's, with no role, then each role's pods'."""

    def get(self, key: str) -> str:
        return self.labels.get(key) or self.annotations.get(key, "")


class Convention(ABC):
    """Reads one project's labels and annotations, on any kind of job."""

    kinds: ClassVar[tuple[Kind, ...]] = ()
    """The kinds of object that the convention looks up. A change to one rereads every gang."""
    approximated: ClassVar[Mapping[str, str]] = {}
    """The labels and annotations that are not honoured, each with what happens instead."""

    @abstractmethod
    def amend(self, gang: Gang, metadata: JobMetadata, store: Store) -> Gang:
        """The gang with what this convention's keys say of it. May raise InputError."""

    def implied_queues(self, metadata: JobMetadata, store: Store) -> Iterable[Queue]:
        """The queues that exist only because the job names them."""
        return ()
