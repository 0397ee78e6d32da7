"""Descriptions of fake clusters, as Node manifests: from pools, a node list or real manifests."""

import re
from collections.abc import Iterator
from pathlib import Path

from gangline.dialects.core import keys, nodes
from gangline.dialects.core.objects import Json, Metadata, NodeObject, Quantities, TaintSpec
from gangline.dialects.fake.gpus import FakeGpus
from gangline.errors import InputError
from gangline.inputs.documents import Document, FileError, parse_documents
from gangline.inputs.pools import MAX_GPUS, MAX_NODES, OperatorValues, Pool, Pools
from gangline.inputs.tables import Row, find_table
from gangline.inputs.text import read_text
from gangline.model.quantity import CPU, GPU, MEMORY, PODS, parse_milli

DEFAULT_NODES = 4
MAX_TRAITS = 10_000_000
"""How many labels, resources and taints all nodes may have, since each has its own copy."""
_NODE_LIST = ("sn", "cpu_milli", "memory_mib", "gpu", "model")
_NAME = r"[a-z0-9]([-a-z0-9.]{0,52}[a-z0-9])?"


def cluster_nodes(count: int | None, path: Path | None, default: int = DEFAULT_NODES) -> list[Json]:
    """The nodes that `--nodes` or `--cluster` asks for."""
    if path and count is not None:
        raise InputError("give --nodes or --cluster, not both")
    if path:
        return read_cluster(path)
    if count is not None and not 0 <= count <= MAX_NODES:
        raise InputError(f"--nodes is {count:,}; give a number from 0 to {MAX_NODES:,}")
    return list(pool_nodes(Pool(default if count is None else count)))


def read_cluster(path: Path) -> list[Json]:
    """The Node manifests for a cluster file, which is YAML or a CSV node list."""
    text = read_text(path)
    found: dict[str, Json] = {}
    traits = 0

    def add(node: Json, source: Row | Document) -> None:
        nonlocal traits
        name = node["metadata"]["name"]
        if found.setdefault(name, node) is not node:
            raise source.error(f"there are two nodes called {name}; rename one")
        if len(found) > MAX_NODES:
            raise source.error(f"there are more than {MAX_NODES:,} nodes; use fewer")
        parts = node["metadata"]["labels"], node["status"]["capacity"], node["spec"]["taints"]
        if (traits := traits + sum(map(len, parts))) > MAX_TRAITS:
            raise source.error(
                f"the nodes pass {MAX_TRAITS:,} labels, resources and taints in all; use fewer"
            )

    if table := find_table(path, text, [_NODE_LIST]):
        for row in table.rows():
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


def described_nodes(document: Document) -> Iterator[Json]:
    """The nodes in one document: a Node, our `pools`, or fake-gpu-operator's Helm values."""
    data = document.data
    values = _operator_values_key(data)
    try:
        if data.get("kind") == "Node":
            yield _copied_node(document.convert(NodeObject))
            return
        if not values and "pools" not in data:
            raise InputError("expected `pools`, a Node manifest, or fake-gpu-operator's values")
        pools = (
            document.convert(OperatorValues, values).pools()
            if values
            else document.convert(Pools).pools
        )
        for pool in pools:
            yield from pool_nodes(pool)
    except FileError:
        raise
    except InputError as error:
        raise document.error(str(error), error.value) from error


def _operator_values_key(data: Json) -> str:
    """The key under which fake-gpu-operator's Helm values have `nodePools`, or "" if none does."""
    for key in ("topology", "cluster"):
        if isinstance(data.get(key), dict) and "nodePools" in data[key]:
            return key
    return ""


def pool_nodes(pool: Pool) -> Iterator[Json]:
    if not re.fullmatch(_NAME, pool.name):
        raise InputError(
            f"{pool.name!r} cannot begin a node's name; use lower-case letters, digits and dashes",
            value=pool.name,
        )
    resources = {CPU: pool.cpu, MEMORY: pool.memory, PODS: pool.pods, **pool.resources}
    width = len(str(max(pool.nodes - 1, 0)))
    gpu_labels = pool.gpu_labels()
    gpus = FakeGpus(Metadata(labels=gpu_labels)).allocatable()
    for index in range(pool.nodes):
        labels = gpu_labels | pool.labels
        labels.setdefault(keys.RACK, f"{pool.name}-rack-{index // pool.nodes_per_rack}")
        yield _node(f"{pool.name}-{index:0{width}}", labels, resources | gpus, pool.taints)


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
