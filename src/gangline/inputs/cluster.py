"""Descriptions of fake clusters, as Node manifests: from pools, a node list or real manifests."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from gangline.dialects.core import keys, nodes
from gangline.dialects.core.objects import Json, Metadata, NodeObject, Quantities, TaintSpec
from gangline.dialects.fake.gpus import FakeGpus, undiscovered
from gangline.errors import InputError
from gangline.inputs.documents import Document, FileError, parse_documents
from gangline.inputs.platforms import PLAIN, Platform
from gangline.inputs.pools import MAX_GPUS, MAX_NODES, OperatorValues, Pool, Pools
from gangline.inputs.tables import Row, find_table
from gangline.inputs.text import read_text
from gangline.model.quantity import CPU, GPU, MEMORY, PODS, parse_milli

DEFAULT_NODES = 4
MAX_TRAITS = 10_000_000
"""How many labels, resources and taints all nodes may have, since each has its own copy."""
POOL = "gangline.dev/fake-pool"
"""The label that tells which growing pool a node is of."""
_NODE_LIST = ("sn", "cpu_milli", "memory_mib", "gpu", "model")
_NAME = r"[a-z0-9]([-a-z0-9.]{0,52}[a-z0-9])?"


class GrowingPool(Struct):
    """A pool that grows and shrinks. Its delays are in seconds."""

    name: str
    nodes: dict[str, Json]
    """Every node that it may have, by name, in the order in which they are added."""
    least: int
    scale_up_delay: float
    scale_down_delay: float


class FakeCluster(Struct):
    """The Node manifests that a cluster starts with, and those of its pools that grow."""

    nodes: list[Json]
    growing: list[GrowingPool] = []

    def spare_nodes(self) -> list[Json]:
        """The nodes that the pools could add to those at the start."""
        present = {node["metadata"]["name"] for node in self.nodes}
        possible = (each for pool in self.growing for each in pool.nodes.items())
        return [node for name, node in possible if name not in present]


def cluster_nodes(count: int | None, path: Path | None) -> list[Json]:
    """The nodes that `--nodes` or `--cluster` asks to start with."""
    return fake_cluster(count, path).nodes


def fake_cluster(count: int | None, path: Path | None, like: Platform = PLAIN) -> FakeCluster:
    """The cluster that `--nodes` or `--cluster` asks for."""
    if path and count is not None:
        raise InputError("give --nodes or --cluster, not both")
    if path:
        return read_cluster(path, like)
    if count is not None and not 0 <= count <= MAX_NODES:
        raise InputError(f"--nodes is {count:,}; give a number from 0 to {MAX_NODES:,}")
    return FakeCluster(list(pool_nodes(Pool(DEFAULT_NODES if count is None else count), like)))


def read_cluster(path: Path, like: Platform = PLAIN) -> FakeCluster:
    """The cluster in a file, which is YAML or a CSV node list. `like` applies to its pools."""
    text = read_text(path)
    found = _Gathering(like)
    if table := find_table(path, text, [_NODE_LIST]):
        for row in table.rows():
            found.add_node(_listed_node(row, len(found.names)), row)
    elif path.suffix.lower() in (".csv", ".tsv"):
        raise InputError(f"{path}:1: a node list needs the columns {','.join(_NODE_LIST)}")
    else:
        for document in parse_documents(path, text):
            found.add_document(document)
    if not found.names:
        raise InputError(f"{path}: it describes no node; give `pools`, Node manifests or a list")
    return found.cluster


class _Gathering:
    """A cluster that is being read. The limits count its pools at their largest."""

    def __init__(self, like: Platform) -> None:
        self.cluster = FakeCluster([])
        self.names: set[str] = set()
        self._like = like
        self._traits = 0

    def add_document(self, document: Document) -> None:
        """Add a Node, our `pools`, or those in fake-gpu-operator's Helm values."""
        try:
            if document.data.get("kind") == "Node":
                self.add_node(_copied_node(document.convert(NodeObject)), document)
            else:
                for pool in _pools_in(document):
                    self._add_pool(pool, document)
        except FileError:
            raise
        except InputError as error:
            raise document.error(str(error), error.value) from error

    def add_node(self, node: Json, source: Row | Document) -> None:
        self._count(node, source)
        self.cluster.nodes.append(node)

    def _add_pool(self, pool: Pool, document: Document) -> None:
        least, first, _ = pool.sizes()
        possible = {self._count(node, document): node for node in pool_nodes(pool, self._like)}
        self.cluster.nodes += list(possible.values())[:first]
        if not pool.max_nodes:
            return
        if any(each.name == pool.name for each in self.cluster.growing):
            raise InputError(f"there are two pools called {pool.name}; rename one", value=pool.name)
        self.cluster.growing.append(GrowingPool(pool.name, possible, least, *pool.delays()))

    def _count(self, node: Json, source: Row | Document) -> str:
        """Count a node against the limits, and return its name."""
        name: str = node["metadata"]["name"]
        if name in self.names:
            raise source.error(f"there are two nodes called {name}; rename one")
        self.names.add(name)
        if len(self.names) > MAX_NODES:
            raise source.error(f"there are more than {MAX_NODES:,} nodes; use fewer")
        parts = node["metadata"]["labels"], node["status"]["capacity"], node["spec"]["taints"]
        self._traits += sum(map(len, parts))
        if self._traits > MAX_TRAITS:
            raise source.error(
                f"the nodes pass {MAX_TRAITS:,} labels, resources and taints in all; use fewer"
            )
        return name


