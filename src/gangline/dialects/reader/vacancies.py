"""The room that pods leave while their owner replaces them, as in a rolling update."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from gangline.dialects.core.objects import Kind
from gangline.dialects.core.store import Name, Store
from gangline.dialects.framework.group import Member
from gangline.dialects.jobs.leader_worker_set import LeaderWorkerSet, is_wanted
from gangline.dialects.native.pods import Lone
from gangline.dialects.reader.replicas import followed, replicas_for, source_of
from gangline.model.facts import Gang, GangKey, Pod

_Source = tuple[Kind, Name]


class Vacancies:
    """Remembers the last running pod to leave each gang, for as long as its owner wants another.

    A gang of several keeps its key, so its new pods find its room. A pod that is a gang by itself
    is followed by one with a new key, which is paired with it here and takes its turn first.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._last: dict[GangKey, Member] = {}
        self._lone: defaultdict[_Source, list[GangKey]] = defaultdict(list)
        """The gangs of one that each owner's pods have left, oldest first."""
        self._successors: dict[GangKey, GangKey] = {}
        """For each waiting pod's gang, the gang whose place it takes."""
        self._taken: set[GangKey] = set()

    def note_leaving(self, key: GangKey, member: Member) -> None:
        pod, source = member.pod, source_of(member.meta)
        if not pod.node or not (source or key.kind == LeaderWorkerSet.name):
            return
        if pod.tenure.evicted_for:
            self._last.pop(key, None)  # The room is the preemptor's.
        elif pod.tenure.queue:
            if source and key.kind == Lone.name and key not in self._lone[source]:
                self._lone[source].append(key)
            self._last[key] = member._replace(pod=replace(pod, terminating=True))

    def forget(self, key: GangKey) -> None:
        """Forget a gang's vacancy, unless a waiting pod is paired with it."""
        if key not in self._taken:
            self._last.pop(key, None)

    def pair(
        self, is_stale: Callable[[_Source], bool], pods: Callable[[_Source], Iterable[Pod]]
    ) -> list[GangKey]:
        """Pair waiting pods with the lone pods that they follow. Returns the gangs concerned."""
        return [
            key
            for source in sorted(filter(is_stale, self._lone), key=lambda each: each[1])
            for key in self._pair(source, [p for p in pods(source) if not p.finished])
        ]

    def speaker(self, key: GangKey) -> Member | None:
        """The last pod to leave the gang, if another will come and none has its place yet."""
        if key in self._taken or not (last := self._last.get(key)):
            return None
        if key.kind == LeaderWorkerSet.name:
            return last if is_wanted(key, self._store) else None
        gang = None if key.kind == Lone.name else key
        return followed(last, self._store) if replicas_for(gang, last.meta, self._store) else None

    def marked(self, gang: Gang) -> Gang:
        """The gang with its claim to vacated room. A move to another queue forfeits that."""
        before = self._successors.get(gang.key)
        last = self._last.get(before) if before else self.speaker(gang.key)
        if not last or gang.terms.queue not in ("", last.pod.tenure.queue):
            return gang
        return replace(gang, is_successor=True) if before else replace(gang, is_renewed=True)

    def _pair(self, source: _Source, pods: list[Pod]) -> Iterator[GangKey]:
        vacant = self._lone.pop(source)
        yield from vacant
        staying = {p.gang: p for p in pods if p.gang and not p.terminating}
        own = set(vacant)
        for key in [key for key, before in self._successors.items() if before in own]:
            before = self._successors.pop(key)
            self._taken.discard(before)
            if key in staying:
                yield key
                if staying[key].node:
                    self.forget(before)
        vacant = [key for key in vacant if key in self._last]
        wanted = replicas_for(None, self._last[vacant[0]].meta, self._store) if vacant else 0
        wanted = max(0, wanted - sum(bool(pod.node) for pod in staying.values()))
        for key in vacant[wanted:]:
            self.forget(key)
        waiting = {key: pod for key, pod in staying.items() if not pod.node}
        in_order = sorted(waiting, key=lambda key: (waiting[key].created, key))
        for before, key in zip(vacant[:wanted], in_order, strict=False):
            if _fits_in(waiting[key], self._last[before].pod):
                self._taken.add(before)
                self._successors[key] = before
                yield key
            else:
                self.forget(before)
        if kept := [key for key in vacant if key in self._last]:
            self._lone[source] = kept


def _fits_in(new: Pod, old: Pod) -> bool:
    """Whether the pod asks for no more than the old one had. One that has grown waits in line."""
    is_smaller = all(old.shape.request(name) >= amount for name, amount in new.shape.requests)
    return is_smaller and new.shape.share == old.shape.share
