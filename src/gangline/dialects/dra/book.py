"""Tracks ResourceClaims and ResourceSlices, so that a change reaches only what it affects."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from gangline.dialects.core.objects import Object
from gangline.dialects.core.pod_objects import PodObject, PodStatus
from gangline.dialects.core.store import Name, Store
from gangline.dialects.dra.claims import claim_names, devices_of, with_claims
from gangline.dialects.dra.objects import RESOURCE_CLAIM, SLICE, ClaimObject, SliceObject
from gangline.dialects.dra.slices import devices_in, part_of_gpu
from gangline.model.devices import PLAIN, Claims, Device
from gangline.model.facts import Pod, PodGone
from gangline.model.shape import Shape, intern


class DeviceBook:
    """The pods that use each ResourceClaim, and the devices that each node offers."""

    def __init__(self, store: Store) -> None:
        self.pods: dict[str, PodObject] = {}
        """The pods that have claims and have not ended, by UID."""
        self._unread: set[str] = set()
        self._store = store
        self._users: defaultdict[Name, set[str]] = defaultdict(set)
        self._slices: defaultdict[str, dict[str, SliceObject]] = defaultdict(dict)
        self._devices: dict[str, tuple[Device, ...]] = {}
        self._homes: dict[tuple[str, str, str], tuple[str, int]] = {}
        """The node of each device ever offered, and its thousandths of a GPU."""
        self._stale: set[Name] = set()
        self._has_new_devices = False

    def devices(self, node: str) -> tuple[Device, ...]:
        return self._devices.get(node, ())

    def track(self, pod: PodObject) -> None:
        uid = pod.metadata.uid
        old = self.pods.get(uid)
        if old and claim_names(old).get(PLAIN) != claim_names(pod).get(PLAIN):
            self.forget(uid)
        self.pods[uid] = pod
        for name in claim_names(pod).values():
            if uid not in self._users[name]:
                self.claim_changed(name)
                self._users[name].add(uid)
            elif old and old.spec.node_name != pod.spec.node_name:
                self.claim_changed(name)

    def forget(self, uid: str) -> None:
        if not (pod := self.pods.pop(uid, None)):
            return
        for name in claim_names(pod).values():
            self._users[name].discard(uid)
            self.claim_changed(name)
            if not self._users[name]:
                del self._users[name]

    def claim_changed(self, name: Name) -> None:
        self._stale.add(name)
        self._unread |= self._users.get(name, set())

    def slice_changed(self, item: Object) -> str:
        """Note a ResourceSlice's change. Returns its node if that node's devices changed."""
        if not isinstance(item, SliceObject) or not (node := item.spec.node_name):
            return ""
        name, slices = item.metadata.name, self._slices[node]
        slices.pop(name, None)
        if self._store.get(SLICE, ("", name), SliceObject):
            slices[name] = item
        old = self.devices(node)
        self._devices[node] = devices_in(slices.values())
        # No device is ever forgotten, since one that is no longer offered may still be in use.
        known = len(self._homes)
        self._homes |= {device.id: (node, device.milli) for device in self._devices[node]}
        self._has_new_devices |= len(self._homes) > known
        return node if old != self._devices[node] else ""

    def rules_changed(self, namespace: str = "") -> None:
        """Mark unbound pods for reading again: a changed template's neighbours, or else all."""
        unbound = (pod.metadata for pod in self.pods.values() if not pod.spec.node_name)
        self._unread |= {meta.uid for meta in unbound if namespace in ("", meta.namespace)}

    def unread(self) -> Iterator[PodObject]:
        """The pods to read again. Reading one may add more, which are yielded too."""
        if self._has_new_devices:
            for claim in self._store.all(RESOURCE_CLAIM):
                self.claim_changed((claim.metadata.namespace, claim.metadata.name))
        self._has_new_devices = False
        while self._unread:
            if pod := self.pods.get(self._unread.pop()):
                yield pod

    def constrain(self, pod: Pod, item: PodObject) -> Pod:
        """The pod with its claims in its shape, and the shape that its replacement would have."""

        def charge(name: Name, estimate: int) -> int:
            """This pod's charge for a claim. Once any user is bound, one bound user pays for it."""
            bound = (uid for uid in self._users.get(name, ()) if self.pods[uid].spec.node_name)
            if min(bound, default=pod.uid) != pod.uid:
                return 0
            return estimate or self._milli(name)

        if item.spec.resource_claims:
            anew = with_claims(pod, replace(item, status=PodStatus()), self._store, charge)
            pod = replace(with_claims(pod, item, self._store, charge), heir=anew.shape)
        if pod.node and item.status.extended_resource_claim_status:
            return self._with_plain_devices(pod, claim_names(item).get(PLAIN, ("", "")))
        return pod

    def _with_plain_devices(self, pod: Pod, name: Name) -> Pod:
        """The bound pod with the devices of its plain requests, which it pays for as requests."""
        claim = self._store.get(RESOURCE_CLAIM, name, ClaimObject)
        if not (held := devices_of(claim) if claim else []):
            return pod
        claims = pod.shape.claims or Claims()
        claims = replace(claims, held=(*claims.held, *held), meets_plain=True)
        shape = intern(replace(pod.shape, claims=claims))
        return replace(pod, shape=shape, heir=pod.heir or pod.shape)

    def unattended(self) -> Iterator[Pod | PodGone]:
        """Stand-in pods, which book the devices of allocated claims that no bound pod uses."""
        stale, self._stale = self._stale, set()
        for name in sorted(stale):
            uid = "/".join(("claim", *name))
            users = self._users.get(name, ())
            claim = self._store.get(RESOURCE_CLAIM, name, ClaimObject)
            held = [each for each in devices_of(claim) if each in self._homes] if claim else []
            if not held or any(self.pods[each].spec.node_name for each in users):
                yield PodGone(uid)
                continue
            shape = Shape(
                (), claims=Claims(held=tuple(held), own=0 if users else self._milli(name))
            )
            # With no user left, Kubernetes is about to take the allocation away.
            yield Pod(uid, *name, shape, node=self._homes[held[0]][0], terminating=not users)

    def _milli(self, name: Name) -> int:
        claim = self._store.get(RESOURCE_CLAIM, name, ClaimObject)
        held = devices_of(claim) if claim else []
        return sum(self._homes[e][1] if e in self._homes else part_of_gpu(e[0]) for e in held)
