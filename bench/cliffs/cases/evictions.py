"""Urgent work on a full cluster. Each case expects the fewest victims that make room."""

import math

from bench.cliffs.cases.gangs import pinned_gang
from bench.cliffs.objects import (
    HOST,
    PROTECTED,
    RACK,
    URGENT,
    ZONE,
    apart_from,
    fillers,
    full_nodes,
    gang,
    near,
    node,
    nodes,
    passers_by,
    pod,
    rather_apart_from,
    spread,
)
from bench.cliffs.scene import Scene, at_once, case, each_comes, each_goes

_OVER_ZONES = spread(ZONE, app="g")
_IN_ONE_RACK = {"gangline.dev/required-topology": RACK}


def _urgent(gpus, **options):
    return gang("g", gpus, **URGENT, **options)


def _evicts(victims, existing, pods):
    return Scene(existing, [at_once("the gang comes", pods, evicted=victims, waiting=1)])


def _zoned_by_name(count, extra=0):
    """Full nodes whose zones are runs of names, and some idle ones in the first zone."""
    zones = [3 * index // count for index in range(count)] + [0] * extra
    made = [node(index, labels={ZONE: f"z{zone}"}) for index, zone in enumerate(zones)]
    return made + fillers(range(count))


@case(64, "pods")
def gang_launcher_evicts(n):
    """A launcher and its workers, with no constraint."""
    return _evicts(8 * n, full_nodes(4 * n), _urgent([0] + [8] * n))


@case(64, "pods")
def gang_two_sizes_evicts(n):
    """Rollout workers and trainers, with no constraint."""
    sizes = [1, 8] * (n // 2)
    return _evicts(sum(sizes), full_nodes(4 * n), _urgent(sizes))


@case(128, "pods")
def gang_mixed_evicts(n):
    sizes = [5, 3] * (n // 2)
    return _evicts(sum(sizes), full_nodes(n), _urgent(sizes))


@case(64, "pods")
def gang_mixed_soft_evicts(n):
    sizes = [5, 3] * (n // 2)
    return _evicts(sum(sizes), full_nodes(n), _urgent(sizes, affinity=rather_apart_from(app="g")))


@case(64, "pods")
def gang_soft_evicts(n):
    """Each victim has two GPUs, which two pods would rather not share."""
    pods = _urgent([1] * n, affinity=rather_apart_from(app="g"))
    return _evicts(n // 2, full_nodes(n // 2, each=4), pods)


@case(64, "pods")
def gang_anti_evicts(n):
    return _evicts(4 * n, full_nodes(4 * n), _urgent([4] * n, affinity=apart_from(app="g")))


@case(64, "pods")
def gang_shuns_evicts(n):
    """Half of every node's GPUs are free, but the gang will not run beside the jobs there."""
    existing = nodes(4 * n) + fillers(range(4 * n), each=4)
    return _evicts(2 * n, existing, _urgent([4] * n, affinity=apart_from(tier="low")))


@case(64, "pods")
def gang_pinned_evicts(n):
    return _evicts(8 * n, full_nodes(n), pinned_gang(n, **URGENT))


@case(64, "pods")
def gang_zone_evicts(n):
    """Affinity to its own pods keeps the gang in one zone."""
    return _evicts(8 * n, full_nodes(4 * n), _urgent([8] * n, affinity=near(ZONE, app="g")))


@case(64, "pods")
def gang_topology_evicts(n):
    """Annotations keep the gang in one zone, and in few racks."""
    topology = {"gangline.dev/required-topology": ZONE, "gangline.dev/preferred-topology": RACK}
    return _evicts(8 * n, full_nodes(4 * n), _urgent([8] * n, annotations=topology))


@case(64, "pods")
def gang_spread_evicts(n):
    return _evicts(8 * n, full_nodes(4 * n), _urgent([8] * n, **_OVER_ZONES))


@case(64, "pods")
def gang_spread_evicts_hosts(n):
    return _evicts(4 * n, full_nodes(4 * n), _urgent([4] * n, **spread(ZONE, HOST, app="g")))


@case(64, "pods")
def gang_spread_idle_zone(n):
    """One zone is idle, and may take only its third of the gang."""
    existing = nodes(4 * n) + fillers(index for index in range(4 * n) if index % 3)
    return _evicts(8 * (n - math.ceil(n / 3)), existing, _urgent([8] * n, **_OVER_ZONES))


@case(64, "pods")
def gang_spread_small(n):
    """Pods of one GPU. The first nodes by name are all in one zone."""
    return _evicts(n, _zoned_by_name(n // 2), _urgent([1] * n, **_OVER_ZONES))


@case(64, "pods")
def gang_spread_some_free(n):
    """Pods of one GPU, with 32 GPUs free in one zone."""
    victims = n - min(32, math.ceil(n / 3))
    return _evicts(victims, _zoned_by_name(n // 2, extra=4), _urgent([1] * n, **_OVER_ZONES))


@case(64, "pods")
def gang_spread_hopeless(n):
    """One zone's jobs may not be evicted."""
    protected = fillers(range(0, 4 * n, 3), annotations=PROTECTED)
    others = fillers(index for index in range(4 * n) if index % 3)
    return Scene(
        nodes(4 * n) + protected + others,
        [
            at_once("the gang comes", _urgent([8] * n, **_OVER_ZONES), waiting=1),
            each_comes("a later second", passers_by(), waiting=1),
        ],
    )


@case(256, "nodes")
def rack_evicts(n):
    """A launcher and 16 workers need a whole rack."""
    return _evicts(128, full_nodes(n), _urgent([0] + [8] * 16, annotations=_IN_ONE_RACK))


@case(8, "gangs")
def rack_many(n):
    """Each gang needs most of one of 64 racks."""
    running = fillers(range(1024))
    pods = [
        each
        for index in range(n)
        for each in gang(f"g{index}", [8] * 12, annotations=_IN_ONE_RACK, **URGENT)
    ]
    return Scene(
        nodes(1024) + running,
        [
            at_once("the gangs come", pods, evicted=96 * n, waiting=n),
            each_goes("a job ends", running[-24::8], waiting=n),
        ],
    )


@case(100, "pods")
def urgent_sweep(n):
    """Lone pods, each with a search of its own."""
    pods = [pod(f"w-{index}", **URGENT) for index in range(n)]
    return Scene(full_nodes(1000), [at_once("the pods come", pods, evicted=n, waiting=n)])


@case(100, "pods")
def urgent_blocked(n):
    """Lone pods that need two GPUs, where each node can give up only one."""
    protected = fillers(range(1000), each=7, annotations=PROTECTED)
    others = [pod(f"open-{index}", on=index) for index in range(1000)]
    pods = [pod(f"w-{index}", 2, **URGENT) for index in range(n)]
    return Scene(nodes(1000) + protected + others, [at_once("the pods come", pods, waiting=n)])
