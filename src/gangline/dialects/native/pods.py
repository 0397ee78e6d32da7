"""Plain pods: grouped by Gangline's own label, or alone."""

from collections.abc import Collection
from contextlib import suppress

from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Metadata, Object
from gangline.dialects.core.parsing import parse_size
from gangline.dialects.core.store import Store
from gangline.dialects.framework.group import Dialect, Member, current
from gangline.errors import InputError
from gangline.model.facts import Gang, GangKey, Stage


class Labelled(Dialect[Object]):
    """Groups the pods that share a gang label. Their min-pods annotation gives the minimum."""

    name = "gang"

    def join(self, pod: Metadata) -> tuple[GangKey, str] | None:
        gang = pod.labels.get(keys.GANG)
        return (GangKey(pod.namespace, gang, self.name), "") if gang else None

    def declare(self, gang: Gang, owner: Object, members: Collection[Member], store: Store) -> Gang:
        notes = [member.meta.annotations for member in current(members)]
        sizes = {each[keys.MIN_PODS] for each in notes if keys.MIN_PODS in each}
        if not sizes:
            # Going by the pods seen so far would start the first of them alone.
            raise InputError(
                f"it does not say how many pods it needs; annotate them with {keys.MIN_PODS}",
                value=gang.key.name,
            )
        minimum = max(map(parse_size, sorted(sizes)))
        return replace(gang, minimum=minimum, counts_since=_run_began(members))


class Lone(Dialect[Object]):
    """Makes a gang of one from a pod that is in no other gang."""

    name = "Pod"

    def key(self, owner: Object) -> GangKey:
        return super().key(owner)._replace(uid=owner.metadata.uid)


def _run_began(members: Collection[Member]) -> float:
    """When the label's latest run began, or 0 for its first.

    People reuse a label, so pods made after a whole gang has succeeded are a new gang.
    """
    began = all_ended = 0.0
    successes, minimum = 0, 1
    if any(member.pod.stage is Stage.SUCCEEDED for member in members):
        for member in sorted(members, key=lambda member: (member.submitted, member.ended)):
            if successes >= minimum and all_ended <= member.submitted:
                began = member.submitted
                successes, minimum = 0, 1
            if member.pod.stage is Stage.SUCCEEDED:
                successes += 1
            all_ended = max(all_ended, member.ended)
            with suppress(InputError):
                minimum = max(minimum, parse_size(member.meta.annotations.get(keys.MIN_PODS, "1")))
    return began
