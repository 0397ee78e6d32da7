"""What a pod's volume claims mean for where, and whether, it can run."""

from gangline.dialects.constraints import node_selector
from gangline.dialects.objects import CLAIM, VOLUME, ClaimObject, PodObject, VolumeObject
from gangline.dialects.store import Name, Store
from gangline.model.reasons import ClaimMissing, ClaimUnusable, Reason
from gangline.model.selectors import NodeSelector, Operator, Requirement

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
        self._store = store
        self._users: dict[Name, dict[str, bool]] = {}
        """For each claim, the UIDs of its pods in order of arrival, and whether each is bound."""
        self._claims: dict[str, list[Name]] = {}

    def track(self, pod: PodObject, *, wanted: bool) -> set[str]:
        """Record the pod's claims. Returns the other pods whose turn may have changed."""
        uid, bound = pod.metadata.uid, bool(pod.spec.node_name)
        if not wanted:
            return self.forget(uid)
        changed = []
        if claims := claims_of(pod):
            self._claims[uid] = claims
        for claim in claims:
            users = self._users.setdefault(claim, {})
            if users.get(uid) != bound:
                users[uid] = bound
                changed.append(claim)
        return self._rivals(changed) - {uid}

    def forget(self, uid: str) -> set[str]:
        claims = self._claims.pop(uid, [])
        for claim in claims:
            del self._users[claim][uid]
            if not self._users[claim]:
                del self._users[claim]
        return self._rivals(claims)

    def users_of_claim(self, claim: Name) -> set[str]:
        return set(self._users.get(claim, ()))

    def users_of_volume(self, volume: str) -> set[str]:
        return {
            uid
            for name, users in self._users.items()
            if (claim := self._claim(name)) and claim.spec.volume_name == volume
            for uid in users
        }

    def resolve(self, pod: PodObject) -> tuple[tuple[NodeSelector, ...], Reason | None]:
        """The nodes that can reach the pod's volumes, or why none can yet."""
        selectors: list[NodeSelector] = []
        for name in self._claims.get(pod.metadata.uid, ()):
            claim = self._claim(name)
            if not claim:
                return (), ClaimMissing(name[1])
            volume = self._store.get(VOLUME, ("", claim.spec.volume_name), VolumeObject)
            if problem := self._problem(claim, volume, pod):
                return (), ClaimUnusable(name[1], problem)
            selectors += _reach(volume) if volume else []
        return tuple(selectors), None

    def _problem(self, claim: ClaimObject, volume: VolumeObject | None, pod: PodObject) -> str:
        meta = claim.metadata
        if meta.deletion_timestamp:
            return "is being deleted"
        if claim.status.phase == "Lost" or (claim.status.phase == "Bound" and not volume):
            return f"is bound to the volume {claim.spec.volume_name}, which does not exist"
        if claim.status.phase != "Bound":
            return "is not bound (Gangline does not provision volumes for their first consumer)"
        if _is_exclusive(claim):
            users = self._users[meta.namespace, meta.name]
            if max(users, key=users.__getitem__) != pod.metadata.uid:
                return "is ReadWriteOncePod, and another pod has it"
        return ""

    def _rivals(self, claims: list[Name]) -> set[str]:
        return {
            uid
            for name in claims
            if (claim := self._claim(name)) and _is_exclusive(claim)
            for uid in self._users.get(name, ())
        }

    def _claim(self, name: Name) -> ClaimObject | None:
        return self._store.get(CLAIM, name, ClaimObject)


def claims_of(pod: PodObject) -> list[Name]:
    names = [
        claim.claim_name if claim else f"{pod.metadata.name}-{volume.name}"
        for volume in pod.spec.volumes
        if (claim := volume.persistent_volume_claim) or volume.ephemeral
    ]
    return [(pod.metadata.namespace, name) for name in dict.fromkeys(names)]


def _is_exclusive(claim: ClaimObject) -> bool:
    return "ReadWriteOncePod" in claim.spec.access_modes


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
