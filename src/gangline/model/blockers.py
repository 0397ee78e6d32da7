"""The reasons that facts carry, since no amount of room would cure them."""

from abc import abstractmethod
from typing import ClassVar, TypeAlias

from gangline.model.policy import State
from gangline.model.quantity import CPU, format_number
from gangline.model.reasons import Reason
from gangline.model.start_conditions import (
    Dependency,
    DependencyCycle,
    DependencyNeverSatisfied,
    Held,
)


class ResourceQuotaRefusal(Reason, frozen=True):
    """The base of the reasons that a job gets no pods: Kubernetes would refuse some of them."""

    quota: str
    resource: str
    """The key in the ResourceQuota's `hard`, such as `requests.cpu`."""
    needed: int
    limit: int

    def _amount(self, amount: int) -> str:
        name = self.resource.removeprefix("requests.").removeprefix("limits.")
        return f"{amount / 1000:g}" if name == CPU else format_number(name, amount)


class OverResourceQuota(ResourceQuotaRefusal, frozen=True):
    """The job's pods do not fit in what is left of its namespace's ResourceQuota."""

    numbers_drift: ClassVar[bool] = True

    used: int
    promised: int
    """What is kept for the pods that jobs ahead of this one have yet to make."""

    def __str__(self) -> str:
        kept = f", and {self._amount(self.promised)} kept for jobs ahead" if self.promised else ""
        return (
            f"it needs {self._amount(self.needed)} of {self.resource}, and ResourceQuota "
            f"{self.quota} has {self._amount(self.used)} of {self._amount(self.limit)} in use{kept}"
        )


class NeverInResourceQuota(ResourceQuotaRefusal, frozen=True):
    """The job alone needs more than its namespace's ResourceQuota allows."""

    def __str__(self) -> str:
        return (
            f"it can never fit its namespace: it needs {self._amount(self.needed)} of "
            f"{self.resource}, and ResourceQuota {self.quota} allows {self._amount(self.limit)}"
        )


class ObjectMissing(Reason, frozen=True):
    """The base of the reasons that say that the job names an object which does not exist."""

    @property
    @abstractmethod
    def missing_name(self) -> str: ...

    @property
    @abstractmethod
    def missing_object(self) -> str:
        """The object's kind and name, as the subject of a sentence."""

    def __str__(self) -> str:
        return f"{self.missing_object} does not exist"


class QueueMissing(ObjectMissing, frozen=True):
    """The job names a queue that does not exist."""

    queue: str
    kind: str = "queue"

    @property
    def missing_name(self) -> str:
        return self.queue

    @property
    def missing_object(self) -> str:
        return f"its {self.kind} {self.queue}"


class QueueClosed(Reason, frozen=True):
    """The gang's queue is on hold or being drained, and so starts no jobs."""

    queue: str
    state: State

    def __str__(self) -> str:
        return f"queue {self.queue} is {'on hold' if self.state is State.HOLD else 'being drained'}"


class UserForbidden(Reason, frozen=True):
    """No ACL of the job's queue, or of a queue above it, has the job's user or their groups."""

    queue: str
    submitter: str

    def __str__(self) -> str:
        return f"the ACLs of queue {self.queue} do not let the user {self.submitter} submit to it"


class OwnerMissing(ObjectMissing, frozen=True):
    """The object that should declare the gang, such as its PodGroup, does not exist."""

    kind: str
    name: str

    @property
    def missing_name(self) -> str:
        return self.name

    @property
    def missing_object(self) -> str:
        return f"its {self.kind} {self.name}"


class DependencyMissing(ObjectMissing, frozen=True):
    """The job is to start after another, of which nothing is known."""

    job: str

    @property
    def missing_name(self) -> str:
        return self.job

    @property
    def missing_object(self) -> str:
        return f"the job {self.job} that it depends on"


