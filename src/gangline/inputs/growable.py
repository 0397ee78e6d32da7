"""The node pools that an autoscaler may grow."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from gangline.dialects.core.nodes import read_node
from gangline.dialects.core.objects import (
    Json,
    Metadata,
    NodeObject,
    NodeSpec,
    NodeStatus,
    Quantities,
    TaintSpec,
)
from gangline.errors import InputError
from gangline.inputs.cluster import GrowingPool
from gangline.inputs.documents import parse_documents
from gangline.inputs.pools import MAX_NODES
from gangline.inputs.text import read_text
from gangline.model.facts import HOSTNAME, GrowablePool
from gangline.model.quantity import PODS, parse_milli


class _Pool(Struct, rename="camel", forbid_unknown_fields=True):
    """One growable pool in the file: what each of its nodes is like, and how many it may have."""

    max_nodes: Annotated[int, Meta(ge=0, le=MAX_NODES)]
    labels: Annotated[dict[str, str], Meta(min_length=1)]
    allocatable: Annotated[Quantities, Meta(min_length=1)]
    taints: tuple[TaintSpec, ...] = ()


class _Pools(Struct, forbid_unknown_fields=True):
    """The file's list of growable pools."""

    pools: list[_Pool]


def read_growable(path: Path | None, *within: str) -> list[GrowablePool]:
    """The growable pools in a file, if one is given. `within` is the path of keys to `pools`."""
    if not path:
        return []
    found: list[GrowablePool] = []
    nodes = 0
    for document in parse_documents(path, read_text(path)):
        for pool in document.convert(_Pools, *within).pools:
            try:
                found.append(_read(pool, f"pool-{len(found)}"))
            except InputError as error:
                raise document.error(str(error), error.value) from error
            nodes += pool.max_nodes
        if nodes > MAX_NODES:
            raise document.error(f"the pools could grow past {MAX_NODES:,} nodes; lower maxNodes")
    if not found:
        raise InputError(f"{path}: it describes no pool; list them under `pools`")
    return found


def as_growable(pools: Iterable[GrowingPool]) -> Json:
    """The file that tells of a fake cluster's pools. Each rack has an entry, as labels differ."""
    entries: list[Json] = []
    for node in (node for pool in pools for node in pool.nodes.values()):
        labels = {k: v for k, v in node["metadata"]["labels"].items() if k != HOSTNAME}
        if not entries or entries[-1]["labels"] != labels:
            allocatable, taints = node["status"]["allocatable"], node["spec"]["taints"]
            entries.append(
                {"maxNodes": 0, "labels": labels, "allocatable": allocatable, "taints": taints}
            )
        entries[-1]["maxNodes"] += 1
    return {"pools": entries}


def _read(pool: _Pool, name: str) -> GrowablePool:
    for quantity in pool.allocatable.values():
        parse_milli(quantity)
    template = NodeObject(
        metadata=Metadata(name=name, labels=pool.labels),
        spec=NodeSpec(taints=pool.taints),
        status=NodeStatus(allocatable={PODS: 110, **pool.allocatable}),
    )
    return GrowablePool(read_node(template), pool.max_nodes)
