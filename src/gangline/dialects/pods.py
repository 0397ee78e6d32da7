"""Pods, as facts."""

import sys
from collections.abc import Sequence
from functools import lru_cache
from math import inf

from msgspec.structs import replace

from gangline.dialects import constraints, keys, sharing
from gangline.dialects.gpu_choice import read_choice
from gangline.dialects.nodes import SLICE_RESOURCES
from gangline.dialects.objects import Json, PodObject, find_condition, parse_timestamp, timestamp
from gangline.dialects.size import host_ports, pod_requests
from gangline.errors import InputError
from gangline.model.decisions import Bind, Placement
from gangline.model.facts import Ending, Pod, Stage, Tenure
from gangline.model.quantity import GPU
from gangline.model.reasons import Blocker, Gated, Invalid, Unsupported
from gangline.model.selectors import Operator, Requirement
from gangline.model.shape import NodeRules, Shape, intern, resources

_STAGES = {"Running": Stage.RUNNING, "Succeeded": Stage.SUCCEEDED, "Failed": Stage.FAILED}

# HAMi's ways to name a card. Binding such a pod as if it had not would break a hard constraint.
_UNSUPPORTED = frozenset({"nvidia.com/nouse-gpuuuid", "nvidia.com/use-gpuuuid"})

_REJECTIONS = (
    "OutOf",
    "UnexpectedAdmissionError",
    "TopologyAffinityError",
    "NodeAffinity",
    "NodePorts",
)
_SHARING_RESOURCES = frozenset(sharing.RESOURCES)
_ON_FAKE_NODES = (((Requirement(keys.FAKE, Operator.IN, ("true",)),),),)


def read_pod(pod: PodObject) -> Pod:
    """Never raises: what cannot be read becomes the pod's blocker."""
    meta, spec = pod.metadata, pod.spec
    shape, blocker, stage = Shape(), None, stage_of(pod)
    try:
        # Step by step, so that a bound pod with a bad annotation still takes its room.
        shape = Shape(pod_requests(pod), ports=host_ports(pod))
        shape = _with_share(shape, pod)
        shape = replace(
            shape,
            nodes=_node_rules(pod, shape),
            terms=constraints.pod_terms(pod),
            spreads=tuple(constraints.spreads(pod)),
        )
        blocker = _blocker(pod)
    except InputError as error:
        blocker = Invalid(f"pod {meta.name}", str(error), error.value)
    return Pod(
        meta.uid,
        sys.intern(meta.namespace),
        meta.name,
        intern(shape),
        meta.labels,
        priority=spec.priority or 0,
        created=meta.created,
        node=spec.node_name or None,
        devices=_devices(meta.annotations) if shape.share and spec.node_name else (),
        stage=stage,
        terminating=meta.deletion_timestamp is not None,
        blocker=None if spec.node_name else blocker,
        tenure=_tenure(pod),
        ending=ending_of(pod) if stage >= Stage.SUCCEEDED else None,
        has_failed_gpu=stage is not Stage.PENDING and _has_failed_gpu(pod),
    )


def stage_of(pod: PodObject) -> Stage:
    stage = _STAGES.get(pod.status.phase, Stage.PENDING)
    ready = find_condition(pod.status.conditions, "Ready") if stage is Stage.RUNNING else None
    return Stage.READY if ready and ready.status == "True" else stage


def ending_of(pod: PodObject) -> Ending:
    """Of a pod that has finished."""
    status = pod.status
    states = (each.state for each in (*status.init_container_statuses, *status.container_statuses))
    ends = [state.terminated for state in states if state and state.terminated]
    at = max(
        (e.finished_at.timestamp() for e in ends if e.finished_at), default=pod.metadata.created
    )
    failed = next((end for end in ends if end.exit_code), None)
    if not failed or status.phase == "Succeeded":
        return Ending(at, 0, status.reason, status.reason.startswith(_REJECTIONS))
    return Ending(at, failed.exit_code, status.reason or failed.reason * (failed.reason != "Error"))


def _has_failed_gpu(pod: PodObject) -> bool:
    """A kubelet says so only with the feature ResourceHealthStatus."""
    held = (r for each in pod.status.container_statuses for r in each.allocated_resources_status)
    return any(device.health == "Unhealthy" for each in held for device in each.resources)


def binding(placement: Placement, bind: Bind, cards: Sequence[str] = ()) -> Json:
    """The UID keeps it from binding another pod of the same name. Its annotations go to the pod."""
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
        "deleteOptions": {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] * dry_run},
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
        notes.get(keys.EVICTED_FOR, ""),
        deleted.timestamp() if deleted else None,
        notes.get(keys.FLAVORS, "") if spec.node_name else "",
        notes.get(keys.CHARGED_TO, "") if spec.node_name else "",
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
    # Its owner can edit the annotation, but not past the time of the bind.
    started = min((t for t in map(parse_timestamp, times) if t is not None), default=None)
    names = tuple(filter(None, flavors.split(",")))
    return Tenure(
        started, deadline or inf, max(0, grace), endless, guest, evicted_for, due_out, names, queue
    )


def _with_share(shape: Shape, pod: PodObject) -> Shape:
    requests, share = dict(shape.requests), sharing.share_in_annotations(pod.metadata.annotations)
    has_resources = not _SHARING_RESOURCES.isdisjoint(requests)
    if share and (has_resources or GPU in requests):
        raise InputError(f"ask for either {GPU} or a part of a GPU, not both", value=GPU)
    if has_resources:
        share, requests[GPU] = sharing.share_in_resources(pod.spec)
        requests = {name: n for name, n in requests.items() if name not in _SHARING_RESOURCES}
    return (
        replace(shape, requests=resources(requests), share=share)
        if share or has_resources
        else shape
    )


def _node_rules(pod: PodObject, shape: Shape) -> NodeRules:
    meta, rules = pod.metadata, constraints.node_rules(pod.spec)
    has_slices = any(name.startswith(SLICE_RESOURCES) for name, _ in shape.requests)
    if not (shape.uses_gpus or has_slices or pod.spec.resource_claims):
        return rules
    # A template's pods are yet to pass the webhook.
    is_unprepared = meta.uid and (
        keys.PREPARED not in meta.annotations if shape.share else sharing.has_resources(pod.spec)
    )
    choice = read_choice(meta.annotations, rules.selectors)
    choice = choice if shape.uses_gpus else replace(choice, slices=True)
    return replace(rules, gpus=choice, sharing=_ON_FAKE_NODES if is_unprepared else ())


def _devices(annotations: dict[str, str]) -> tuple[int, ...]:
    words = annotations.get(keys.SLOTS, annotations.get(keys.DEVICES, "")).split(",")
    return tuple({int(word): None for word in words if word.isdecimal() and len(word) < 5})


def _blocker(pod: PodObject) -> Blocker | None:
    meta, spec = pod.metadata, pod.spec
    if spec.scheduling_gates:
        return Gated(meta.name, tuple(gate.name for gate in spec.scheduling_gates))
    if foreign := _UNSUPPORTED.intersection(meta.annotations):
        return Unsupported(f"pod {meta.name}", f"the annotation {min(foreign)}")
    return None