class Gated(Reason, frozen=True):
    """One of the gang's pods has scheduling gates."""

    pod: str
    gates: tuple[str, ...]

    def __str__(self) -> str:
        return f"pod {self.pod} is held by the scheduling gate {', '.join(self.gates)}"


class ClaimMissing(ObjectMissing, frozen=True):
    """A pod names a PersistentVolumeClaim that does not exist."""

    claim: str

    @property
    def missing_name(self) -> str:
        return self.claim

    @property
    def missing_object(self) -> str:
        return f"the volume claim {self.claim}"


class ClaimUnusable(Reason, frozen=True):
    """A pod's PersistentVolumeClaim exists, but cannot be used as it stands."""

    claim: str
    problem: str

    def __str__(self) -> str:
        return f"the volume claim {self.claim} {self.problem}"


class Inactive(Reason, frozen=True):
    """The job is suspended or over, and its controller is about to remove the pods."""

    state: str

    def __str__(self) -> str:
        return f"it is {self.state}"


class Deactivated(Reason, frozen=True):
    """The job's Workload keeps it out of line, and stops it if it runs."""

    cause: str = ""
    """What has put the job out of line for a while. Empty if its Workload is not `active`."""

    def __str__(self) -> str:
        if self.cause:
            return f"it is temporarily inactive, because {self.cause}"
        return "its Workload is not active; set spec.active to put it back in line"


class AwaitingChecks(Reason, frozen=True):
    """The gang has its quota, and may take room only once these admission checks are ready."""

    checks: tuple[str, ...]

    def __str__(self) -> str:
        return f"it has its quota, and waits for the admission check {', '.join(self.checks)}"


class AwaitingJob(Reason, frozen=True):
    """A Workload has its quota, and belongs to no job whose pods Gangline places."""

    def __str__(self) -> str:
        return "it has its quota, and keeps that until it is finished, deleted or given to a job"


class Invalid(Reason, frozen=True):
    """A field of the job cannot be read. `value` is the offending text."""

    subject: str
    problem: str
    value: str = ""

    def __str__(self) -> str:
        return f"{self.subject}: {self.problem}"


class Unsupported(Reason, frozen=True):
    """A hard constraint that Gangline cannot honour, and so must not ignore."""

    subject: str
    constraint: str
    """The name of the field or annotation."""

    def __str__(self) -> str:
        return f"{self.subject} sets {self.constraint}, which Gangline cannot honour"


class AwaitingDryRun(Reason, frozen=True):
    """The API server has yet to say what admission will make of this or an earlier gang's pods."""

    def __str__(self) -> str:
        return "the API server has not yet answered a dry run of its pods, or of an earlier job's"


class KindUnlisted(Reason, frozen=True):
    """The API server does not list a kind of object on which the gang depends."""

    kind: str
    """The kind's plural and group, as kubectl takes them."""

    def __str__(self) -> str:
        return f"it depends on {self.kind}, which the scheduler cannot list at the moment"


class InternalError(Reason, frozen=True):
    """A fault in Gangline itself. The gang is set aside, so that the fault harms no other."""

    error: str
    """The error's type. Its message is only logged, since it may name other people's jobs."""
    subject: str = "it"
    """The object that could not be handled, if that is not the job itself."""

    def __str__(self) -> str:
        return (
            f"Gangline failed on {self.subject} with an internal error ({self.error}), and will "
            "try again when that changes; the scheduler's log has the details"
        )


Blocker: TypeAlias = (
    Invalid | Unsupported | Inactive | Gated | OwnerMissing | ClaimMissing | ClaimUnusable
) | (
    QueueMissing
    | QueueClosed
    | UserForbidden
    | OverResourceQuota
    | NeverInResourceQuota
    | InternalError
    | KindUnlisted
    | AwaitingDryRun
    | Deactivated
    | (Held | Dependency | DependencyMissing | DependencyNeverSatisfied | DependencyCycle)
)
"""The reasons that facts carry, since no amount of room would cure them."""
