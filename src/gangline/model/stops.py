"""Why a running gang is stopped, or warned."""

from gangline.model.policy import Ground
from gangline.model.quantity import counted, format_duration
from gangline.model.queue_rules import format_moment
from gangline.model.reasons import Reason


class Evicted(Reason, frozen=True):
    """The pods are stopped to make room for the preemptor, `rival`."""

    rival: str
    """As `GangKey.name_in` gives it, since the victim's namespace reads this."""
    ground: Ground | None = None

    def __str__(self) -> str:
        ground = f", which {self.ground.phrase}" if self.ground else ""
        return f"it makes room for {self.rival}{ground}"


class Drained(Reason, frozen=True):
    """The pods are stopped because their node is being drained."""

    node: str

    def __str__(self) -> str:
        return f"node {self.node} is being drained"


class WillBeDrained(Reason, frozen=True):
    """A warning that the gang will still be on a node when that must be empty."""

    node: str
    at: float

    def __str__(self) -> str:
        when = format_moment(self.at)
        return f"node {self.node} is being drained, so its pods there will be stopped at {when}"


class Overran(Reason, frozen=True):
    """The pods are stopped because another queue's reservation of their node begins."""

    node: str
    queue: str
    start: float

    def __str__(self) -> str:
        when = format_moment(self.start)
        return f"node {self.node} is reserved for queue {self.queue} from {when}"


class WillOverrun(Overran, frozen=True):
    """A warning that the gang will still be on a node when a reservation of it begins."""

    def __str__(self) -> str:
        return f"{super().__str__()}, so its pods there will be stopped by then"


class Idle(Reason, frozen=True):
    """A warning that the gang has left its GPUs idle for longer than its queue allows."""

    since: float
    may_be_evicted: bool

    def __str__(self) -> str:
        then = ", so it is evicted first if another job needs them" if self.may_be_evicted else ""
        return f"its GPUs have been idle since {format_moment(self.since)}{then}"


class OverBudget(Reason, frozen=True):
    """A warning that the gang runs on a budget that was spent before it started."""

    def __str__(self) -> str:
        return "its budget is spent, so it is evicted first if another job needs its GPUs"


class GpuFailed(Reason, frozen=True):
    """The gang is stopped because a GPU of one of its pods has failed."""

    pod: str

    def __str__(self) -> str:
        return f"a GPU of pod {self.pod} has failed, so it will wait in line again"


class GpusLost(Reason, frozen=True):
    """A warning that the gang's node has lost a GPU. Kubernetes does not say which pod has it."""

    node: str

    def __str__(self) -> str:
        return (
            f"node {self.node} has fewer working GPUs than its pods hold, and one may be this job's"
        )


class Misplaced(Reason, frozen=True):
    """The gang is stopped because an earlier leader's late bind overbooked a node or a queue."""

    pod: str

    def __str__(self) -> str:
        return (
            f"a former scheduler leader bound pod {self.pod} late, over a node's or queue's limit"
        )


class TimeUp(Reason, frozen=True):
    """The gang is stopped because it has reached its time limit."""

    limit: float

    def __str__(self) -> str:
        return f"it has reached its time limit of {format_duration(self.limit)}"


class Stopping(Reason, frozen=True):
    """The gang is stopped because it stayed short of pods for `deadline` seconds."""

    placed: int
    needed: int
    deadline: float

    def __str__(self) -> str:
        return (
            f"it had {self.placed:,} of the {counted(self.needed, 'pod')} it needs for "
            f"{format_duration(self.deadline)}, so it will wait in line again"
        )
