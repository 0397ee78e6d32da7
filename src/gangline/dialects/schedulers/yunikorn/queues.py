"""The queues of queues.yaml."""

import math
from collections.abc import Iterator

from gangline.dialects.core.objects import ConfigMapObject, Object
from gangline.dialects.core.store import Store
from gangline.dialects.framework.notice import Notice, approximated
from gangline.dialects.framework.queue import QueueDialect
from gangline.dialects.schedulers.yunikorn.access import per_user
from gangline.dialects.schedulers.yunikorn.config import (
    CONFIGS,
    KEY,
    ROOT,
    Config,
    Node,
    Terms,
    amounts,
    read_config,
    text_in,
)
from gangline.errors import InputError
from gangline.model.policy import Ground, Queue, Reach
from gangline.model.quota import JOBS

_HONOURED = {
    "priority.offset": None,
    "preemption.policy": None,
    "priority.policy": ("default", "fence"),
    "application.sort.policy": ("fifo",),
    "application.sort.priority": ("enabled",),
}


class YuniKornQueues(QueueDialect[ConfigMapObject]):
    """Reads the tree of queues in queues.yaml. If that cannot be read, `root` has the problem."""

    kind = CONFIGS

    def queues(self, store: Store) -> Iterator[Queue]:
        try:
            if text := text_in(store):
                yield from list(_queues(text))  # Read all first, so that an error yields none.
        except InputError as error:
            yield Queue(ROOT, problem=str(error))

    def read(self, item: ConfigMapObject, store: Store) -> Iterator[Queue]:
        return _queues(item.data[KEY]) if item.data.get(KEY, "").strip() else iter(())

    def queue_name(self, item: Object) -> str:
        return ROOT

    def notices(self, item: ConfigMapObject) -> Iterator[Notice]:
        if not item.data.get(KEY, "").strip():
            return
        config = read_config(item.data[KEY])
        nodes, partition = config.nodes.values(), config.partition
        if config.others:
            yield approximated("partitions", f"only {partition.name} is read")
        if partition.nodesortpolicy.get("type", "binpacking") != "binpacking":
            yield approximated("nodesortpolicy", "nodes are always packed")
        for key, value in sorted(
            {(k, str(v).lower()) for n in nodes for k, v in n.properties.items()}
        ):
            if key not in _HONOURED or value not in (_HONOURED[key] or [value]):
                yield approximated(key, "that property has no effect")


def queue_from(name: str, terms: Terms, config: Config | None) -> Queue:
    names = [name.rsplit(".", cut)[0] for cut in range(name.count(".") + 1)]
    policies = {
        each: str(config.nodes[each].properties.get("preemption.policy", "")).lower()
        for each in names
        if config and each in config.nodes
    }
    offset = str(terms.properties.get("priority.offset", 0))
    if not offset.removeprefix("-").isdecimal() or len(offset) > 11:
        raise InputError(f"{KEY}: priority.offset is {offset!r}; give a whole number", value=offset)
    grounds = [Ground.RESERVATION]
    if not config or config.partition.preemption.enabled:
        grounds.append(Ground.GUARANTEE)
    fence = next((each for each, policy in policies.items() if policy == "fence"), "")
    return Queue(
        name,
        name.rpartition(".")[0],
        priority=int(offset),
        guarantee=amounts(terms.resources.guaranteed),
        cap=amounts(terms.resources.max)
        | ({JOBS: terms.maxapplications} if terms.maxapplications > 0 else {}),
        reclaimable="disabled" not in policies.values(),
        grounds=frozenset(grounds),
        reach=Reach(fence, highest_elsewhere=-math.inf, reclaim_margin=0),
        per_user=per_user(terms.limits) if isinstance(terms, Node) else {},
    )


def _queues(text: str) -> Iterator[Queue]:
    config = read_config(text)
    return (queue_from(name, node, config) for name, node in config.nodes.items())
