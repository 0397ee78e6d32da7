"""Turns a Kubernetes pod into the `Pod` that the engine is told of."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.limits import as_priority, shortened
from gangline.dialects.core.objects import Json, find_condition, parse_timestamp, timestamp
from gangline.dialects.core.pod_objects import MalformedPod, PodObject
from gangline.dialects.core.requests import rough_requests
from gangline.dialects.pods import bounds
from gangline.dialects.pods.shape import Shapes
from gangline.dialects.pods.standing import leads, protection_of
from gangline.errors import InputError
from gangline.model.blockers import Blocker, Gated, InternalError, Invalid, Unsupported
from gangline.model.decisions import Bind, Placement
from gangline.model.facts import Ending, Pod, Stage, Tenure
from gangline.model.quantity import LAST_MOMENT, MAX_SECONDS, bounded_deadline
from gangline.model.shape import Shape

_STAGES = {"Running": Stage.RUNNING, "Succeeded": Stage.SUCCEEDED, "Failed": Stage.FAILED}

# HAMi's ways to name a card. Binding such a pod as if it had not would break a hard constraint.
_UNSUPPORTED = frozenset({"nvidia.com/nouse-gpuuuid", "nvidia.com/use-gpuuuid"})

_LONGEST_LIST = 4096
_GATES_NAMED = 8
_REJECTIONS = (
    "OutOf",
    "UnexpectedAdmissionError",
    "TopologyAffinityError",
    "NodeAffinity",
    "NodePorts",
)


def read_pod(pod: PodObject, shapes: Shapes | None = None) -> Pod:
    """The pod as a fact. Never raises: what cannot be read becomes the pod's blocker."""
    meta, spec, stage = pod.metadata, pod.spec, stage_of(pod)
    shape, error = (shapes or Shapes()).read(pod)
    return Pod(
        meta.uid,
        sys.intern(meta.namespace),
        meta.name,
        shape,
        meta.labels,
        priority=as_priority(spec.priority or 0),
        created=meta.created,
        node=spec.node_name or None,
        devices=_devices(meta.annotations) if shape.share and spec.node_name else (),
        stage=stage,
        terminating=meta.deletion_timestamp is not None,
        blocker=None if spec.node_name else _blocker(pod, error),
        tenure=_tenure(pod),
        ending=ending_of(pod) if stage >= Stage.SUCCEEDED else None,
        has_failed_gpu=stage is not Stage.PENDING and _has_failed_gpu(pod),
        leads=leads(meta),
        protection=protection_of(meta),
    )


def bare_pod(pod: PodObject, error: InternalError) -> Pod:
    """What the books need of a pod whose reading has failed. It is never bound."""
    meta, node = pod.metadata, pod.spec.node_name or None
    with suppress(Exception):  # The error may lie elsewhere, as in the pod's claims.
        return replace(read_pod(pod), blocker=None if node else error)
    stage = _STAGES.get(pod.status.phase, Stage.PENDING)
    shape = Shape(rough_requests(pod))
    with suppress(Exception):
        shape = Shapes().read(pod).shape
    return Pod(
        meta.uid,
        meta.namespace,
        meta.name,
        shape,
        meta.labels,
        priority=pod.spec.priority or 0,
        created=meta.created,
        node=node,
        devices=_devices(meta.annotations) if shape.share and node else (),
        stage=stage,
        terminating=meta.deletion_timestamp is not None,
        blocker=None if node else error,
        tenure=Tenure(queue=shortened(meta.annotations.get(keys.CHARGED_TO, "")) if node else ""),
        ending=Ending(meta.created) if stage >= Stage.SUCCEEDED else None,
    )


def stage_of(pod: PodObject) -> Stage:
    stage = _STAGES.get(pod.status.phase, Stage.PENDING)
    ready = find_condition(pod.status.conditions, "Ready") if stage is Stage.RUNNING else None
    return Stage.READY if ready and ready.status == "True" else stage


def ending_of(pod: PodObject) -> Ending:
    """When and how a finished pod ended."""
    status = pod.status
    states = (each.state for each in (*status.init_container_statuses, *status.container_statuses))
    ends = [state.terminated for state in states if state and state.terminated]
    at = max(
        filter(None, (parse_timestamp(end.finished_at) for end in ends)),
        default=pod.metadata.created,
    )
    failed = next((end for end in ends if end.exit_code), None)
    if not failed or status.phase == "Succeeded":
        return Ending(at, 0, status.reason, status.reason.startswith(_REJECTIONS))
    # The reason "Error" says no more than the exit code does.
    cause = "" if failed.reason == "Error" else failed.reason
    return Ending(at, failed.exit_code, status.reason or cause)


