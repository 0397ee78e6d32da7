"""Who uses which claim, and which slices are whose, so that a change reaches just those."""

from collections import defaultdict
from collections.abc import Iterator

from gangline.dialects.dra.claims import claim_names, devices_of, with_claims
from gangline.dialects.dra.objects import RESOURCE_CLAIM, SLICE, ClaimObject, SliceObject
from gangline.dialects.dra.slices import devices_in
from gangline.dialects.objects import Object, PodObject
from gangline.dialects.store import Name, Store
from gangline.model.devices import Claims, Device
from gangline.model.facts import Pod, PodGone
from gangline.model.shape import Shape


class DeviceBook:
    def __init__(self, store: Store) -> None:
        self.pods: dict[str, PodObject] = {}
        """The pods that have claims and have not ended, by UID."""
        self.unread: set[str] = set()
        self._store = store
        self._users: defaultdict[Name, set[str]] = defaultdict(set)
        self._slices: defaultdict[str, dict[str, SliceObject]] = defaultdict(dict)
        self._devices: dict[str, tuple[Device, ...]] = {}
        self._homes: dict[tuple[str, str, str], tuple[str, int]] = {}
        self._stale: set[Name] = set()

    def devices(self, node: str) -> tuple[Device, ...]:
        return self._devices.get(node, ())

    def track(self, pod: PodObject) -> None:
        uid = pod.metadata.uid
        old, self.pods[uid] = self.pods.get(uid), pod
        for name in claim_names(pod).values():
            if uid not in self._users[name]:
                self.claim_changed(name)
                self._users[name].add(uid)
            elif old and old.spec.node_name != pod.spec.node_name:
                self._stale.add(name)

    def forget(self, uid: str) -> None:
        for name in claim_names(pod).values() if (pod := self.pods.pop(uid, None)) else ():
            self._users[name].discard(uid)
            self.claim_changed(name)
            if not self._users[name]:
                del self._users[name]

    def claim_changed(self, name: Name) -> None:
        self._stale.add(name)
        self.unread |= self._users.get(name, set())

    def slice_changed(self, item: Object) -> str:
        """Returns the node whose devices have changed."""
        if not isinstance(item, SliceObject) or not (node := item.spec.node_name):
            return ""
        name, slices = item.metadata.name, self._slices[node]
        slices.pop(name, None)
        if self._store.get(SLICE, ("", name), SliceObject):
            slices[name] = item
        old, self._devices[node] = self.devices(node), devices_in(slices.values())
        for device in old:
            self._homes.pop(device.id, None)
        self._homes |= {device.id: (node, device.milli) for device in self._devices[node]}
        return node if old != self._devices[node] else ""

    def read_all_again(self) -> None:
        self.unread |= self.pods.keys()
        self._stale |= {
            (c.metadata.namespace, c.metadata.name) for c in self._store.all(RESOURCE_CLAIM)
        }

    def constrain(self, pod: Pod, item: PodObject) -> Pod:
        def charge(name: Name, estimate: int) -> int:
            """One of its users pays for a claim."""
            is_payer = min(self._users.get(name, ()), default=pod.uid) == pod.uid
            return is_payer * (estimate or self._milli(name))

        return with_claims(pod, item, self._store, charge) if item.spec.resource_claims else pod

    def unattended(self) -> Iterator[Pod | PodGone]:
        """An allocated claim that no bound pod uses keeps its devices, as a pod of its own."""
        stale, self._stale = self._stale, set()
        for name in sorted(stale):
            uid, users = "/".join(("claim", *name)), self._users.get(name, ())
            claim = self._store.get(RESOURCE_CLAIM, name, ClaimObject)
            held = [each for each in devices_of(claim) if each in self._homes] if claim else []
            if not held or any(self.pods[each].spec.node_name for each in users):
                yield PodGone(uid)
                continue
            shape = Shape(
                (), claims=Claims(held=tuple(held), milli=0 if users else self._milli(name))
            )
            # With no user left, Kubernetes is about to take the allocation away.
            yield Pod(uid, *name, shape, node=self._homes[held[0]][0], terminating=not users)

    def _milli(self, name: Name) -> int:
        claim = self._store.get(RESOURCE_CLAIM, name, ClaimObject)
        held = devices_of(claim) if claim else []
        return sum(self._homes[each][1] for each in held if each in self._homes)
