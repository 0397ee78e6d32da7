"""Keeps a trial to some nodes and namespaces, beside the scheduler that has the rest."""

from msgspec import Struct

from gangline.dialects.core.objects import Kind, NodeObject, Object
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.registry import OWNER_KINDS
from gangline.dialects.schedulers.kueue.objects import LOCAL_QUEUE
from gangline.dialects.schedulers.kueue.workload import WORKLOAD
from gangline.dialects.schedulers.volcano.spec import COMMAND
from gangline.model import replace

_NO_SCHEDULER = "(outside the trial)"
_WORK = frozenset([*OWNER_KINDS, LOCAL_QUEUE, WORKLOAD, COMMAND])


class Confinement(Struct, frozen=True):
    """The nodes and namespaces that a trial may use. It is stored with the settings."""

    node_taint: str = ""
    """The taint on our nodes. Our pods ignore it. It keeps other schedulers off, so none races."""
    namespaces: tuple[str, ...] = ()

    def seen(self, kind: Kind, item: Object) -> Object | None:
        """The object as the scheduler is to see it, if at all."""
        if isinstance(item, NodeObject) and self.node_taint:
            others = tuple(each for each in item.spec.taints if each.key != self.node_taint)
            is_ours = any(
                (t.key, t.effect) == (self.node_taint, "NoSchedule") for t in item.spec.taints
            )
            return replace(item, spec=replace(item.spec, taints=others)) if is_ours else None
        if not self.namespaces or item.metadata.namespace in self.namespaces:
            return item
        if isinstance(item, PodObject):  # A pod outside the trial still takes up room.
            return replace(item, spec=replace(item.spec, scheduler_name=_NO_SCHEDULER))
        return None if kind in _WORK else item
