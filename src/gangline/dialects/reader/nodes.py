"""The nodes, with what other objects say of them: their devices, volume slots and place."""

from collections.abc import Iterator
from functools import cache

from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.store import Store
from gangline.dialects.dra.book import DeviceBook
from gangline.dialects.dra.plain import classes_by_resource, with_plain_resources
from gangline.dialects.framework.hypernodes import Network
from gangline.dialects.storage.volumes import AttachLimits
from gangline.model.facts import Node
from gangline.model.quantity import PODS
from gangline.model.selectors import NODE_NAME, Labels


class Nodes:
    """The nodes as they were last read, and which of them are to be sent as facts again."""

    def __init__(self, store: Store, devices: DeviceBook, limits: AttachLimits) -> None:
        self._limits = limits
        self._store, self._devices = store, devices
        self._nodes: dict[str, Node] = {}
        self._stale: dict[str, None] = {}
        self.device_classes: dict[str, dict[str, str]] = {}
        """For each node whose devices meet plain requests, the DeviceClass of each resource."""

    def put(self, node: Node) -> None:
        self._nodes[node.name] = node
        self.touch(node.name)

    def close(self, name: str) -> None:
        """Give no more pods to a node that cannot be read. Those that it has run on."""
        self.put(_closed(self._nodes.get(name, Node(name, {}))))

    def remove(self, name: str) -> None:
        self._nodes.pop(name, None)
        self.device_classes.pop(name, None)

    def touch(self, name: str) -> None:
        self._stale[name] = None

    def touch_all(self) -> None:
        self._stale = dict.fromkeys(self._nodes)

    def labels(self, name: str) -> Labels:
        return {**self._nodes[name].labels, NODE_NAME: name} if name in self._nodes else {}

    def is_fake(self, name: str) -> bool:
        return name in self._nodes and self._nodes[name].labels.get(keys.FAKE) == "true"

    def changes(self) -> Iterator[Node]:
        """Each node touched since the last call, with its devices, attach limits and tiers."""
        if not self._stale:
            return
        network = cache(lambda: Network(self._store))
        classes = cache(lambda: classes_by_resource(self._store))
        stale, self._stale = self._stale, {}
        for node in filter(None, map(self._nodes.get, stale)):
            try:
                node = self._limits.given_to(node)
                self.device_classes.pop(node.name, None)
                if devices := self._devices.devices(node.name):
                    node = with_plain_resources(replace(node, devices=devices), classes())
                if served := {resource for each in node.devices for resource in each.serves}:
                    self.device_classes[node.name] = {r: classes()[r].metadata.name for r in served}
                yield network().labelled(node)
            except Exception as error:
                self._store.contain(f"Node {node.name}", error)
                yield _closed(node)


def _closed(node: Node) -> Node:
    return replace(node, cordoned=True, allocatable=node.allocatable | {PODS: 0})
