"""Like gangs wake one after another, and none sleeps through its chance."""

import random

import pytest

from gangline.model.policy import Order
from gangline.model.shape import Spread
from tests.engine.effort import record_turns
from tests.support.facts import Scene, apart, near, node, queue, selecting, shape

LONER = shape(1, terms=(apart("app"),))


def add_replica(scene, name, pod_shape=LONER, **fields):
    scene.gang(name, [pod_shape], **fields)
    scene.change(f"{name}-0", labels={"job": "app"})


def repelled_replicas(count):
    """Replicas that have room on three nodes, where pods that they shun keep them out."""
    scene = Scene(*map(node, "abc"), order=Order.GREEDY)
    for name in "abc":
        scene.pod(name, shape(1), node=name, labels={"job": "app"})
    for index in range(count):
        add_replica(scene, f"r{index}")
    assert scene.decide() == {}
    return scene


@pytest.mark.parametrize("replicas", [5, 20])
def test_room_for_two_wakes_the_two_oldest_and_one_more(replicas):
    scene = repelled_replicas(replicas)
    turns = record_turns(scene)
    scene.delete("a", "b")
    assert sorted(scene.decide(1)) == ["r0-0", "r1-0"]
    assert turns == ["r0", "r1", "r2"]


def test_the_next_wakes_if_the_first_is_deleted_before_its_turn():
    scene = repelled_replicas(3)
    scene.delete("a")
    scene.engine.decide(1, limit=0)
    scene.delete("r0-0")
    assert scene.decide(1) == {"r1-0": "a"}


def test_a_smaller_gang_does_not_wait_behind_a_larger_one_with_the_same_rules():
    scene = repelled_replicas(0)
    scene.gang("pair", [LONER] * 2)
    for name in ("pair-0", "pair-1"):
        scene.change(name, labels={"job": "app"})
    add_replica(scene, "single")
    scene.decide()
    scene.delete("a")
    assert scene.decide(1) == {"single-0": "a"}


@pytest.mark.parametrize("order", [Order.GREEDY, Order.BACKFILL, Order.STRICT])
def test_no_gang_would_start_if_it_were_woken(order):
    spread = Spread(selecting("job", "app"), "host")
    shapes = [LONER, LONER, shape(2, terms=(near("t", "host"),)), shape(2, spreads=(spread,))]
    starts = 0
    for seed in range(6):
        draw = random.Random(seed)
        scene = Scene(*(node(name, 4) for name in "abc"), queue("q", cap=4), order=order)
        for now in range(50):
            bound = sorted(name for name, pod in scene.pods.items() if pod.node)
            if (kind := draw.random()) < 0.5:
                terms = {"queue": draw.choice(["", "q"]), "time_limit": draw.choice([None, 500])}
                add_replica(scene, f"r{now}", draw.choice(shapes), **terms)
            elif kind < 0.6:
                scene.pod(f"t{now}", shape(), node=draw.choice("abc"), labels={"job": "t"})
            else:
                scene.delete(*draw.sample(bound, min(len(bound), 2)))
            starts += len(scene.decide(now))
            if kind >= 0.5:
                scene.engine.reconsider(scene.gangs)
                assert scene.decide(now) == {}, (seed, now)
    assert starts > 30
