"""Jobs as people see them. The engine is not told of these, since it sees only gangs."""

from enum import StrEnum

from msgspec import Struct

from gangline.model.facts import GangKey


class JobState(StrEnum):
    WAITING = "waiting"
    STARTING = "starting"
    RUNNING = "running"
    DAMAGED = "damaged"
    STOPPING = "stopping"
    SUSPENDED = "suspended"
    SUCCEEDED = "succeeded"
    FAILED = "failed"

    @property
    def is_final(self) -> bool:
        return self in (JobState.SUCCEEDED, JobState.FAILED)


class Submission(Struct, frozen=True):
    """What a job's own object says of it. It is stored as facts are."""

    key: GangKey
    created: float = 0.0
    queue: str = ""
    pods: int = 0
    state: JobState = JobState.WAITING
    """Only its gang can tell whether it has started."""
    ended: float | None = None
    cause: str = ""
    grouped: bool = False
    """Its pods name a group, and so are in that group's gang."""


class SubmissionGone(Struct, frozen=True):
    key: GangKey
