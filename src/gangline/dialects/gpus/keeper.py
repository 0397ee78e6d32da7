"""Keeper pods. Each takes one card from the device plugin, so that its sharers can be given it."""

import re
from hashlib import sha256
from typing import NamedTuple

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json, PodObject
from gangline.model.quantity import GPU

# The kubelet gives a container the devices that an init container has finished with. So the init
# container can report the card in its termination message, and needs no rights on the API.
_REPORT = (
    "{ nvidia-smi --query-gpu=uuid --format=csv,noheader || echo $NVIDIA_VISIBLE_DEVICES; }"
    " > /dev/termination-log"
)
_STAY = "trap 'exit 0' TERM; while true; do sleep 3600 & wait; done"


class Slot(NamedTuple):
    """The engine's number for a card, whose UUID is known only once the kubelet has picked it."""

    node: str
    number: int

    @property
    def keeper(self) -> str:
        return f"gangline-card-{sha256(self.node.encode()).hexdigest()[:16]}-{self.number}"


def keeper_pod(slot: Slot, image: str) -> Json:
    def container(name: str, script: str) -> Json:
        return {
            "name": name,
            "image": image,
            "command": ["sh", "-c", script],
            "env": [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "utility"}],
            "resources": {"limits": {GPU: 1}},
        }

    spec = {
        "nodeName": slot.node,
        "initContainers": [container("report", _REPORT)],
        "containers": [container("keep", _STAY)],
        "tolerations": [{"operator": "Exists"}],
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
    }
    meta = {"name": slot.keeper, "labels": {keys.KEEPER: str(slot.number)}}
    return {"metadata": meta, "spec": spec}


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
