"""What is remembered of a job once its pods can no longer tell it: its story and its last lines.

These are stored by their fields' names, so a field may be added with a default, and never renamed.
"""

from msgspec import Struct

from gangline.model import replace
from gangline.model.facts import Ending, GangKey, Pod
from gangline.model.submission import JobState

MOST_EVENTS = 30
_LONGEST_MESSAGE = 300

STOPS = {
    "Evicted": "was evicted",
    "Moved": "was moved",
    "Drained": "was drained",
    "Released": "was stopped",
    "TimeUp": "ran out of time",
    "Retried": "was retried",
    "Suspended": "was suspended",
}
"""The events that end one run of a job, each with the words that tell of it."""
WARNINGS = ("WillBeDrained", "WillOverrun")


class JobEvent(Struct, frozen=True, gc=False):
    """One step of a job's story."""

    at: str
    """RFC 3339, in UTC."""
    event: str
    """Submitted, Started, Evicted, Moved, Drained, Retried, TimeUp, Succeeded, Failed, or such."""
    message: str


class FailedPod(Struct, frozen=True, gc=False):
    """A pod that failed, and what it takes to know its replacement."""

    name: str
    ending: Ending
    role: str = ""
    rank: int = -1
    created: float = 0.0

    @classmethod
    def of(cls, pod: Pod) -> "FailedPod":
        assert pod.ending
        return cls(pod.name, pod.ending, pod.role, pod.rank, pod.created)

    def __str__(self) -> str:
        return f"pod {self.name} failed with {self.ending}"


class Story(Struct, frozen=True, gc=False, omit_defaults=True):
    """All that `serve` has seen happen to one job."""

    gang: GangKey
    """The key of the job's row: that of its gang, its sweep or its own object."""
    submitted: str
    events: tuple[JobEvent, ...] = ()
    """What followed the submission, oldest first."""
    omitted: int = 0
    """How many events after the first have been dropped, to keep to `MOST_EVENTS`."""
    group: GangKey | None = None
    """The pod group whose gang the job's pods are in, if that is not the job's own."""
    queue: str = ""
    user: str = ""
    pods: int = 0
    gpus: float = 0.0
    started: float | None = None
    """When the job last started."""
    stop: JobEvent | None = None
    """What ended the job's last run, until it starts again."""
    failure: FailedPod | None = None
    """The first pod that failed since the job was last retried."""
    retried: float = 0.0
    outcome: JobState | None = None
    is_remade: bool = False
    """Whether the job's pods have a controller, which makes them again."""
    is_gone: bool = False
    """Whether the cluster has no object or pod of the job left."""
    has_logs: bool = False

    @property
    def latest(self) -> str:
        return self.events[-1].at if self.events else self.submitted

    def followed_by(self, at: str, event: str, message: str) -> "Story":
        """The story with one more event. Clocks differ, so no event may predate an earlier one."""
        events = (*self.events, JobEvent(max(at, self.latest), event, message[:_LONGEST_MESSAGE]))
        if len(events) <= MOST_EVENTS:
            return replace(self, events=events)
        return replace(self, events=(events[0], *events[2:]), omitted=self.omitted + 1)

    def stopped_by(self, at: str, event: str, message: str) -> "Story":
        longer = self.followed_by(at, event, message)
        return replace(longer, stop=longer.events[-1])


class KeptLog(Struct, frozen=True):
    """The last lines of one pod."""

    pod: str
    uid: str
    source: str
    """The label on the pod's lines, such as its rank."""
    rank: int
    lines: tuple[str, ...]
    """Each begins with the kubelet's timestamp and a space."""


class KeptLogs(Struct, frozen=True):
    """The last lines of a job's pods, those of the latest run first."""

    gang: GangKey
    pods: tuple[KeptLog, ...] = ()
