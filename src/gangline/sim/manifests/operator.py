"""A document that makes pods, with a stand-in for the controller that would make them."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import timedelta
from heapq import heappop, heappush
from typing import Any

import msgspec
from msgspec.structs import replace

from gangline.data import merged
from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json, Object, OwnerReference
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.fake.pods import annotated_lifetime, lifetime
from gangline.dialects.framework.job import JobDialect, Outline, PodSet
from gangline.dialects.jobs.job import JobObject
from gangline.dialects.schedulers.kueue.labels import QUEUE_NAME
from gangline.inputs.documents import Document
from gangline.model.facts import Stage


class FakeOperator:
    """Plays one job's controller: makes its pods stage by stage, and replaces lost ones."""

    def __init__(
        self, document: Document, owner: Object, dialect: JobDialect[Any] | None, outline: Outline
    ) -> None:
        """`dialect` is None if no dialect reads the pods' owner, as for a Deployment."""
        self.document, self.owner, self.dialect = document, owner, dialect
        self.is_over = False
        self.has_failed = False
        """Whether a pod has run out of time, or has exited with an error."""
        self.live: dict[str, str] = {}
        """The role of each pod that has not ended, by UID."""
        self._data, self._outline = document.data, outline
        self._made: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self._running: Counter[str] = Counter()
        self._succeeded: Counter[str] = Counter()
        self._given_up: Counter[str] = Counter()
        self._ranks: dict[str, int] = {}
        self._spare_ranks: dict[str, list[tuple[bool, int]]] = {}
        """The ranks to give out again. A stopped pod's comes before that of one that succeeded."""

    @property
    def is_suspended(self) -> bool:
        return bool(self.dialect and self.dialect.is_suspended(self.owner))

    @property
    def will_run(self) -> bool:
        return not self.is_suspended or QUEUE_NAME in self.owner.metadata.labels

    @property
    def has_succeeded(self) -> bool:
        sets, deciding = self._outline.sets, self._outline.ends_with
        counted = (each for each in sets if each.role in deciding or not deciding)
        done = [self._succeeded[each.role] >= _in_all(each) for each in counted]
        has_enough = 0 < self._outline.enough_successes <= self._succeeded.total()
        return has_enough or (any(done) if self._outline.ends_with_any else all(done))

    def patch(self, patch: Json) -> None:
        self._data = merged(self._data, patch)
        self.owner = msgspec.convert(self._data, type(self.owner))
        if isinstance(self.owner, JobObject):  # Partial admission changes its size.
            spec = self.owner.spec
            pods = replace(self._outline.sets[0], count=spec.at_once, in_all=spec.in_all)
            self._outline = replace(self._outline, sets=(pods,))

    def lifetime(self, pod: PodObject) -> float:
        """How long one of the job's pods runs, unless something stops it."""
        role = self.live[pod.metadata.uid]
        is_server = any(each.is_server and each.role == role for each in self._outline.sets)
        if is_server and not annotated_lifetime(pod):
            return math.inf
        return lifetime(pod).seconds

    def start(self, uid: str) -> None:
        self._running[self.live[uid]] += 1

    def end(self, uid: str, *, ran: bool, succeeded: bool = False, for_good: bool = False) -> None:
        role = self.live.pop(uid)
        self._counts[role] -= 1
        if uid in self._ranks:
            heappush(self._spare_ranks[role], (succeeded, self._ranks.pop(uid)))
        if ran:
            self._running[role] -= 1
        if succeeded:
            self._succeeded[role] += 1
        elif for_good or isinstance(self.owner, PodObject):
            self._given_up[role] += 1
        if succeeded and isinstance(self.owner, JobObject):
            self.patch({"status": {"succeeded": self._succeeded[role]}})

    def due_pods(
        self, now: float, allowance: Mapping[str, int] | None = None, *, at_once: bool = False
    ) -> Iterator[PodObject]:
        """Make the pods that are due. With `at_once`, wait neither for admission nor stages.

        An `allowance` says how many pods of each role there may be, with those that succeeded.
        """
        if self.is_over or (self.is_suspended and not at_once):
            return
        for pods in self._outline.sets:
            if not (at_once or self._is_due(pods)):
                continue
            role = pods.role
            left = _in_all(pods) - self._succeeded[role] - self._given_up[role]
            if allowance is not None:
                left = min(left, allowance.get(role, 0) - self._succeeded[role])
            for _ in range(min(pods.count, left) - self._counts[role]):
                yield self._make(pods, now)

    def _is_due(self, pods: PodSet) -> bool:
        """Whether the roles that these pods follow have come far enough."""
        if not pods.after:
            return True
        for other in self._outline.sets:
            done = self._succeeded[other.role]
            if pods.stage is Stage.SUCCEEDED:
                is_met = done >= _in_all(other)
            else:
                is_met = done + self._running[other.role] >= (other.needed or other.count)
            if other.role in pods.after and not is_met:
                return False
        return True

    def _make(self, pods: PodSet, now: float) -> PodObject:
        owner, template, role = self.owner.metadata, pods.template, pods.role
        assert owner.creation_timestamp
        parts = (owner.name, self._outline.group, role.rpartition("/")[2], str(self._made[role]))
        name = owner.name if isinstance(self.owner, PodObject) else "-".join(filter(None, parts))
        meta = replace(
            template.metadata,
            name=name,
            namespace=owner.namespace,
            uid=".".join(filter(None, (owner.uid, self._outline.group, str(self._made.total())))),
            creation_timestamp=owner.creation_timestamp + timedelta(seconds=now),
            deletion_timestamp=None,
            owner_references=tuple(self._references()),
        )
        if isinstance(self.owner, JobObject):
            labels = {"job-name": owner.name, "controller-uid": owner.uid}
            labels |= {f"batch.kubernetes.io/{key}": value for key, value in labels.items()}
            meta = replace(meta, labels=meta.labels | labels)
        if not self.dialect and keys.PROTECTED_REPLICAS in owner.annotations:
            protected = {keys.PROTECTED_REPLICAS: owner.annotations[keys.PROTECTED_REPLICAS]}
            meta = replace(meta, annotations=meta.annotations | protected)  # No reader sees owners.
        if not isinstance(self.owner, PodObject):
            spare = self._spare_ranks.setdefault(role, [])
            rank = self._ranks[meta.uid] = heappop(spare)[1] if spare else self._counts[role]
            meta = replace(meta, labels=meta.labels | {keys.RANK: str(rank)})
        self._made[role] += 1
        self._counts[role] += 1
        self.live[meta.uid] = role
        return PodObject(metadata=meta, spec=template.spec)

    def _references(self) -> Iterator[OwnerReference]:
        owner, kind = self.owner, self._data["kind"]
        if self.dialect or kind in ("Deployment", "ReplicaSet", "StatefulSet"):
            yield OwnerReference(
                api_version=owner.api_version,
                kind="ReplicaSet" if kind == "Deployment" else kind,
                name=owner.metadata.name,
                uid=owner.metadata.uid,
                controller=True,
            )


def _in_all(pods: PodSet) -> int:
    return pods.count if pods.in_all is None else pods.in_all
