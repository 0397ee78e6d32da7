"""Jobs as people see them. The engine is not told of these, since it sees only gangs."""

from enum import StrEnum

from msgspec import Struct

from gangline.model.facts import GangKey

OUT_OF_TIME = "it reached its time limit"
"""The `cause` of a job that Gangline stopped for good. Snapshots store these very words."""


class JobState(StrEnum):
    """The state of a job, as commands and the Python interface show it."""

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
    """What a job's own object says about the job. Snapshots store it, as they do facts."""

    key: GangKey
    created: float = 0.0
    queue: str = ""
    pods: int = 0
    state: JobState = JobState.WAITING
    """The state that the object shows. Only the job's gang can tell whether it has started."""
    ended: float | None = None
    cause: str = ""
    """Why the job failed: `OUT_OF_TIME`, or the reason in its operator's condition."""
    grouped: bool = False
    """Whether the job's pods name a pod group, and so belong to that group's gang."""
    submitter: str = ""
    """The user that the object or its templates name."""
    gpus: int = 0
    """The thousandths of a GPU that its templates ask for, if it may have no live pods."""
    scheduler: str = ""
    """The misspelt name that its pods give for their scheduler, so that none will place them."""


class SubmissionGone(Struct, frozen=True):
    """A job's object has been deleted."""

    key: GangKey
