"""What a pod's volume claims mean for where, and whether, it can run."""

from collections import Counter

from msgspec.structs import replace

from gangline.dialects.core.limits import MOST_VOLUME_CLAIMS
from gangline.dialects.core.objects import CLAIM, VOLUME, ClaimObject, Object, VolumeObject
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.core.store import Name, Store
from gangline.dialects.storage.volumes import AttachLimits, awaits_consumer, places_for, reach_of
from gangline.model.blockers import ClaimMissing, ClaimUnusable
from gangline.model.facts import Pod
from gangline.model.selectors import (
    CLUSTER_WIDE,
    NodeSelector,
    Operator,
    PodSelector,
    Requirement,
    Scope,
)
from gangline.model.shape import PodTerm, intern, resources


class Volumes:
    """Knows which pods use which claims, so that a change to a claim reaches just those."""

    def __init__(self, store: Store) -> None:
        self.pods: dict[str, PodObject] = {}
        """The tracked pods that have claims, by UID."""
        self.unbound: set[str] = set()
        """The UIDs of the tracked pods with a claim that has no volume yet."""
        self.limits = AttachLimits(store)
        self._store = store
        self._users: dict[Name, set[str]] = {}
        self._claim_of_volume: dict[str, Name] = {}

    def track(self, pod: PodObject) -> None:
        for claim in claims_of(pod):
            self.pods[pod.metadata.uid] = pod
            self._users.setdefault(claim, set()).add(pod.metadata.uid)

    def forget(self, uid: str) -> None:
        self.unbound.discard(uid)
        if not (pod := self.pods.pop(uid, None)):
            return
        for claim in claims_of(pod):
            self._users[claim].remove(uid)
            if not self._users[claim]:
                del self._users[claim]

    def claim_changed(self, claim: Object) -> set[str]:
        """Note a claim's change, and return the UIDs of the pods to read again."""
        name = claim.metadata.namespace, claim.metadata.name
        if isinstance(claim, ClaimObject) and (volume := claim.spec.volume_name):
            if self._store.get(CLAIM, name, ClaimObject):
                self._claim_of_volume[volume] = name
            elif self._claim_of_volume.get(volume) == name:
                del self._claim_of_volume[volume]
        return self._users.get(name, set())

    def volume_changed(self, volume: Object) -> set[str]:
        """The UIDs of the pods to read again after a change to this volume."""
        claim = self._claim_of_volume.get(volume.metadata.name, ("", ""))
        return self._users.get(claim, set()) | self.unbound

    def constrain(self, pod: Pod, item: PodObject) -> Pod:
        """Add what the claims ask of the pod's place, or else why it cannot have one yet."""
        if not (names := claims_of(item)):
            return pod
        reach: list[NodeSelector] = []
        terms, blocker = list(pod.shape.terms), pod.blocker
        awaiting = []
        requests = Counter(dict(pod.shape.requests))
        self.unbound.discard(pod.uid)
        for name in names:
            if not (claim := self._store.get(CLAIM, name, ClaimObject)):
                blocker = blocker or ClaimMissing(name[1])
                continue
            volume = self._store.get(VOLUME, ("", claim.spec.volume_name), VolumeObject)
            if not pod.node and awaits_consumer(claim, self._store):
                awaiting.append(claim)
            elif problem := _problem(claim, volume):
                blocker = blocker or ClaimUnusable(name[1], problem)
            if volume:
                reach += reach_of(volume)
            requests.update(self.limits.taken_by(claim, volume))
            if not volume and pod.uid in self.pods:
                self.unbound.add(pod.uid)
            if "ReadWriteOncePod" in claim.spec.access_modes:
                terms.append(_sole_user(name))
        for claim, places in zip(awaiting, places_for(awaiting, self._store), strict=True):
            if places is not None:
                reach.append(places)
            if places == ():
                problem = f"finds no free volume of the class {claim.spec.storage_class_name}"
                blocker = blocker or ClaimUnusable(claim.metadata.name, problem)
        nodes = replace(pod.shape.nodes, volumes=tuple(reach))
        return replace(
            pod,
            shape=intern(
                replace(pod.shape, requests=resources(requests), nodes=nodes, terms=tuple(terms))
            ),
            labels={**pod.labels, **{_user_label(name): "" for name in names}},
            blocker=None if pod.node else blocker,
        )


def claims_of(pod: PodObject) -> list[Name]:
    meta = pod.metadata
    found: list[Name] = []
    for volume in pod.spec.volumes:
        if (claim := volume.persistent_volume_claim) or volume.ephemeral:
            name = meta.namespace, claim.claim_name if claim else f"{meta.name}-{volume.name}"
            if len(found) < MOST_VOLUME_CLAIMS and name not in found:  # A pod with more waits.
                found.append(name)
    return found


def _problem(claim: ClaimObject, volume: VolumeObject | None) -> str:
    if claim.metadata.deletion_timestamp:
        return "is being deleted"
    if claim.status.phase == "Lost" or (claim.status.phase == "Bound" and not volume):
        return f"is bound to the volume {claim.spec.volume_name}, which does not exist"
    if claim.status.phase != "Bound":
        return "is not bound to a volume yet"
    return ""


def _sole_user(claim: Name) -> PodTerm:
    """ReadWriteOncePod, as anti-affinity to the claim's other users across the whole cluster."""
    users = Requirement(_user_label(claim), Operator.IN, ("",))
    key = f"{CLUSTER_WIDE}the ReadWriteOncePod claim {claim[1]}"
    return PodTerm(PodSelector((users,), (Scope((claim[0],)),)), key, anti=True)


def _user_label(claim: Name) -> str:
    return f"@claim/{claim[1]}"
