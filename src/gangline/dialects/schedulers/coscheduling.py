"""The PodGroup of scheduler-plugins."""

from collections.abc import Collection, Iterator

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.core.objects import (
    Fields,
    Json,
    Kind,
    Metadata,
    Object,
    Quantities,
    timestamp,
)
from gangline.dialects.core.parsing import checked_size
from gangline.dialects.core.requests import read_floor
from gangline.dialects.core.store import Store
from gangline.dialects.framework.group import Dialect, Member
from gangline.dialects.framework.notice import Notice, approximated
from gangline.model.decisions import Phase, Progress
from gangline.model.facts import Gang, GangKey

_GROUP = "scheduling.x-k8s.io/pod-group"


class GroupSpec(Fields):
    """The `spec` of a scheduler-plugins PodGroup."""

    min_member: int = 1
    min_resources: Quantities = {}
    schedule_timeout_seconds: int = 0


class GroupStatus(Fields):
    """The `status` of a scheduler-plugins PodGroup."""

    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    schedule_start_time: str | None = None


class GroupObject(Object):
    """A PodGroup of scheduling.x-k8s.io."""

    spec: GroupSpec = field(default_factory=GroupSpec)
    status: GroupStatus = field(default_factory=GroupStatus)


class Coscheduling(Dialect[GroupObject]):
    """Reads a scheduler-plugins PodGroup as a gang, and builds its status."""

    name = "PodGroup.scheduling.x-k8s.io"
    kind = Kind("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups", GroupObject, optional=True)
    scheduler_name = "scheduler-plugins-scheduler"

    def join(self, pod: Metadata) -> tuple[GangKey, str] | None:
        group = pod.labels.get(_GROUP)
        return (GangKey(pod.namespace, group, self.name), "") if group else None

    def declare(
        self, gang: Gang, owner: GroupObject, members: Collection[Member], store: Store
    ) -> Gang:
        minimum = checked_size(max(1, owner.spec.min_member))
        return replace(gang, minimum=minimum, floor=read_floor(owner.spec.min_resources))

    def notices(self, owner: GroupObject) -> Iterator[Notice]:
        if owner.spec.schedule_timeout_seconds:
            yield approximated("scheduleTimeoutSeconds", "a gang waits whole, with no timeout")

    def status(self, owner: GroupObject, progress: Progress, now: float) -> Json | None:
        old = owner.status
        if progress == Progress() and old.phase in ("Finished", "Failed"):
            return None  # The group's pods have been cleaned up, and its last status stands.
        new = {
            "phase": _phase(progress, owner.spec.min_member),
            "running": progress.running,
            "succeeded": progress.succeeded,
            "failed": progress.failed,
        }
        if all(getattr(old, name) == value for name, value in new.items()):
            return None
        return new | {"scheduleStartTime": old.schedule_start_time or timestamp(now)}


def _phase(progress: Progress, minimum: int) -> str:
    match progress.phase:
        case Phase.WAITING:
            return "Pending"
        case Phase.DONE:
            return "Failed" if progress.failed and progress.succeeded < minimum else "Finished"
        case Phase.DAMAGED | Phase.STOPPING:
            return "Failed" if progress.failed else "Unknown"
    return "Running" if progress.running + progress.succeeded >= minimum else "Scheduling"
