"""Why a job has failed, in the same words in its row, its story and its notice."""

from collections.abc import Iterable

from gangline.model.facts import Pod
from gangline.model.quantity import counted
from gangline.model.story import FailedPod

# The reason of a Job's Failed condition. An MPIJob may append a slash and its pod's reason.
_OUT_OF_RETRIES = "BackoffLimitExceeded"


def causes(cause: str, first: FailedPod | None, others: int = 0) -> str:
    """`cause` is the word of the job's operator, and `others` how many more pods have failed."""
    if not first:
        return "" if cause == "Failed" else cause
    pods = f"{first}, and {counted(others, 'more pod')} failed too" if others else str(first)
    # That the job failed, or ran out of retries, adds nothing to the failure of its pod.
    adds_nothing = not cause or cause.startswith(_OUT_OF_RETRIES) or cause.endswith("Failed")
    return pods if adds_nothing else f"{pods}; {cause}"


def first_failure(pods: Iterable[Pod]) -> Pod | None:
    """The pod that failed first. Within one second, a pod that was not told to stop comes first."""

    def earliness(pod: Pod) -> tuple[object, ...]:
        assert pod.ending
        was_stopped = pod.ending.exit_code in (137, 143) and pod.ending.cause != "OOMKilled"
        return pod.ending.at, was_stopped, pod.rank, pod.name

    return min((p for p in pods if p.ending and not p.terminating), key=earliness, default=None)
