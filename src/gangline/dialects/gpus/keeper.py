"""Keeper pods. Each takes one card from the device plugin, so that its sharers can be given it."""

import re
from hashlib import sha256
from typing import NamedTuple

from gangline.dialects.core import keys
from gangline.dialects.core.objects import PRIORITY_CLASS, Json, PriorityClassObject
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.core.store import Store
from gangline.dialects.gpus.runtime import sharing_runtime
from gangline.model.quantity import GPU

# The kubelet gives a container the devices that an init container has finished with. So the init
# container can report the card in its termination message, and needs no rights on the API.
_REPORT = (
    "{ nvidia-smi --query-gpu=uuid --format=csv,noheader || echo $NVIDIA_VISIBLE_DEVICES; }"
    " > /dev/termination-log"
)
_STAY = "trap 'exit 0' TERM; while true; do sleep 3600 & wait; done"
# A kubelet that is short of memory evicts last the pods that use less than they request.
# A keeper comes after its sharer has been placed, so it must not take any of that pod's CPU.
_RESOURCES = {
    "requests": {"cpu": "0", "memory": "16Mi"},
    "limits": {"cpu": "1", "memory": "256Mi", GPU: 1},
}
_HIGHEST_USER_PRIORITY = 10**9


class Slot(NamedTuple):
    """The engine's number for a card, whose UUID is known only once the kubelet has picked it."""

    node: str
    number: int

    @property
    def keeper(self) -> str:
        return f"gangline-card-{sha256(self.node.encode()).hexdigest()[:16]}-{self.number}"


def keeper_pod(slot: Slot, image: str, user: int, store: Store) -> Json:
    """A keeper's manifest, which passes Pod Security's `restricted`. `user` must not be root."""

    def container(name: str, script: str) -> Json:
        return {
            "name": name,
            "image": image,
            "command": ["sh", "-c", script],
            "env": [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "utility"}],
            "resources": _RESOURCES,
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
        }

    spec = {
        "nodeName": slot.node,
        "initContainers": [container("report", _REPORT)],
        "containers": [container("keep", _STAY)],
        "tolerations": [{"operator": "Exists"}],
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
        "priorityClassName": _highest_class(store),
        "runtimeClassName": sharing_runtime(store).class_name or None,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": user,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    meta = {"name": slot.keeper, "labels": {keys.KEEPER: str(slot.number)}}
    return {"metadata": meta, "spec": spec}


def _highest_class(store: Store) -> str:
    """The PriorityClass that no sharer outranks.

    It is none of the system's, for which a kubelet would evict running pods to admit the keeper.
    """
    ranked = (
        (each.value, each.metadata.name)
        for each in store.all(PRIORITY_CLASS)
        if isinstance(each, PriorityClassObject) and 0 < each.value <= _HIGHEST_USER_PRIORITY
    )
    return max(ranked, default=(0, ""))[1]


def slot_of(pod: PodObject, namespace: str) -> Slot | None:
    """The card that the pod keeps, if it is a keeper.

    Only pods in our own `namespace` count, since a keeper's card is charged to nobody.
    """
    number = pod.metadata.labels.get(keys.KEEPER, "") if pod.metadata.namespace == namespace else ""
    is_keeper = number.isdecimal() and len(number) < 5 and pod.spec.node_name
    return Slot(pod.spec.node_name, int(number)) if is_keeper else None


def lacks_image(keeper: PodObject) -> bool:
    states = (status.state for status in keeper.status.init_container_statuses)
    return any(state and state.waiting and "Image" in state.waiting.reason for state in states)


def reported_card(keeper: PodObject) -> str | None:
    """The card that a keeper reported: None until it has, and empty if that names no one card."""
    for status in keeper.status.init_container_statuses:
        if status.state and status.state.terminated:
            words = status.state.terminated.message.strip()
            return words if re.fullmatch(r"GPU-[-0-9A-Za-z]+|[0-9]{1,3}", words) else ""
    return None
