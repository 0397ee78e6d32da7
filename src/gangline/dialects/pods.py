"""Pods, as facts."""

import re
import sys
from fractions import Fraction
from functools import lru_cache
from math import ceil, inf

from msgspec.structs import replace

from gangline.dialects import constraints, keys
from gangline.dialects.objects import Json, PodObject, find_condition, parse_timestamp, timestamp
from gangline.dialects.size import host_ports, pod_requests
from gangline.errors import InputError
from gangline.model.decisions import Bind, Placement
from gangline.model.facts import Pod, Stage, Tenure
from gangline.model.quantity import GPU, MEMORY, MIB, parse_amount
from gangline.model.reasons import Gated, Invalid, Reason, Unsupported
from gangline.model.shape import Shape, Share, intern

_STAGES = {"Running": Stage.RUNNING, "Succeeded": Stage.SUCCEEDED, "Failed": Stage.FAILED}

# Other schedulers' ways to say "close by", "this card" or "part of a GPU". Binding such a pod as if
# it had said nothing would break a hard constraint.
_UNSUPPORTED = frozenset(
    {
        "gpu-fraction",
        "gpu-memory",
        "kai.scheduler/segment-topology-required-placement",
        "kai.scheduler/topology-required-placement",
        "kueue.x-k8s.io/podset-required-topology",
        "kueue.x-k8s.io/podset-slice-required-topology",
        "kueue.x-k8s.io/podset-slice-required-topology-constraints",
        "nvidia.com/nouse-gputype",
        "nvidia.com/nouse-gpuuuid",
        "nvidia.com/use-gputype",
        "nvidia.com/use-gpuuuid",
    }
)
_SHARING_RESOURCES = ("nvidia.com/gpumem", "nvidia.com/gpucores", "volcano.sh/vgpu-")


def read_pod(pod: PodObject) -> Pod:
    """Never raises: what cannot be read becomes the pod's blocker."""
    meta, spec = pod.metadata, pod.spec
    shape, blocker = Shape(), None
    try:
        # Step by step, so that a bound pod with a bad annotation still takes its room.
        shape = Shape(pod_requests(pod), ports=host_ports(pod))
        shape = replace(
            shape,
            nodes=constraints.node_rules(spec),
            terms=constraints.pod_terms(pod),
            spreads=tuple(constraints.spreads(pod)),
        )
        if share := _share(meta.annotations, shape):
            shape = replace(shape, share=share)
        blocker = _blocker(pod, shape)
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
        stage=stage_of(pod),
        terminating=meta.deletion_timestamp is not None,
        blocker=None if spec.node_name else blocker,
        tenure=_tenure(pod),
    )


def stage_of(pod: PodObject) -> Stage:
    stage = _STAGES.get(pod.status.phase, Stage.PENDING)
    ready = find_condition(pod.status.conditions, "Ready") if stage is Stage.RUNNING else None
    return Stage.READY if ready and ready.status == "True" else stage


def ended_at(pod: PodObject) -> float:
    states = (status.state for status in pod.status.container_statuses)
    ends = (state.terminated.finished_at for state in states if state and state.terminated)
    return max((end.timestamp() for end in ends if end), default=pod.metadata.created)


def binding(placement: Placement, bind: Bind) -> Json:
    """The UID keeps it from binding another pod of the same name. Its annotations go to the pod."""
    pod = placement.pod
    notes = {keys.STARTED: timestamp(bind.started)}
    if bind.guest:
        notes[keys.GUEST] = "true"
    if pod.shape.flavors:
        notes[keys.FLAVORS] = ",".join(pod.shape.flavor_names)
    if pod.shape.share:
        notes[keys.DEVICES] = ",".join(map(str, placement.devices))
    metadata = {"name": pod.name, "uid": pod.uid, "annotations": notes}
    return {"metadata": metadata, "target": {"kind": "Node", "name": placement.node}}


def eviction(pod: Pod, *, dry_run: bool = False) -> Json:
    return {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name},
        "deleteOptions": {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] * dry_run},
    }


def parse_fraction(text: str) -> Share:
    if not re.fullmatch(r"[01]?\.?[0-9]{1,20}", text.strip()) or not 0 < Fraction(text) <= 1:
        raise InputError(f"{text!r} is not a part of a GPU; write it like 0.25", value=text)
    # Down, so that three of 0.3333 fill a card.
    return Share(milli=max(1, int(1000 * Fraction(text))))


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
) -> Tenure:
    # Its owner can edit the annotation, but not past the time of the bind.
    started = min((t for t in map(parse_timestamp, times) if t is not None), default=None)
    names = tuple(filter(None, flavors.split(",")))
    return Tenure(
        started, deadline or inf, max(0, grace), endless, guest, evicted_for, due_out, names
    )


def _share(annotations: dict[str, str], shape: Shape) -> Share | None:
    fraction, memory = annotations.get(keys.GPU_FRACTION), annotations.get(keys.GPU_MEMORY)
    if fraction is None and memory is None:
        return None
    if shape.request(GPU) or (fraction is not None and memory is not None):
        raise InputError(
            f"ask for only one of {GPU}, {keys.GPU_FRACTION} and {keys.GPU_MEMORY}",
            value=fraction or memory,
        )
    if memory is None:
        return parse_fraction(fraction or "")
    size = parse_amount(MEMORY, memory)
    if size < MIB:
        raise InputError(f"{keys.GPU_MEMORY} is {size} bytes; write it like 20Gi", value=memory)
    return Share(mib=ceil(size / MIB))


def _devices(annotations: dict[str, str]) -> tuple[int, ...]:
    text = annotations.get(keys.DEVICES, "")
    return (int(text),) if text.isdecimal() and len(text) < 5 else ()


def _blocker(pod: PodObject, shape: Shape) -> Reason | None:
    meta, spec = pod.metadata, pod.spec
    if spec.scheduling_gates:
        return Gated(meta.name, tuple(gate.name for gate in spec.scheduling_gates))
    if spec.resource_claims:
        return Unsupported(f"pod {meta.name}", "resourceClaims")
    if meta.annotations.get("volcano.sh/network-topology-mode") == "hard":
        return Unsupported(f"pod {meta.name}", "the annotation volcano.sh/network-topology-mode")
    for resource, _ in shape.requests:
        if resource.startswith(_SHARING_RESOURCES):
            return Unsupported(f"pod {meta.name}", f"the resource {resource}")
    if foreign := _UNSUPPORTED.intersection(meta.annotations):
        return Unsupported(f"pod {meta.name}", f"the annotation {min(foreign)}")
    return None
