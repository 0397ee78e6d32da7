"""One large gang that starts or waits, and evicts nobody."""

import math
import random

from bench.cliffs.objects import (
    HOST,
    ZONE,
    full_nodes,
    gang,
    nodes,
    pinned_to,
    pod,
    rather_apart_from,
    small_jobs,
    spread,
    time_limit,
    together,
)
from bench.cliffs.scene import Scene, at_once, case, each_goes


def pinned_gang(pods, **options):
    """Each pod is tied to a whole node of its own, as by a local volume."""
    return together("g", [pod(f"g-{i}", 8, affinity=pinned_to(i), **options) for i in range(pods)])


def _starts(existing, pods):
    return Scene(existing, [at_once("the gang comes", pods, bound=len(pods))])


def _waits_while_small_jobs_end(existing, pods):
    small = small_jobs()
    return Scene(
        existing + small,
        [
            at_once("the gang comes", pods, waiting=1),
            each_goes("a small job ends", small, waiting=1),
        ],
    )


@case(128, "pods")
def gang_pinned(n):
    return _starts(nodes(n), pinned_gang(n))


@case(128, "pods")
def gang_pinned_waits(n):
    """The last pod's node is busy."""
    return _waits_while_small_jobs_end([*nodes(n), pod("busy", 8, on=n - 1)], pinned_gang(n))


@case(256, "pods")
def gang_anti(n):
    """Two pods would fit on a node, but prefer one each."""
    return _starts(nodes(n), gang("g", [4] * n, affinity=rather_apart_from(app="g")))


@case(256, "pods")
def gang_spread(n):
    return _starts(nodes(n), gang("g", [8] * n, **spread(ZONE, HOST, app="g")))


@case(64, "pods")
def gang_spread_reserves(n):
    """The cluster is full of jobs with time limits, so the gang reserves nodes."""
    pods = gang("g", [8] * n, **spread(ZONE, app="g"))
    existing = full_nodes(4 * n, annotations=time_limit(4 * 3600))
    return Scene(existing, [at_once("the gang comes", pods, waiting=1)])


@case(8, "roles")
def roles(n):
    """Unequal roles of four pods. There are GPUs enough, but no arrangement fits."""
    rng = random.Random(1)
    sizes = [rng.choice((3, 5, 6)) for _ in range(n)]
    pods = [
        pod(f"g-{role}-{i}", gpus, cpu=f"{1000 + role}m")
        for role, gpus in enumerate(sizes)
        for i in range(4)
    ]
    threes, fives, sixes = (4 * sizes.count(gpus) for gpus in (3, 5, 6))
    needed = sixes + fives + math.ceil(max(threes - fives, 0) / 2)
    count = min(4 * sum(sizes) // 8 + 2, needed - 1)
    return _waits_while_small_jobs_end(nodes(count), together("g", pods))
