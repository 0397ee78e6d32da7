"""What a pod's volume claims mean for where, and whether, it can run."""

from msgspec.structs import replace

from gangline.dialects.constraints import node_selector
from gangline.dialects.objects import CLAIM, VOLUME, ClaimObject, Object, PodObject, VolumeObject
from gangline.dialects.store import Name, Store
from gangline.model.facts import Pod
from gangline.model.reasons import ClaimMissing, ClaimUnusable
from gangline.model.selectors import (
    CLUSTER_WIDE,
    NodeSelector,
    Operator,
    PodSelector,
    Requirement,
    Scope,
)
from gangline.model.shape import PodTerm, intern

# Volumes from before node affinity give their place by label. The old names stand for the new.
_ZONE, _REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
_PLACE_LABELS = {
    _ZONE: _ZONE,
    _REGION: _REGION,
    "failure-domain.beta.kubernetes.io/zone": _ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
}


class Volumes:
    """Knows which pods use which claims, so that a change to a claim reaches just those."""

    def __init__(self, store: Store) -> None:
        self.pods: dict[str, PodObject] = {}
        """The tracked pods that have claims, by UID."""
        self._store = store
        self._users: dict[Name, set[str]] = {}
        self._claim_of_volume: dict[str, Name] = {}

    def track(self, pod: PodObject) -> None:
        for claim in claims_of(pod):
            self.pods[pod.metadata.uid] = pod
            self._users.setdefault(claim, set()).add(pod.metadata.uid)

    def forget(self, uid: str) -> None:
        for claim in claims_of(pod) if (pod := self.pods.pop(uid, None)) else ():
            self._users[claim].remove(uid)
            if not self._users[claim]:
                del self._users[claim]

    def claim_changed(self, claim: Object) -> set[str]:
        """Returns the pods to read again."""
        name = claim.metadata.namespace, claim.metadata.name
        if isinstance(claim, ClaimObject) and (volume := claim.spec.volume_name):
            if self._store.get(CLAIM, name, ClaimObject):
                self._claim_of_volume[volume] = name
            elif self._claim_of_volume.get(volume) == name:
                del self._claim_of_volume[volume]
        return self._users.get(name, set())

    def volume_changed(self, volume: str) -> set[str]:
        """Returns the pods to read again."""
        return self._users.get(self._claim_of_volume.get(volume, ("", "")), set())

    def constrain(self, pod: Pod, item: PodObject) -> Pod:
        """Add what the claims ask of the pod's place, or else why it cannot have one yet."""
        if not (names := claims_of(item)):
            return pod
        reach: list[NodeSelector] = []
        terms, blocker = list(pod.shape.terms), pod.blocker
        for name in names:
            if not (claim := self._store.get(CLAIM, name, ClaimObject)):
                blocker = blocker or ClaimMissing(name[1])
                continue
            volume = self._store.get(VOLUME, ("", claim.spec.volume_name), VolumeObject)
            if problem := _problem(claim, volume):
                blocker = blocker or ClaimUnusable(name[1], problem)
            reach += _reach(volume) if volume else []
            if "ReadWriteOncePod" in claim.spec.access_modes:
                terms.append(_sole_user(name))
        nodes = replace(pod.shape.nodes, volumes=tuple(reach))
        return replace(
            pod,
            shape=intern(replace(pod.shape, nodes=nodes, terms=tuple(terms))),
            labels={**pod.labels, **{_user_label(name): "" for name in names}},
            blocker=None if pod.node else blocker,
        )


def claims_of(pod: PodObject) -> list[Name]:
    names = [
        claim.claim_name if claim else f"{pod.metadata.name}-{volume.name}"
        for volume in pod.spec.volumes
        if (claim := volume.persistent_volume_claim) or volume.ephemeral
    ]
    return [(pod.metadata.namespace, name) for name in dict.fromkeys(names)]


def _problem(claim: ClaimObject, volume: VolumeObject | None) -> str:
    if claim.metadata.deletion_timestamp:
        return "is being deleted"
    if claim.status.phase == "Lost" or (claim.status.phase == "Bound" and not volume):
        return f"is bound to the volume {claim.spec.volume_name}, which does not exist"
    if claim.status.phase != "Bound":
        return "is not bound (Gangline does not provision volumes for their first consumer)"
    return ""


def _sole_user(claim: Name) -> PodTerm:
    """One pod at a time is anti-affinity to the claim's other users, across the whole cluster."""
    users = Requirement(_user_label(claim), Operator.IN, ("",))
    key = f"{CLUSTER_WIDE}the ReadWriteOncePod claim {claim[1]}"
    return PodTerm(PodSelector((users,), (Scope((claim[0],)),)), key, anti=True)


def _user_label(claim: Name) -> str:
    return f"@claim/{claim[1]}"


def _reach(volume: VolumeObject) -> list[NodeSelector]:
    affinity = volume.spec.node_affinity
    selectors = [node_selector(affinity.required)] if affinity and affinity.required else []
    unlabelled = tuple(Requirement(key, Operator.DOES_NOT_EXIST) for key in _PLACE_LABELS)
    for key, current in _PLACE_LABELS.items():
        if text := volume.metadata.labels.get(key):
            places = tuple(text.split("__"))
            there = [(Requirement(each, Operator.IN, places),) for each in sorted({key, current})]
            selectors.append((*there, unlabelled))
    return selectors
