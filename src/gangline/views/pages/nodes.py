"""The list of nodes, and one node with the jobs on it."""

import re
from collections import defaultdict

from msgspec import Struct

from gangline.dialects.core import keys
from gangline.errors import NotFoundError
from gangline.model.cards import totals
from gangline.model.decisions import CardState, NodeStatus
from gangline.model.facts import Gang, GangKey, Node, Pod
from gangline.model.sizes import gpus_of
from gangline.views.jobs import Job, keyed_jobs, with_estimates
from gangline.views.pages.paging import Extent, Search
from gangline.views.view import View

_RACK_LABELS = (
    keys.RACK,
    "network.topology.nvidia.com/leaf",
    "topology.kubernetes.io/rack",
    "cloud.google.com/gce-topology-subblock",
    "topology.k8s.aws/network-node-layer-3",
    "nvidia.com/gpu.clique",
    "topology.kubernetes.io/zone",
)


class ModelRow(Struct, frozen=True):
    """The cards of one GPU model, by state."""

    model: str
    nodes: int
    cards: dict[CardState, int]


class ListedNode(Struct, frozen=True):
    """A node in the list."""

    status: NodeStatus
    rack: str
    jobs: int


class Nodes(Struct, frozen=True):
    """One page of the nodes, and the totals of all of them."""

    now: float
    foreign: bool
    models: list[ModelRow]
    nodes: list[ListedNode]
    extent: Extent


class Tenant(Struct, frozen=True):
    """A job on a node, with the pods and GPUs that it has there."""

    job: Job
    pods: int
    gpus: float


class OtherPod(Struct, frozen=True):
    """A pod that has GPUs, and is no part of a listed job."""

    namespace: str
    name: str
    gpus: float


class NodeDetails(Struct, frozen=True):
    """A node's page."""

    now: float
    foreign: bool
    node: ListedNode
    tenants: list[Tenant]
    other_pods: list[OtherPod]
    reserved_for: list[Job]


def node_list(view: View, search: Search) -> Nodes:
    statuses = sorted(view.engine.nodes(), key=lambda node: natural_order(node.name))
    racks = {each.name: rack_of(each) for each in view.records if isinstance(each, Node)}
    nodes, extent = search.page(
        "page",
        statuses,
        lambda node: " ".join(
            (node.name, node.gpu_model, racks.get(node.name, ""), node.state, *set(node.cards))
        ),
    )
    pods = _pods_by_job(view, {node.name for node in nodes})
    rows = [
        ListedNode(node, racks.get(node.name, ""), len(pods[node.name].keys() - {None}))
        for node in nodes
    ]
    return Nodes(view.now, view.foreign, model_rows(statuses), rows, extent)


def node_details(view: View, name: str) -> NodeDetails:
    status = next((each for each in view.engine.nodes() if each.name == name), None)
    node = next((r for r in view.records if isinstance(r, Node) and r.name == name), None)
    if not (status and node):
        raise NotFoundError(f"there is no node {name}")
    jobs = dict(with_estimates(view, keyed_jobs(view, "", recent=0)))
    tenants, others = [], []
    for key, pods in _pods_by_job(view, {name})[name].items():
        gpus = [gpus_of(pod.shape, node) for pod in pods]
        if key and key in jobs:
            tenants.append(Tenant(jobs[key], len(pods), sum(gpus)))
        else:
            others += [OtherPod(p.namespace, p.name, n) for p, n in zip(pods, gpus, strict=True)]
    tenants.sort(key=lambda each: (-each.gpus, each.job.namespace, each.job.name))
    holders = {each.gang.sweep or each.gang.key for each in view.standings if name in each.reserved}
    return NodeDetails(
        view.now,
        view.foreign,
        ListedNode(status, rack_of(node), len(tenants)),
        tenants,
        [each for each in others if each.gpus],
        [job for key, job in jobs.items() if key in holders],
    )


def model_rows(nodes: list[NodeStatus]) -> list[ModelRow]:
    by_model: defaultdict[str, list[NodeStatus]] = defaultdict(list)
    for node in nodes:
        if node.cards:
            by_model[node.gpu_model].append(node)
    return [ModelRow(model, len(own), totals(own)) for model, own in sorted(by_model.items())]


def rack_of(node: Node) -> str:
    """The node's rack label, or the nearest thing to one."""
    return next(filter(None, map(node.labels.get, _RACK_LABELS)), "")


def natural_order(name: str) -> tuple[str, str]:
    """A sort key that puts `node-2` before `node-10`."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name), name


def _pods_by_job(
    view: View, nodes: set[str]
) -> defaultdict[str, defaultdict[GangKey | None, list[Pod]]]:
    """The live pods on each of these nodes, by their job. A sweep is one job."""
    sweeps = {each.key: each.sweep for each in view.records if isinstance(each, Gang)}
    found: defaultdict[str, defaultdict[GangKey | None, list[Pod]]]
    found = defaultdict(lambda: defaultdict(list))
    for pod in view.records:
        if isinstance(pod, Pod) and pod.node and pod.node in nodes and not pod.finished:
            found[pod.node][(pod.gang and sweeps.get(pod.gang)) or pod.gang].append(pod)
    return found
