"""Works out the next change to a job's Workload, from the job, its gang and the Workload itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gangline.dialects.core.apps import STATEFUL_SET, ReplicasObject
from gangline.dialects.core.objects import Metadata, Object
from gangline.dialects.core.store import Store
from gangline.dialects.framework.group import Member
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.framework.suspend import is_out_of_time
from gangline.dialects.reader.reader import Reader
from gangline.dialects.reader.workloads import Layout, layout_of
from gangline.dialects.registry import DIALECTS
from gangline.dialects.schedulers.kueue.admission import HANDING_OVER
from gangline.dialects.schedulers.kueue.workload import QueuedJob, WorkloadObject
from gangline.dialects.schedulers.kueue.workload_spec import Part, named_as_in
from gangline.dialects.schedulers.kueue.workload_status import StatusEditor, is_given_other_quota
from gangline.engine import Engine
from gangline.model.blockers import Deactivated, Inactive
from gangline.model.decisions import Assignment, Phase, Progress
from gangline.model.facts import GangKey, Pod, Stage
from gangline.model.reasons import BindRefused, Reason


def is_on_hold(stateful_set: Metadata, store: Store) -> bool:
    item = store.get(STATEFUL_SET, (stateful_set.namespace, stateful_set.name), ReplicasObject)
    return bool(item and not item.spec.replicas)


@dataclass(slots=True)
class Record:
    """What has happened to a gang that its Workload may not show yet."""

    workload: str = ""
    assignment: Assignment | None = None
    """What the gang was last given. A short job is over before its Workload is written."""
    stop: Reason | None = None
    stopped_at: float = -math.inf
    stopped_pods: tuple[Pod, ...] = ()
    shown: Reason | None = None
    """The reason for waiting that the Workload gives. New numbers alone are not worth a write."""


class Mirrored(NamedTuple):
    """All that one gang's Workload is made from, as of one moment."""

    key: GangKey
    job: QueuedJob | None
    """None for a Workload that is its own gang."""
    owner: Object | None
    members: list[Member]
    layout: Layout
    progress: Progress
    assignment: Assignment | None

    @classmethod
    def of(cls, key: GangKey, reader: Reader, engine: Engine) -> "Mirrored":
        """May raise InputError."""
        owner, members = reader.owner(key), reader.members_of(key)
        layout = layout_of(DIALECTS[key.kind], key, owner, members, reader.store)
        progress, job = engine.progress(key) or Progress(), reader.queued(key)
        return cls(key, job, owner, members, layout, progress, engine.assignment(key))

    @property
    def is_resumed(self) -> bool:
        dialect = DIALECTS[self.key.kind]
        return isinstance(dialect, JobDialect) and not dialect.is_suspended(self.owner)

    def has_seats_for(self, parts: Sequence[Part]) -> bool:
        seats = self.assignment.seats if self.assignment else ()
        return all(sum(map(part.has, seats)) + part.succeeded >= part.count for part in parts)

    def edit(
        self, workload: WorkloadObject, record: Record, store: Store, now: float
    ) -> StatusEditor:
        """The Workload's next status. An eviction is always shown before the next admission."""
        editor, status = StatusEditor(workload, store, now), workload.status
        parts, ending = named_as_in(workload, self.layout.parts), self.layout.ending
        assignment = self.assignment
        if ending:
            if not status.reservation and record.assignment and not record.stop:
                editor.reserve(parts, record.assignment, record.assignment.started)
            editor.follow_pods(parts, are_ready=True)
            editor.finish(ending)
        elif status.reservation and (stop := self._eviction(workload, record)):
            editor.evict(stop)
            editor.deactivates |= bool(
                self.owner and is_out_of_time(self.owner) and workload.spec.active
            )
        elif self._is_scaled_to_nothing(store):
            editor.hold()
        elif assignment:
            editor.reserve(parts, assignment, assignment.started)
            self._follow_pods(editor, parts)
        elif not self._is_between_states(workload, record):
            reason = self.progress.reason
            if not (reason and record.shown and reason.is_like(record.shown)):
                record.shown = reason
            editor.wait(record.shown)
        return editor

    def _is_scaled_to_nothing(self, store: Store) -> bool:
        return bool(
            self.job and self.job.kind is STATEFUL_SET and is_on_hold(self.job.owner, store)
        )

    def _eviction(self, workload: WorkloadObject, record: Record) -> Reason | None:
        assignment, admission = self.assignment, workload.status.reservation
        # A stop that the API server has refused leaves the gang with its old start.
        if record.stop and not (assignment and assignment.started <= record.stopped_at):
            return record.stop
        if not assignment:
            return self.progress.reason if isinstance(self.progress.reason, Deactivated) else None
        if admission and assignment.is_quota_only and is_given_other_quota(admission, assignment):
            return Deactivated("it has been given other flavors")
        return None

    def _is_between_states(self, workload: WorkloadObject, record: Record) -> bool:
        """Whether the gang has no quota only because it is ending, or has yet to have its turn."""
        phase, reason = self.progress.phase, self.progress.reason
        if self.is_resumed or phase is Phase.DONE or reason == Inactive("finished"):
            return True
        is_suspended_for_good = bool(self.owner and is_out_of_time(self.owner))
        is_refused = reason and not isinstance(reason, BindRefused) and reason != HANDING_OVER
        has_had_turn = is_refused or phase is Phase.STOPPING or is_suspended_for_good
        return bool(workload.status.reservation and not has_had_turn)

    def _follow_pods(self, editor: StatusEditor, parts: Sequence[Part]) -> None:
        pods = [member.pod for member in self.members]
        up = sum(pod.stage in (Stage.READY, Stage.SUCCEEDED) for pod in pods)
        seats = self.assignment.seats if self.assignment else ()
        if self.job:
            editor.follow_pods(parts, are_ready=up >= len(seats) and all(s.uid for s in seats))
        if self.job and not self.job.kind:
            editor.await_replacements(are_due=not self.layout.is_complete)
