"""Sparing victims: plans are judged by brute force, and their cost grows with their size."""

import random
from collections import Counter
from itertools import count, permutations

import pytest

from gangline.model.facts import Locality, Pod
from gangline.model.quantity import GPU
from gangline.model.shape import HostPort, Share, Spread
from tests.engine import recount
from tests.engine.effort import run_on, steps_of
from tests.support.facts import Scene, apart, key, near, node, selecting, shape

SPREAD = Spread(selecting("job", "g"), "zone")
RULES = {
    "none": {},
    "spread": {"spreads": (SPREAD,)},
    "spread of others": {"spreads": (Spread(selecting("job", "t"), "zone"),)},
    "together": {"terms": (near("g", "zone"),)},
    "near others": {"terms": (near("t", "zone"),)},
    "apart": {"terms": (apart("g"),)},
    "off their nodes": {"terms": (apart("t"),)},
    "off their zones": {"terms": (apart("t", "zone"),)},
    "port": {"ports": (HostPort(80),)},
}
VICTIMS_RULES = [{}] * 6 + [
    {"terms": (apart("g"),)},
    {"terms": (apart("g", "zone"),)},
    {"ports": (HostPort(80),)},
]


def sized(draw, rule):
    if draw.random() < 0.2:
        return shape(cpus=1, share=Share(milli=500), **rule)
    return shape(draw.choice([1, 1, 2, 3]), 1, **rule)


class Case:
    """Four crowded nodes in two zones, and an urgent gang of one or two roles."""

    def __init__(self, seed):
        draw, self._cards = random.Random(seed), count(100)
        self.nodes = {
            name: node(name, 4, labels={"zone": zone}, gpu_mib=16000)
            for name, zone in zip("abcd", "xxyy", strict=True)
        }
        self.scene, self.running = Scene(*self.nodes.values()), []
        for index in range(16):
            labels = {"job": draw.choice(["t", "g", "u", "u", "u"])}
            pod = Pod(f"v{index}", "ns", "", sized(draw, draw.choice(VICTIMS_RULES)), labels)
            self._run_if_it_fits(pod, draw.choice("abcd"))
        self.rules = draw.choices(list(RULES), k=draw.randint(1, 2))
        roles = [sized(draw, RULES[rule]) for rule in self.rules]
        shapes = [each for each in roles for _ in range(draw.randint(1, 4 // len(roles)))]
        self.in_one_zone = draw.random() < 0.2
        localities = (Locality("zone"),) if self.in_one_zone else ()
        self.scene.gang("g", shapes, priority=5, localities=localities)
        self.pods = [pod for pod in self.scene.pods.values() if pod.gang == key("g")]

    def _run_if_it_fits(self, pod, name):
        for devices in self._card_choices(pod, name, self.running):
            if not recount.violation(pod, name, devices, self.nodes, self.running):
                self.running.append((pod, name, devices))
                run_on(self.scene, name, pod.uid, pod.shape, labels=pod.labels, devices=devices)
                return

    def _card_choices(self, pod, name, others):
        if not pod.shape.share:
            return [tuple(next(self._cards) for _ in range(pod.shape.request(GPU)))]
        shared = {cards for each, where, cards in others if where == name and each.shape.share}
        return [*sorted(shared), (next(self._cards),)]

    def has_room(self, others):
        zones = ["ab", "cd"] if self.in_one_zone else ["abcd"]
        return any(self._fits(self.pods, names, others) for names in zones)

    def _fits(self, pods, names, others):
        return not pods or any(
            not recount.violation(pod, name, devices, self.nodes, others)
            and self._fits(
                [p for p in pods if p is not pod], names, [*others, (pod, name, devices)]
            )
            for pod in {pod.shape: pod for pod in pods}.values()
            for name in names
            for devices in self._card_choices(pod, name, others)
        )

    def is_placed_by_the_rules(self, others):
        """Whether there is an order in which the gang's pods could have been bound."""
        pods = [self.scene.pods[pod.uid] for pod in self.pods]
        placed = [(pod, pod.node, pod.devices) for pod in pods]
        zones = {self.nodes[pod.node].labels["zone"] for pod in pods}
        return (len(zones) == 1 or not self.in_one_zone) and any(
            not any(
                recount.violation(*each, self.nodes, [*others, *order[:index]])
                for index, each in enumerate(order)
            )
            for order in permutations(placed)
        )


def check(seed, seen):
    case = Case(seed)
    scene = case.scene
    scene.decide(1000)
    if not (victims := [each for each in case.running if each[0].uid in scene.stopped]):
        return
    staying = [each for each in case.running if each not in victims]
    scene.delete(*scene.stopped)
    assert len(scene.decide(1000)) == len(case.pods), "it does not start"
    assert len(scene.stopped) == len(victims), "it evicts again"
    assert case.is_placed_by_the_rules(staying), "it breaks a rule"
    for victim in victims:
        assert not case.has_room([*staying, victim]), f"{victim[0].uid} could have stayed"
    assert scene.engine.audit(scene.pods.values()) == []
    seen.update(case.rules)


@pytest.mark.parametrize(
    "seeds", [range(80), pytest.param(range(80, 800), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_a_preemptor_starts_by_the_rules_and_needs_each_of_its_victims(seeds):
    seen = Counter()
    for seed in seeds:
        try:
            check(seed, seen)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert seen.keys() == RULES.keys()


@pytest.mark.parametrize(
    "roles",
    [
        [shape(8, spreads=(SPREAD,))],
        [shape(3), shape(5)],
        [shape(gpus, terms=(apart("g", weight=5),)) for gpus in (3, 5)],
    ],
    ids=["spread", "mixed", "mixed and rather apart"],
)
def test_a_plan_for_four_times_the_pods_takes_at_most_six_times_the_steps(roles, monkeypatch):
    # The allowance for whole new arrangements is a constant, which would hide the growth here.
    monkeypatch.setattr("gangline.engine.preemption.reprieve._STEPS_FOR_NEW_ARRANGEMENTS", 0)

    def steps(pods):
        scene = Scene(*(node(f"n{i}", labels={"zone": "xyz"[i % 3]}) for i in range(2 * pods)))
        for index in range(8 * pods):
            run_on(scene, f"n{index // 4}", f"v{index}", shape(2))
        scene.decide()
        scene.gang("g", roles * (pods // len(roles)), priority=5)
        taken = steps_of(scene, 1000)
        assert scene.stopped
        return taken

    assert steps(24) <= 6 * steps(6)


def test_a_gang_does_not_count_its_own_holds_to_even_its_spread():
    scene = Scene(node("a", labels={"zone": "x"}), node("b", labels={"zone": "y"}))
    run_on(scene, "a", "victim", shape(8))
    scene.gang("g", [shape(1, spreads=(SPREAD,))], priority=5)
    scene.pod("peer", shape(), node="b", labels={"job": "g"})
    assert (scene.decide(1000), list(scene.stopped)) == ({}, ["victim"])
    assert "a" in scene.settle(1000).values()


def test_a_victim_is_spared_if_a_later_one_draws_the_gang_to_another_zone():
    check(364, seen := Counter())
    assert seen == {"together": 1}