def _has_failed_gpu(pod: PodObject) -> bool:
    """Whether a device of the pod is unhealthy. Kubelets say so only with ResourceHealthStatus."""
    held = (r for each in pod.status.container_statuses for r in each.allocated_resources_status)
    return any(device.health == "Unhealthy" for each in held for device in each.resources)


def binding(placement: Placement, bind: Bind, cards: Sequence[str] = ()) -> Json:
    """The pod's Binding, whose annotations the API server copies to the pod.

    The UID keeps it from binding another pod of the same name.
    """
    pod = placement.pod
    notes = {keys.STARTED: timestamp(bind.started), keys.CHARGED_TO: bind.queue}
    if bind.guest:
        notes[keys.GUEST] = "true"
    if pod.shape.flavors:
        notes[keys.FLAVORS] = ",".join(pod.shape.flavor_names)
    if pod.shape.share:
        notes[keys.SLOTS] = ",".join(map(str, placement.devices))
        notes[keys.DEVICES] = ",".join(cards) or notes[keys.SLOTS]
    metadata = {"name": pod.name, "uid": pod.uid, "annotations": notes}
    return {"metadata": metadata, "target": {"kind": "Node", "name": placement.node}}


def eviction(pod: Pod, *, dry_run: bool = False) -> Json:
    return {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name},
        "deleteOptions": {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] if dry_run else []},
    }


def _tenure(pod: PodObject) -> Tenure:
    spec, notes, deleted = pod.spec, pod.metadata.annotations, pod.metadata.deletion_timestamp
    scheduled = find_condition(pod.status.conditions, "PodScheduled") if spec.node_name else None
    return _shared_tenure(
        (notes.get(keys.STARTED), scheduled.last_transition_time if scheduled else None),
        spec.active_deadline_seconds,
        spec.termination_grace_period_seconds,
        spec.restart_policy == "Always" and keys.FAKE_DURATION not in notes,
        keys.GUEST in notes,
        shortened(notes.get(keys.EVICTED_FOR, "")),
        parse_timestamp(deleted) or LAST_MOMENT if deleted else None,
        notes.get(keys.FLAVORS, "")[:_LONGEST_LIST] if spec.node_name else "",
        shortened(notes.get(keys.CHARGED_TO, "")) if spec.node_name else "",
    )


@lru_cache(maxsize=1024)
def _shared_tenure(
    times: tuple[str | None, ...],
    deadline: int | None,
    grace: int,
    endless: bool,
    guest: bool,
    evicted_for: str,
    due_out: float | None,
    flavors: str,
    queue: str,
) -> Tenure:
    # A user may edit the `started` annotation, so it counts only up to the time of the bind.
    started = min((t for t in map(parse_timestamp, times) if t is not None), default=None)
    names = tuple(filter(None, flavors.split(",")))
    lifetime, grace = bounded_deadline(deadline), min(max(0, grace), MAX_SECONDS)
    return Tenure(started, lifetime, grace, endless, guest, evicted_for, due_out, names, queue)


def _devices(annotations: dict[str, str]) -> tuple[int, ...]:
    words = annotations.get(keys.SLOTS, annotations.get(keys.DEVICES, ""))[:_LONGEST_LIST]
    return tuple(
        {int(word): None for word in words.split(",") if word.isdecimal() and len(word) < 5}
    )


def _blocker(pod: PodObject, error: InputError | None) -> Blocker | None:
    meta, spec = pod.metadata, pod.spec
    if isinstance(pod, MalformedPod):
        return InternalError(pod.fault) if pod.fault else Invalid(f"pod {meta.name}", pod.problem)
    if error := error or bounds.excess_of_claims(spec):
        return Invalid(f"pod {meta.name}", str(error), error.value)
    if spec.scheduling_gates:
        return Gated(meta.name, tuple(gate.name for gate in spec.scheduling_gates[:_GATES_NAMED]))
    if foreign := _UNSUPPORTED.intersection(meta.annotations):
        return Unsupported(f"pod {meta.name}", min(foreign))
    return None
