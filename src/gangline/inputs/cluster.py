"""Descriptions of fake clusters, as Node manifests: from pools, a node list or real manifests."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from gangline.dialects import keys, nodes
from gangline.dialects.objects import Json, NodeObject, Quantities, TaintSpec
from gangline.errors import InputError
from gangline.inputs.documents import Document, parse_documents
from gangline.inputs.tables import Row, find_header, read_rows
from gangline.inputs.text import read_text
from gangline.model.quantity import CPU, GPU, MEMORY, PODS, parse_milli

MAX_NODES = 100_000

H100 = "NVIDIA-H100-80GB-HBM3"

# What nvidia-smi reports, by a word of the model's name. The last two are Alibaba's spellings.
_CARD_MIB = {
    "H100": 81559,
    "H200": 143771,
    "A100-SXM4-40GB": 40960,
    "A100": 81920,
    "L40S": 46068,
    "L4": 23034,
    "T4": 15360,
    "A10": 23028,
    "P100": 16384,
    "V100M16": 16384,
    "V100M32": 32768,
}
_NODE_LIST = ("sn", "cpu_milli", "memory_mib", "gpu", "model")
_NAME = r"[a-z0-9]([-a-z0-9.]{0,52}[a-z0-9])?"
_MAX_GPUS = 1024


class Pool(Struct, rename="camel", forbid_unknown_fields=True):
    """Equal nodes. By default, each is a server with eight H100s."""

    nodes: Annotated[int, Meta(ge=0, le=MAX_NODES)]
    name: str = "h100"
    gpus: Annotated[int, Meta(ge=0, le=_MAX_GPUS)] = 8
    gpu_model: str = H100
    gpu_memory: str | int | None = None
    cpu: str | int | float = 224
    memory: str | int = "2Ti"
    pods: Annotated[int, Meta(ge=0)] = 110
    resources: Quantities = {}
    nodes_per_rack: Annotated[int, Meta(ge=1)] = 8
    labels: dict[str, str] = {}
    taints: tuple[TaintSpec, ...] = ()


class _Pools(Struct, forbid_unknown_fields=True):
    pools: list[Pool]


def cluster_nodes(count: int | None, path: Path | None, default: int) -> list[Json]:
    """The nodes that `--nodes` or `--cluster` asks for."""
    if path and count is not None:
        raise InputError("give --nodes or --cluster, not both")
    if path:
        return read_cluster(path)
    if count is not None and not 0 <= count <= MAX_NODES:
        raise InputError(f"--nodes is {count:,}; give a number from 0 to {MAX_NODES:,}")
    return list(pool_nodes(Pool(default if count is None else count)))


def read_cluster(path: Path) -> list[Json]:
    text = read_text(path)
    found: dict[str, Json] = {}

    def add(node: Json, source: Row | Document) -> None:
        name = node["metadata"]["name"]
        if found.setdefault(name, node) is not node:
            raise source.error(f"there are two nodes called {name}; rename one")
        if len(found) > MAX_NODES:
            raise source.error(f"there are more than {MAX_NODES:,} nodes; use fewer")

    if header := find_header(text, [_NODE_LIST]):
        for row in read_rows(path, text, *header[:2]):
            add(_listed_node(row, len(found)), row)
    elif path.suffix.lower() in (".csv", ".tsv"):
        raise InputError(f"{path}:1: a node list needs the columns {','.join(_NODE_LIST)}")
    else:
        for document in parse_documents(path, text):
            for node in described_nodes(document):
                add(node, document)
    if not found:
        raise InputError(f"{path}: it describes no node; give `pools`, Node manifests or a list")
    return list(found.values())


def described_nodes(document: Document) -> list[Json]:
    is_node = document.data.get("kind") == "Node"
    if not is_node and "pools" not in document.data:
        raise document.error("expected `pools`, or a Node manifest")
    source = document.convert(NodeObject) if is_node else document.convert(_Pools)
    try:
        if isinstance(source, NodeObject):
            return [_copied_node(source)]
        return [node for pool in source.pools for node in pool_nodes(pool)]
    except InputError as error:
        raise document.error(str(error), error.value) from error


def pool_nodes(pool: Pool) -> Iterator[Json]:
    if not re.fullmatch(_NAME, pool.name):
        raise InputError(
            f"{pool.name!r} cannot begin a node's name; use lower-case letters, digits and dashes",
            value=pool.name,
        )
    resources = {CPU: pool.cpu, MEMORY: pool.memory, PODS: pool.pods, **pool.resources}
    card_mib = parse_milli(pool.gpu_memory) // 1000 >> 20 if pool.gpu_memory else None
    if card_mib == 0:
        raise InputError("gpuMemory is under 1Mi; write it like 80Gi", value=pool.gpu_memory)
    width = len(str(max(pool.nodes - 1, 0)))
    for index in range(pool.nodes):
        labels = _gpu_labels(pool.gpus, pool.gpu_model, card_mib) | pool.labels
        labels.setdefault(keys.RACK, f"{pool.name}-rack-{index // pool.nodes_per_rack}")
        gpus = {GPU: pool.gpus} if pool.gpus else {}
        yield _node(f"{pool.name}-{index:0{width}}", labels, resources | gpus, pool.taints)


def _listed_node(row: Row, index: int) -> Json:
    gpus = row.whole("gpu")
    if gpus > _MAX_GPUS:
        raise row.error(f"gpu is {gpus:,}; a node can have at most {_MAX_GPUS:,}")
    resources: Quantities = {
        CPU: f"{row.whole('cpu_milli')}m",
        MEMORY: f"{row.whole('memory_mib')}Mi",
        PODS: 10_000,  # The list sets no limit.
        GPU: gpus,
    }
    labels = _gpu_labels(gpus, row.cells["model"], None) | {keys.RACK: f"rack-{index // 8}"}
    return _node(row.text("sn"), labels, resources)


def _copied_node(node: NodeObject) -> Json:
    if not node.metadata.name:
        raise InputError("it has no metadata.name")
    resources = node.status.allocatable or node.status.capacity
    copy = _node(node.metadata.name, node.metadata.labels, resources, node.spec.taints)
    copy["spec"]["unschedulable"] = node.spec.unschedulable
    return copy


def _gpu_labels(gpus: int, model: str, card_mib: int | None) -> dict[str, str]:
    """As the GPU operator's feature discovery writes them."""
    if not gpus:
        return {}
    model = model.replace(" ", "-")
    known = (mib for word, mib in _CARD_MIB.items() if re.search(rf"\b{word}\b", model, re.I))
    labels = {
        "nvidia.com/gpu.present": "true",
        "nvidia.com/gpu.count": str(gpus),
        "nvidia.com/gpu.replicas": "1",
        "nvidia.com/gpu.sharing-strategy": "none",
        nodes.GPU_PRODUCT: model,
        nodes.GPU_MEMORY: str(card_mib or next(known, "")),
    }
    return {key: value for key, value in labels.items() if value}


def _node(
    name: str, labels: dict[str, str], resources: Quantities, taints: tuple[TaintSpec, ...] = ()
) -> Json:
    for quantity in resources.values():
        parse_milli(quantity)
    for taint in taints:
        nodes.read_taint(taint)
    basics = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
    }
    amounts = {PODS: "110", "ephemeral-storage": "10Ti"}
    amounts |= {resource: str(quantity) for resource, quantity in resources.items()}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": basics | labels | {keys.FAKE: "true"}},
        "spec": {"taints": [{"key": t.key, "value": t.value, "effect": t.effect} for t in taints]},
        "status": {"capacity": amounts, "allocatable": amounts},
    }
