"""What a pod asks of a node."""

from typing import NamedTuple

from msgspec.structs import replace

from gangline.dialects.core import constraints, keys
from gangline.dialects.core.nodes import SLICE_RESOURCES
from gangline.dialects.core.objects import Metadata
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.core.requests import host_ports, pod_requests, resizing, rough_requests
from gangline.dialects.gpus import asks, fractions, models
from gangline.dialects.pods import bounds
from gangline.errors import InputError
from gangline.model.quantity import GPU, is_accelerator
from gangline.model.selectors import Operator, Requirement
from gangline.model.shape import NodeRules, Shape, intern, resources

_ANNOTATIONS = frozenset(
    (
        keys.PREPARED,
        keys.GPU_REQUESTS,
        *fractions.ANNOTATIONS,
        *fractions.COUNTS,
        *models.ANNOTATIONS,
    )
)
_SHARING_RESOURCES = frozenset(fractions.RESOURCES)
_ON_FAKE_NODES = (((Requirement(keys.FAKE, Operator.IN, ("true",)),),),)


class Reading(NamedTuple):
    """A pod's shape, and the error, if any, that cut its reading short."""

    shape: Shape
    """The shape as far as it was read, so that a bound pod with a bad annotation takes its room."""
    error: InputError | None = None


class Shapes:
    """Reads shapes, and remembers the last one: a job's pods come in a row and are alike."""

    def __init__(self) -> None:
        self._last: PodObject | None = None
        self._reading = Reading(Shape())

    def read(self, pod: PodObject) -> Reading:
        if (bare := _stripped(pod)) != self._last:
            self._reading = _read(bare)
            self._last = bare
        return self._reading


def _stripped(pod: PodObject) -> PodObject:
    """The pod without the fields that tell it from its siblings but do not change its shape."""
    meta, spec, notes = pod.metadata, pod.spec, pod.metadata.annotations
    return PodObject(
        metadata=Metadata(
            namespace=meta.namespace,
            uid=meta.uid and "any",
            labels=meta.labels if spec.affinity or spec.topology_spread_constraints else {},
            annotations={key: notes[key] for key in _ANNOTATIONS.intersection(notes)},
        ),
        spec=replace(spec, node_name="", volumes=()),
        status=resizing(pod.status),
    )


def _read(pod: PodObject) -> Reading:
    shape = None
    try:
        shape = Shape(pod_requests(pod), ports=host_ports(pod))
        shape = _with_share(shape, pod)
        bounds.check_terms(pod.spec)
        whole = replace(
            shape,
            nodes=_node_rules(pod, shape),
            terms=constraints.pod_terms(pod),
            spreads=tuple(constraints.spreads(pod)),
        )
        bounds.check_shape(whole)
    except InputError as error:
        return Reading(intern(shape or Shape(rough_requests(pod))), error)
    return Reading(intern(whole))


def _with_share(shape: Shape, pod: PodObject) -> Shape:
    requests = dict(shape.requests)
    share = fractions.share_in_annotations(pod.metadata.annotations)
    has_resources = not _SHARING_RESOURCES.isdisjoint(requests)
    if share and (has_resources or GPU in requests):
        raise InputError(f"ask for either {GPU} or a part of a GPU, not both", value=GPU)
    if has_resources:
        shape = replace(shape, asks=asks.asks_of(asks.in_containers(pod.spec)))
        share, requests[GPU] = fractions.share_in_resources(pod.spec)
        requests = {name: n for name, n in requests.items() if name not in _SHARING_RESOURCES}
    elif keys.GPU_REQUESTS in pod.metadata.annotations and (share or GPU in requests):
        written = asks.in_annotation(pod.metadata.annotations)
        if fractions.comes_to(written, fractions.Asked(share, requests.get(GPU, 0))):
            shape = replace(shape, asks=asks.asks_of(written))
    return (
        replace(shape, requests=resources(requests), share=share)
        if share or has_resources
        else shape
    )


def _node_rules(pod: PodObject, shape: Shape) -> NodeRules:
    meta, spec = pod.metadata, pod.spec
    if shape.share and fractions.TOLERATION not in spec.tolerations:  # The webhook is to add it.
        spec = replace(spec, tolerations=(*spec.tolerations, fractions.TOLERATION))
    rules = constraints.node_rules(spec)
    has_slices = any(name.startswith(SLICE_RESOURCES) for name, _ in shape.requests)
    is_choosy = not meta.annotations.keys().isdisjoint(models.ANNOTATIONS)
    chooses_other = is_choosy and any(is_accelerator(name) for name, _ in shape.requests)
    if not (shape.uses_gpus or has_slices or chooses_other or spec.resource_claims):
        return rules
    # A pod with no UID is a template, whose pods are yet to pass the webhook.
    is_unprepared = meta.uid and (
        keys.PREPARED not in meta.annotations if shape.share else fractions.has_resources(pod.spec)
    )
    choice = models.read_choice(meta.annotations, rules.selectors)
    if not shape.uses_gpus:
        choice = replace(choice, slices=True)
    return replace(rules, gpus=choice, sharing=_ON_FAKE_NODES if is_unprepared else ())