def _pools_in(document: Document) -> Iterable[Pool]:
    if values := _operator_values_key(document.data):
        return document.convert(OperatorValues, values).pools()
    if "pools" not in document.data:
        raise InputError("expected `pools`, a Node manifest, or fake-gpu-operator's values")
    return document.convert(Pools).pools


def _operator_values_key(data: Json) -> str:
    """The key under which fake-gpu-operator's Helm values have `nodePools`, or "" if none does."""
    for key in ("topology", "cluster"):
        if isinstance(data.get(key), dict) and "nodePools" in data[key]:
            return key
    return ""


def pool_nodes(pool: Pool, like: Platform = PLAIN) -> Iterator[Json]:
    """Every node that the pool may have."""
    if not re.fullmatch(_NAME, pool.name):
        raise InputError(
            f"{pool.name!r} cannot begin a node's name; use lower-case letters, digits and dashes",
            value=pool.name,
        )
    resources = {CPU: pool.cpu, MEMORY: pool.memory, PODS: pool.pods, **pool.resources}
    _, _, most = pool.sizes()
    width = len(str(max(most - 1, 0)))
    gpu_labels = pool.gpu_labels()
    gpus = FakeGpus(Metadata(labels=gpu_labels)).allocatable()
    shown, hidden = (gpu_labels, {}) if like.has_discovery(pool) else ({}, gpu_labels)
    common = shown | like.labels(pool) | pool.labels
    if pool.max_nodes:
        common[POOL] = pool.name
    own_keys = {taint.key for taint in pool.taints}
    taints = (*pool.taints, *(t for t in like.gpu_taints if pool.gpus and t.key not in own_keys))
    for index in range(most):
        labels = dict(common)
        labels.setdefault(keys.RACK, f"{pool.name}-rack-{index // pool.nodes_per_rack}")
        node = _node(f"{pool.name}-{index:0{width}}", labels, resources | gpus, taints)
        if hidden:
            node["metadata"]["annotations"] = undiscovered(hidden)
        yield node


def _listed_node(row: Row, index: int) -> Json:
    gpus = row.whole("gpu")
    if gpus > MAX_GPUS:
        raise row.error(f"gpu is {gpus:,}; a node can have at most {MAX_GPUS:,}")
    resources: Quantities = {
        CPU: f"{row.whole('cpu_milli')}m",
        MEMORY: f"{row.whole('memory_mib')}Mi",
        PODS: 10_000,  # The list sets no limit.
        GPU: gpus,
    }
    labels = Pool(1, gpus=gpus, gpu_model=row.cells["model"]).gpu_labels()
    return _node(row.text("sn"), labels | {keys.RACK: f"rack-{index // 8}"}, resources)


def _copied_node(node: NodeObject) -> Json:
    if not node.metadata.name:
        raise InputError("it has no metadata.name")
    resources = node.status.allocatable or node.status.capacity
    copy = _node(node.metadata.name, node.metadata.labels, resources, node.spec.taints)
    copy["spec"]["unschedulable"] = node.spec.unschedulable
    return copy


def _node(
    name: str, labels: dict[str, str], resources: Quantities, taints: tuple[TaintSpec, ...] = ()
) -> Json:
    """A fake Node's manifest. Raises InputError for a quantity or taint that cannot be read."""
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
