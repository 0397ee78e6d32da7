"""What a pod's resource claims ask of its node, and the writes that allocate them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec.structs import replace

from gangline.dialects.core.constraints import node_selector
from gangline.dialects.core.limits import MOST_DEVICE_CLAIMS, check_depth
from gangline.dialects.core.objects import Json
from gangline.dialects.core.parsing import one_of
from gangline.dialects.core.pod_objects import ClaimReference, PodObject
from gangline.dialects.core.store import Name, Store
from gangline.dialects.dra.objects import (
    DEVICE_CLASS,
    RESOURCE_CLAIM,
    SLICE,
    TEMPLATE,
    ClaimObject,
    ClaimSpec,
    ClassObject,
    Exactly,
    TemplateObject,
)
from gangline.dialects.dra.selectors import Selectors, check_cost, compiled, quantity
from gangline.dialects.dra.slices import part_of_gpu
from gangline.errors import InputError
from gangline.model.blockers import Blocker, Invalid, OwnerMissing, Unsupported
from gangline.model.devices import PLAIN, Claim, Claims, Grant, Want
from gangline.model.facts import HOSTNAME, Pod
from gangline.model.selectors import NodeSelector, Operator, PodSelector, Requirement, Scope
from gangline.model.shape import PodTerm, intern

FINALIZER = "resource.kubernetes.io/delete-protection"

_MOST_DEVICES = 32
_ALL_ON_A_NODE = 8


class _Blocked(Exception):
    """Raised when a claim cannot be met as it stands, with the reason that its pod waits."""

    def __init__(self, reason: Blocker) -> None:
        self.reason = reason


def claim_names(pod: PodObject) -> dict[str, Name]:
    """The pod's ResourceClaims, by its own name for each. One not yet made is left out."""
    made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    names = {e.name: e.resource_claim_name or made.get(e.name) for e in pod.spec.resource_claims}
    if plain := pod.status.extended_resource_claim_status:
        names[PLAIN] = plain.resource_claim_name
    return {own: (pod.metadata.namespace, name) for own, name in names.items() if name}


def uses_claims(pod: PodObject) -> bool:
    return bool(pod.spec.resource_claims or pod.status.extended_resource_claim_status)


def devices_of(claim: ClaimObject) -> list[tuple[str, str, str]]:
    results = claim.status.allocation.devices.results if claim.status.allocation else ()
    return [(each.driver, each.pool, each.device) for each in results if not each.admin_access]


def with_claims(
    pod: Pod,
    item: PodObject,
    store: Store,
    charge: Callable[[Name, int], int] = lambda name, estimate: estimate,
) -> Pod:
    """The pod with its ResourceClaims in its shape, or with a blocker. Never raises.

    `charge` gives this pod's part of a claim that exists, in thousandths of a GPU.
    """
    store.need(SLICE, RESOURCE_CLAIM)  # Together, they tell which devices are free.
    names = claim_names(item)
    terms, labels, blocker = list(pod.shape.terms), dict(pod.labels), pod.blocker
    wanted: list[Claim] = []
    held: list[tuple[str, str, str]] = []
    milli: Counter[str] = Counter()
    reach: list[NodeSelector] = []
    expressions: set[str] = set()
    for each in item.spec.resource_claims[:MOST_DEVICE_CLAIMS]:  # A pod with more waits.
        name = names.get(each.name)
        estimate = 0
        found = store.get(RESOURCE_CLAIM, name, ClaimObject) if name else None
        if found and found.metadata.deletion_timestamp:
            blocker = blocker or OwnerMissing(RESOURCE_CLAIM.name, found.metadata.name)
        if found and (given := found.status.allocation):
            held += devices_of(found)
            if given.node_selector:
                reach.append(node_selector(given.node_selector))
        else:
            try:
                spec = found.spec if found else _planned(pod.namespace, each, store)
                expressions.update(_expressions(spec))
                check_cost(expressions)
                claim, estimate = _claim(each.name, spec, store)
            except _Blocked as blocked:
                blocker = blocker or blocked.reason
                continue
            except InputError as error:
                blocker = blocker or Invalid(f"the claim {each.name}", str(error), error.value)
                continue
            if shared := each.resource_claim_name:
                label = f"@devices/{shared}"
                labels[label] = ""
                terms.append(_beside(label, pod.namespace))
            wanted.append(claim._replace(shared=shared and f"{pod.namespace}/{shared}"))
        milli[each.resource_claim_name] += charge(name, estimate) if name else estimate
    own = milli.pop("", 0)
    shape = replace(
        pod.shape,
        claims=Claims(tuple(wanted), tuple(held), own, tuple((+milli).items())),
        nodes=replace(pod.shape.nodes, devices=tuple(reach)),
        terms=tuple(terms),
    )
    return replace(pod, shape=intern(shape), labels=labels, blocker=None if pod.node else blocker)


