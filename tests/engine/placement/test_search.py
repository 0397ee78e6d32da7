import random
from collections import Counter

import pytest

from gangline.model.policy import Order
from gangline.model.reasons import NeverFits, NoArrangement
from gangline.model.shape import Spread
from tests.support.facts import Scene, apart, near, node, selecting, shape


def fits_by_brute_force(free, pods):
    if not pods:
        return True
    (gpus, cpus, zone), rest = pods[0], pods[1:]
    for index, (node_gpus, node_cpus, node_zone) in enumerate(free):
        if node_gpus >= gpus and node_cpus >= cpus and zone in (None, node_zone):
            after = [
                *free[:index],
                (node_gpus - gpus, node_cpus - cpus, node_zone),
                *free[index + 1 :],
            ]
            if fits_by_brute_force(after, rest):
                return True
    return False


def test_unequal_pods_are_placed_exactly_when_brute_force_can_place_them():
    verdicts = Counter()
    for seed in range(600):
        draw = random.Random(seed)
        pods = [
            (draw.randint(0, 5), draw.randint(1, 8), draw.choice([None, None, None, "x", "y"]))
            for _ in range(draw.randint(3, 8))
        ]
        count = draw.randint(2, 4)
        gpus, cpus = (sum(pod[part] for pod in pods) // count for part in (0, 1))
        free = [
            (gpus + draw.randint(0, 3), cpus + draw.randint(0, 4), "xy"[i % 2])
            for i in range(count)
        ]
        scene = Scene(*(node(f"n{i}", g, c, {"zone": z}) for i, (g, c, z) in enumerate(free)))
        scene.gang("g", [shape(g, c, on=z and {"zone": z}) for g, c, z in pods])

        expected = fits_by_brute_force(free, pods)
        assert len(scene.decide()) == (len(pods) if expected else 0), f"seed {seed}"
        verdicts[expected] += 1
    assert min(verdicts[True], verdicts[False]) > 150


@pytest.mark.parametrize("copies", [1, 60])
def test_a_perfect_fit_that_best_fit_misses_is_found(copies):
    scene = Scene(*(node(f"n{gpus}-{i}", gpus) for gpus in (7, 8) for i in range(copies)))
    scene.gang("g", [shape(5), shape(4), shape(3), shape(3)] * copies)
    assert len(scene.decide()) == 4 * copies


def test_a_pod_that_can_go_anywhere_leaves_the_only_node_of_one_that_cannot():
    scene = Scene(node("a", labels={"disk": "fast"}), node("b"))
    scene.gang("g", [shape(8), shape(1, on={"disk": "fast"})])
    assert scene.decide() == {"g-0": "b", "g-1": "a"}


def test_an_impossible_arrangement_is_refused_with_its_own_reason():
    scene = Scene(node("a"), node("b"))
    scene.gang("g", [shape(5), shape(5), shape(4)])
    assert scene.decide() == {}
    assert scene.reason("g") == NoArrangement(pods=3, shapes=2)


def test_an_elastic_gang_of_unequal_pods_starts_with_those_that_fit():
    scene = Scene(node("n", gpus=4))
    scene.gang("g", [shape(8), shape(1, on={"no": "where"}), shape(2), shape(2)], minimum=2)
    assert sorted(scene.decide()) == ["g-2", "g-3"]


def racks(*sizes, **policy):
    return Scene(
        *(
            node(f"r{rack}-{i}", labels={"rack": str(rack)})
            for rack, size in enumerate(sizes)
            for i in range(size)
        ),
        **policy,
    )


def test_a_gang_that_must_share_a_rack_finds_the_one_with_room():
    scene = racks(*[2] * 300, 3)
    scene.gang("g", [shape(1, terms=(near("g", "rack"), apart("g")))] * 3)
    assert sorted(scene.decide().values()) == ["r300-0", "r300-1", "r300-2"]


def test_a_launcher_goes_to_the_rack_where_its_workers_can_follow():
    scene = racks(*[1] * 300, 2)
    scene.gang("g", [shape(8, terms=(near("leader", "rack"),))] * 2, minimum=3)
    scene.pod("launcher", shape(cpus=1), "g", labels={"job": "leader"})
    assert {name[:4] for name in scene.decide().values()} == {"r300"}


def test_a_gang_keeps_apart_by_rack():
    scene = racks(3, 3, 3)
    scene.gang("four", [shape(1, terms=(apart("four", "rack"),))] * 4)
    scene.gang("three", [shape(1, terms=(apart("three", "rack"),))] * 3)
    assert sorted(name[:2] for name in scene.decide().values()) == ["r0", "r1", "r2"]
    assert (scene.reason("four").needed, scene.reason("four").fitting) == (4, 3)


def test_spread_holds_within_a_gang():
    scene = racks(3, 1)
    scene.gang("wide", [shape(8, spreads=(Spread(selecting("job", "wide"), "rack"),))] * 4)
    scene.gang("g", [shape(4, spreads=(Spread(selecting("job", "g"), "rack"),))] * 5)
    assert Counter(name[:2] for name in scene.decide().values()) == {"r0": 3, "r1": 2}
    assert scene.reason("wide").fitting == 3


def test_a_waiting_gang_starts_when_the_pod_it_needs_comes_or_the_one_it_shuns_goes():
    scene = racks(2)
    scene.pod("rival", shape(8, terms=(apart("shunned", "rack"),)), node="r0-0")
    scene.gang("follower", [shape(1, terms=(near("cache", "rack"),))])
    scene.gang("shunned", [shape(1)])
    assert scene.decide() == {}
    assert "another pod's anti-affinity" in str(scene.reason("shunned"))

    scene.gang("cache", [shape()])
    assert list(scene.decide()) == ["cache-0", "follower-0"]
    scene.delete("rival")
    assert list(scene.decide()) == ["shunned-0"]


def test_topology_that_no_departure_could_satisfy_is_reported_as_never():
    scene = racks(2, 2)
    scene.gang("unlabelled", [shape(spreads=(Spread(selecting("job", "x"), "zone"),))])
    scene.gang("too-wide", [shape(8, terms=(near("too-wide", "rack"),))] * 3)
    scene.decide()
    assert "4 nodes without the topology label zone" in str(scene.reason("unlabelled"))
    assert (type(scene.reason("too-wide")), scene.reason("too-wide").fitting) == (NeverFits, 2)


def test_a_gang_that_needs_one_rack_is_tried_only_when_one_has_room():
    scene = racks(2, 2, order=Order.GREEDY)
    for name in ("r0-0", "r0-1", "r1-0"):
        scene.pod(name, shape(8), node=name)
    scene.gang("g", [shape(8, terms=(near("g", "rack"),))] * 2)
    scene.decide()
    scene.delete("r0-0")
    assert scene.engine.decide(0) == []  # A try would have brought new numbers.
    scene.delete("r0-1")
    assert sorted(scene.decide().values()) == ["r0-0", "r0-1"]
