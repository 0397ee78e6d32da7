"""A new ground for eviction, added in one place as docs/contributing.md describes."""

from gangline.engine.preemption import grounds, policy
from gangline.model.policy import Ground
from gangline.model.stops import Evicted
from tests.support.facts import Scene, node, shape


class SeniorityRule(grounds.Rule):
    """An older gang evicts a younger one. It borrows the name of a ground that exists."""

    ground = Ground.FAIR_SHARE

    @staticmethod
    def is_open_to(census, queue, priority):
        return True

    def candidates(self, columns, bounds):
        return columns["evictable"]

    def allows(self, target):
        is_younger = target.gang.spec.created > self.preemptor.request.position.created
        return grounds.Permit() if is_younger else None


def test_a_rule_in_the_list_is_a_ground_for_eviction(monkeypatch):
    monkeypatch.setattr(policy, "RULES", [*grounds.RULES, SeniorityRule])
    scene = Scene(node("n"))
    scene.gang("old", [], minimum=1)
    scene.gang("young", [shape(8)])
    assert set(scene.decide()) == {"young-0"}
    scene.pod("old-0", shape(8), "old")
    scene.decide(now=1)
    assert scene.stopped == {"young-0": Evicted("ns/old", Ground.FAIR_SHARE)}
    assert set(scene.settle(now=2)) == {"old-0"}