def allocation(claim: ClaimObject, grants: Iterable[Grant], node: str, store: Store) -> Json:
    """A ResourceClaim's `status.allocation`, for the devices that the engine granted."""
    results = [
        {
            "request": each.request,
            **dict(zip(("driver", "pool", "device"), each.device, strict=True)),
        }
        for each in grants
    ]
    chosen = {result["request"] for result in results}
    config = []
    for name, asked in (each for options in _requests(claim.spec) for each in options):
        found = store.get(DEVICE_CLASS, ("", asked.device_class_name), ClassObject)
        if found and name in chosen:
            for each in found.spec.config:
                config.append({"source": "FromClass", "requests": [name], **each})
    chosen |= {name.partition("/")[0] for name in chosen}
    for each in claim.spec.devices.config:
        if not each.get("requests") or not chosen.isdisjoint(each["requests"]):
            config.append({"source": "FromClaim", **each})
    here = {"key": "metadata.name", "operator": "In", "values": [node]}
    return {
        "devices": {"results": results, "config": config},
        "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [here]}]},
    }


def _planned(namespace: str, reference: ClaimReference, store: Store) -> ClaimSpec:
    """The spec of a claim that does not exist yet, from its template."""
    claim, template = reference.resource_claim_name, reference.resource_claim_template_name
    if found := store.get(TEMPLATE, (namespace, template), TemplateObject):
        return found.spec.spec
    raise _Blocked(OwnerMissing((RESOURCE_CLAIM if claim else TEMPLATE).name, claim or template))


def _requests(spec: ClaimSpec) -> Iterator[list[tuple[str, Exactly]]]:
    """For each of the claim's requests, its alternatives with their full names."""
    for request in spec.devices.requests:
        options = [(f"{request.name}/{each.name}", each) for each in request.first_available]
        yield options or [(request.name, request.exactly or request)]


def _expressions(spec: ClaimSpec) -> Iterator[str]:
    asked = (each for options in _requests(spec) for _, each in options)
    return (s.cel.expression for each in asked for s in each.selectors if s.cel)


def _claim(name: str, spec: ClaimSpec, store: Store) -> tuple[Claim, int]:
    """The claim for the engine, and the most thousandths of a GPU that it is likely to cost."""
    if not all(each.match_attribute for each in spec.devices.constraints):
        raise _Blocked(Unsupported(f"the claim {name}", "distinctAttribute"))
    check_depth(spec.devices.config)
    requests: list[Mapping[Want, int]] = [
        dict(_want(own, asked, store) for own, asked in options) for options in _requests(spec)
    ]
    alike = tuple((each.match_attribute, each.requests) for each in spec.devices.constraints)
    claim = Claim(name, tuple(map(tuple, requests)), alike)
    return claim, sum(max(options.values()) for options in requests)


def _want(name: str, asked: Exactly, store: Store) -> tuple[Want, int]:
    if asked.admin_access:
        raise _Blocked(Unsupported(f"the request {name}", "adminAccess"))
    if not 1 <= asked.count <= _MOST_DEVICES:
        raise InputError(f"count is {asked.count}; give 1 to {_MOST_DEVICES}", value=asked.count)
    found = store.get(DEVICE_CLASS, ("", asked.device_class_name), ClassObject)
    selectors = (*(found.spec.selectors if found else ()), *asked.selectors)
    expressions = tuple(each.cel.expression for each in selectors if each.cel)
    check_cost(expressions)
    check_depth(found and found.spec.config)
    for expression in expressions:
        compiled(expression)
    if not found:
        raise _Blocked(OwnerMissing(DEVICE_CLASS.name, asked.device_class_name))
    least = tuple(sorted((key, quantity(n)) for key, n in asked.capacity.requests.items()))
    number = one_of({"ExactCount": asked.count, "All": None}, asked.allocation_mode)
    milli = _estimate(" ".join((asked.device_class_name, *expressions)))
    devices = number or _ALL_ON_A_NODE
    return Want(name, Selectors(expressions, least), number), milli * devices


def _estimate(words: str) -> int:
    """A device's likely charge: a whole GPU, unless the request plainly keeps to MIG profiles."""
    profiles = re.findall(r"""profile\s*==\s*['"]([1-7]g\.[0-9]+gb)""", words)
    is_plain = profiles and "||" not in words and "!" not in words
    return part_of_gpu(words, max(profiles) if is_plain else "")


def _beside(label: str, namespace: str) -> PodTerm:
    """The affinity that sends all users of a claim to the node of the first."""
    users = Requirement(label, Operator.IN, ("",))
    return PodTerm(PodSelector((users,), (Scope((namespace,)),)), HOSTNAME)
