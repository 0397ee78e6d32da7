"""Replicas that mind where their siblings are, and the disruption budgets that protect them."""

from bench.cliffs.objects import (
    SERVICE,
    URGENT,
    ZONE,
    apart_from,
    fillers,
    gang,
    manifest,
    nodes,
    passers_by,
    pinned_to,
    pod,
    spread,
)
from bench.cliffs.scene import Scene, at_once, case, each_comes, each_goes


def _replicas(count, **spec):
    """Their names are in the order of their turns."""
    return [pod(f"web-{i:05}", labels={"app": "web"}, **SERVICE, **spec) for i in range(count)]


@case(250, "pods")
def statefulset(n):
    """Each pod is tied to a node, and shuns its siblings."""
    pods = [
        pod(f"db-{i}", labels={"app": "db"}, affinity=pinned_to(i) | apart_from(app="db"))
        for i in range(n)
    ]
    return Scene(nodes(n), [at_once("the pods come", pods, bound=n)])


@case(400, "waiting replicas")
def deployment_waits(n):
    """There are two replicas for each node, and they shun each other."""
    pods = _replicas(2 * n, affinity=apart_from(app="web"))
    return Scene(
        nodes(n),
        [
            at_once("the replicas come", pods, bound=n, waiting=n),
            each_goes("a replica goes", pods[:3], bound=3, waiting=n - 3),
        ],
    )


@case(400, "replicas")
def deployment_spread(n):
    """One of three zones is full, so each GPU that is freed there lets three replicas start."""
    running = fillers(range(0, n, 3), each=1, gpus=8)
    pods = _replicas(n, **spread(ZONE, app="web"))
    later = min(3 * 8 * 3, n - 2)
    return Scene(
        nodes(n) + running,
        [
            at_once("the replicas come", pods, bound=2, waiting=n - 2),
            each_goes("a job ends", running[:3], bound=later, waiting=n - 2 - later),
        ],
    )


def _blocked_by_budgets(count, max_unavailable, urgent):
    """Services of eight pods fill the nodes, and each has a budget."""
    existing = nodes(count)
    for index in range(count):
        name = f"s{index}"
        labels = {"app": name}
        spec = {"maxUnavailable": max_unavailable, "selector": {"matchLabels": labels}}
        existing.append(manifest("policy/v1", "PodDisruptionBudget", name, spec=spec))
        existing += [
            pod(f"{name}-{i}", on=(index + i) % count, labels=labels, **SERVICE) for i in range(8)
        ]
    return Scene(
        existing,
        [
            at_once("the first try", urgent, waiting=1),
            each_comes("a later second", passers_by(), waiting=1),
        ],
    )


@case(250, "budgets")
def budgets(n):
    """No budget allows anything, and one pod wants a node."""
    return _blocked_by_budgets(n, 0, [pod("urgent", 8, **URGENT)])


@case(250, "budgets")
def budgets_one(n):
    """The budgets could clear an eighth of the nodes, and a gang wants a quarter."""
    return _blocked_by_budgets(n, 1, gang("g", [8] * (n // 4), **URGENT))
