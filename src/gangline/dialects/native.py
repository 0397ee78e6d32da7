"""Plain pods: grouped by Gangline's own label, or alone."""

from collections.abc import Collection
from contextlib import suppress

from msgspec.structs import replace

from gangline.dialects import keys
from gangline.dialects.dialect import Dialect, Member, parse_min_pods
from gangline.dialects.objects import Object, PodObject
from gangline.dialects.store import Store
from gangline.errors import InputError
from gangline.model.facts import Gang, GangKey, Stage


class Labelled(Dialect[Object]):
    name = "gang"

    def join(self, pod: PodObject) -> tuple[GangKey, str] | None:
        gang = pod.metadata.labels.get(keys.GANG)
        return (GangKey(pod.metadata.namespace, gang, self.name), "") if gang else None

    def declare(self, gang: Gang, owner: Object, members: Collection[Member], store: Store) -> Gang:
        current = [member for member in members if not member.pod.finished] or members
        sizes = {member.min_pods for member in current if member.min_pods is not None}
        if not sizes:
            # Going by the pods seen so far would start the first of them alone.
            raise InputError(
                f"it does not say how many pods it needs; annotate them with {keys.MIN_PODS}",
                value=gang.key.name,
            )
        minimum = max(map(parse_min_pods, sorted(sizes)))
        return replace(gang, minimum=minimum, counts_since=_run_began(members))


class Lone(Dialect[Object]):
    name = "Pod"

    def join(self, pod: PodObject) -> tuple[GangKey, str]:
        meta = pod.metadata
        return GangKey(meta.namespace, meta.name, self.name, meta.uid), ""

    def declare(self, gang: Gang, owner: Object, members: Collection[Member], store: Store) -> Gang:
        return gang


def _run_began(members: Collection[Member]) -> float:
    """People reuse a label. Pods made after a whole gang has succeeded are a new gang."""
    began, all_ended, successes, minimum = 0.0, 0.0, 0, 1
    if any(member.pod.stage is Stage.SUCCEEDED for member in members):
        for member in sorted(members, key=lambda member: (member.submitted, member.ended)):
            if successes >= minimum and all_ended <= member.submitted:
                began, successes, minimum = member.submitted, 0, 1
            successes += member.pod.stage is Stage.SUCCEEDED
            all_ended = max(all_ended, member.ended)
            with suppress(InputError):
                minimum = max(minimum, parse_min_pods(member.min_pods or "1"))
    return began
