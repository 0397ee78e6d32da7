"""A gang's request for nodes, as a ProvisioningRequest or as pods that wait for ever."""

from collections.abc import Iterator, Sequence
from enum import Enum
from hashlib import sha256
from typing import NamedTuple

import msgspec

from gangline.dialects.autoscaling.templates import PodSet
from gangline.dialects.core.objects import Conditions, Json, Kind, Object, timestamp
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.status.conditions import UNSCHEDULABLE
from gangline.model.facts import GangKey

OWNER = "gangline.dev/asks-nodes-for"
"""On each object, a label with the name of the lease that its maker holds, and an annotation with
its job's name."""
MOST_POD_SETS = 32
"""What one ProvisioningRequest may have."""


class RequestObject(Object):
    """A placeholder pod, a PodTemplate or a ProvisioningRequest."""

    status: Conditions = msgspec.field(default_factory=Conditions)


POD_TEMPLATE = Kind("v1", "PodTemplate", "podtemplates", RequestObject)
PROVISIONING_REQUEST = Kind(
    "autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests", RequestObject
)
_ALL_OR_NOTHING = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"


class Manifest(NamedTuple):
    """An object that should exist. Its name follows from its content, which never changes."""

    kind: Kind
    name: str
    body: Json


class Answer(Enum):
    """What an autoscaler has made of a ProvisioningRequest."""

    NONE = "no autoscaler has read it"
    WORKING = "nodes are being sought"
    PROVISIONED = "the autoscaler has added all that it thinks is needed"
    FAILED = "the autoscaler has given up"


def label_for(gang: GangKey) -> str:
    return _digest(gang)


def placeholders(gang: GangKey, sets: Sequence[PodSet], lease: str) -> Iterator[Manifest]:
    for template, pods in sets:
        prefix = _name(gang, template)
        for number in range(pods):
            meta = _metadata(f"{prefix}-{number}", gang, lease, template["metadata"]["labels"])
            yield Manifest(POD, meta["name"], {"metadata": meta, "spec": template["spec"]})


def provisioning_request(gang: GangKey, sets: Sequence[PodSet], lease: str) -> list[Manifest]:
    """The request's templates, and last the request itself."""
    names = [_name(gang, each.template) for each in sets]
    manifests = [
        Manifest(
            POD_TEMPLATE, name, {"metadata": _metadata(name, gang, lease), "template": template}
        )
        for name, (template, _) in zip(names, sets, strict=True)
    ]
    pod_sets = [
        {"podTemplateRef": {"name": name}, "count": pods}
        for name, (_, pods) in zip(names, sets, strict=True)
    ]
    name, kind = _name(gang, pod_sets), PROVISIONING_REQUEST
    request = {
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "metadata": _metadata(name, gang, lease),
        "spec": {"provisioningClassName": _ALL_OR_NOTHING, "podSets": pod_sets},
    }
    return [*manifests, Manifest(kind, name, request)]


def answer_to(request: RequestObject) -> Answer:
    if request.status.is_("Failed", "CapacityRevoked"):
        return Answer.FAILED
    if request.status.is_("Provisioned"):
        return Answer.PROVISIONED
    return Answer.WORKING if request.status.conditions else Answer.NONE


def unschedulable_patch(now: float) -> Json:
    """The status by which a placeholder asks for a node."""
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": UNSCHEDULABLE,
        "message": f"This pod never runs. It asks for a node for the job that {OWNER} names.",
        "lastTransitionTime": timestamp(now),
    }
    return {"status": {"conditions": [condition]}}


def _metadata(name: str, gang: GangKey, lease: str, labels: Json | None = None) -> Json:
    return {
        "name": name,
        "labels": {OWNER: lease, **(labels or {})},
        "annotations": {OWNER: str(gang)},
    }


def _name(gang: GangKey, content: object) -> str:
    return f"gangline-nodes-{_digest((gang, content))}"


def _digest(content: object) -> str:
    return sha256(msgspec.json.encode(content)).hexdigest()[:16]
