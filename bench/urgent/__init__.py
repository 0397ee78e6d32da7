"""A wave of urgent gangs that must evict, on a real API server: Gangline, Volcano and KAI."""

import uvloop

from bench.results import Result
from bench.urgent.contenders import gangline, kai, volcano
from bench.urgent.contest import contest
from bench.urgent.workload import FULL_SIZE, Workload

PATIENCE = 180
_PEERS = tuple(peer for peer in (volcano, kai) if peer.IS_SUPPLIED)

_LEAST_SPEEDUP = 3


def run(size=FULL_SIZE, patience=PATIENCE):
    workload = Workload(size)
    yield Result(
        f"Urgent wave on {size.nodes:,} full nodes, in {size.queues} queues",
        f"{_count(workload.urgent)}, against {_count(workload.running)}",
    )
    ours = uvloop.run(contest(gangline, workload, patience))
    is_sound = not (ours.overbooked or ours.outcome.scattered or ours.outcome.partial)
    yield Result(
        "Gangline, on the wave",
        _describe(ours, size),
        "all start, and no rule is broken",
        is_sound and ours.outcome.started == size.urgent,
    )
    theirs = {}
    for peer in _PEERS:
        theirs[peer.NAME] = uvloop.run(contest(peer, workload, patience))
        yield Result(f"{peer.NAME}, on the wave", _describe(theirs[peer.NAME], size))
    if theirs:
        yield _speed(ours, min(theirs.values(), key=lambda score: score.seconds))
    for name, score in theirs.items():
        yield _evictions(ours, name, score)


def _count(gangs):
    pods, gpus = sum(gang.size for gang in gangs), sum(gang.gpus for gang in gangs)
    return f"{len(gangs):,} gangs ({pods:,} pods, {gpus:,} GPUs)"


def _describe(score, size):
    outcome = score.outcome
    ending = "all bound in" if score.finished else "not finished after"
    return (
        f"{ending} {score.seconds:.1f} s; {outcome.started} of {size.urgent} gangs started; "
        f"{outcome.evicted_pods:,} pods ({outcome.evicted_gpus:,} GPUs) evicted; "
        f"{score.wave_cpu:.1f} s of CPU in the wave, {score.total_cpu:.1f} s in all; "
        f"{score.megabytes:.0f} MB; {score.overbooked} nodes overbooked, "
        f"{outcome.scattered} gangs across racks, {outcome.partial} left partial"
    )


def _speed(ours, theirs):
    ratio = theirs.seconds / ours.seconds
    measured = f"{ratio:.1f}x" if theirs.finished else f"over {ratio:.1f}x"
    return Result(
        "The wave's speed, against the faster peer",
        measured if ours.finished else "not finished",
        f"at least {_LEAST_SPEEDUP}x",
        ours.finished and ratio >= _LEAST_SPEEDUP,
    )


def _evictions(ours, name, theirs):
    """A peer that has not finished has more to evict, so a lower count of its own says nothing."""
    evicted, most = ours.outcome.evicted_pods, theirs.outcome.evicted_pods
    met = ours.finished and evicted <= most
    return Result(
        f"Pods evicted for the wave, against {name}",
        f"{evicted:,}",
        f"at most {name}'s {most:,}" + ("" if theirs.finished else " so far"),
        met if met or theirs.finished else None,
    )
