"""How a gang's state is shown on its pods, and as events."""

from typing import NamedTuple
from zlib import crc32

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Condition, Json, Kind, find_condition, timestamp
from gangline.dialects.core.pod_objects import PodObject
from gangline.model.decisions import Phase, Stop
from gangline.model.facts import GangKey
from gangline.model.moves import Moved
from gangline.model.quantity import counted
from gangline.model.reasons import Reason
from gangline.model.stops import Drained, GpuFailed, Misplaced, Stopping, TimeUp

UNSCHEDULABLE = "Unschedulable"
"""The reason of a PodScheduled condition for which autoscalers add nodes."""

_AS_OF = " (as of "
_MAX_MESSAGE = 1000
_MAX_EVENT_PREFIX = 230
_NORMAL = ("Admitted", "Scheduled", "Evicting", "Moving")
_STOP_WORDS: dict[type, str] = {TimeUp: "TimeUp", Drained: "Drained", Moved: "Moved"}
_STOP_WORDS |= dict.fromkeys((Stopping, GpuFailed, Misplaced), "Released")


class Subject(NamedTuple):
    """The object that an event is about."""

    kind: Kind
    namespace: str
    name: str
    uid: str


def opening(name: str, phase: Phase) -> str:
    """The words of a gang's `sentence` that come before its reason."""
    state = {
        Phase.WAITING: "waits",
        Phase.DAMAGED: "is below its minimum",
        Phase.STOPPING: "is being stopped",
    }.get(phase, "runs, but not all of its pods do")
    return f"{name} {state}: "


def clause(gang: GangKey, phase: Phase, reason: Reason) -> str:
    """The reason in words, cut short enough for the gang's `sentence` to fit in a condition."""
    return str(reason)[: max(0, _MAX_MESSAGE - len(opening(gang.name, phase)))]


def sentence(gang: GangKey, phase: Phase, reason: Reason) -> str:
    return (opening(gang.name, phase) + clause(gang, phase, reason))[:_MAX_MESSAGE]


def stop_event(stop: Stop) -> tuple[str, str]:
    """The event's reason and message."""
    word = _STOP_WORDS.get(type(stop.reason), "Evicted")
    what = "is being stopped" if stop.whole else f"loses {counted(len(stop.pods), 'pod')}"
    return word, f"{stop.gang.name} {what}: {stop.reason}"[:_MAX_MESSAGE]


def shown_message(pod: PodObject) -> str:
    return shown(pod)[1]


def shown(pod: PodObject) -> tuple[str, str]:
    """The reason and the sentence that the pod carries now, without its time."""
    condition = find_condition(pod.status.conditions, "PodScheduled") or Condition()
    return condition.reason, condition.message.partition(_AS_OF)[0]


def waiting_patch(pod: PodObject, code: str, message: str, now: float) -> Json:
    old = find_condition(pod.status.conditions, "PodScheduled") or Condition()
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": code,
        "message": f"{message}{_AS_OF}{timestamp(now)})",
        "lastProbeTime": timestamp(now),
        "lastTransitionTime": old.last_transition_time or timestamp(now),
    }
    # The version keeps a late write from landing on a pod that has been bound since.
    return {
        "metadata": {"resourceVersion": pod.metadata.resource_version},
        "status": {"conditions": [condition]},
    }


def event(subject: Subject, reason: str, message: str, now: float, *, event_type: str = "") -> Json:
    """An Event. With no `event_type`, it is a Warning unless the reason is one of our good news."""
    kind, namespace, name, uid = subject
    # vcctl finds an object's events by its whole name and a dot, which `generateName` would cut.
    suffix = f"{int(now * 1000):x}{crc32(ascii((uid, reason, message)).encode()):08x}"
    return {
        "metadata": {"name": f"{name[:_MAX_EVENT_PREFIX].rstrip('.-')}.{suffix}"},
        "involvedObject": {
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "namespace": namespace,
            "name": name,
            "uid": uid,
        },
        "type": event_type or ("Normal" if reason in _NORMAL else "Warning"),
        "reason": reason,
        "message": message[:_MAX_MESSAGE],
        "source": {"component": keys.SCHEDULER_NAME},
        "reportingComponent": keys.SCHEDULER_NAME,
        "firstTimestamp": timestamp(now),
        "lastTimestamp": timestamp(now),
        "count": 1,
    }
