"""Services hold no more nodes than they need, whatever their controllers do."""

import math
import os
from collections import Counter
from random import Random

import pytest

from gangline.dialects.reader.deletion_cost import COST
from gangline.model.facts import Node
from gangline.model.policy import Policy
from gangline.sim.simulation import Simulation
from tests.support.deployments import Deployment, SimulatedService
from tests.support.manifests import GPU
from tests.support.serving import GRACE, Site

SEEDS = range(int(os.environ.get("GANGLINE_TEST_SEEDS", "12")))
LIMITS = [(1, 0), (0, 1), (1, 1), (2, 0), (3, 2), ("25%", "25%"), ("50%", 0), ("100%", 0)]
HALF_A_CARD = {"gangline.dev/gpu-fraction": "0.5"}


def service(name, replicas, gpus, limits=("25%", "25%"), **fields):
    fields = {"queue": "serving", "terminationGracePeriodSeconds": GRACE, **fields}
    if gpus < 1:
        gpus, fields["notes"] = 0, HALF_A_CARD
    return Deployment(name, replicas, gpus, surge=limits[0], unavailable=limits[1], **fields)


def play(site, chance, deployment, most):
    """One random change to the service, played to its end. Returns which it was."""
    step = chance.choice(["roll", "roll", "scale", "scale", "undo", "roll over"])
    if step == "scale":
        deployment.scale(chance.randint(1, most))
    else:
        deployment.roll()
    if step in ("undo", "roll over"):
        for _ in range(chance.randint(1, 14)):
            site.tick()
        deployment.undo() if step == "undo" else deployment.roll()
    if chance.random() < 0.3:
        site.tick()
        site.restart()
    site.settle()
    assert deployment.is_complete
    return step


@pytest.mark.parametrize("seed", SEEDS)
def test_after_rollouts_and_scalings_a_service_holds_the_fewest_nodes_and_training_runs(seed):
    chance = Random(seed)
    gpus, limits = chance.choice([0.5, 1, 2, 2, 4, 4, 8]), chance.choice(LIMITS)
    site, most = Site(7, chance=chance), int(min(24 // gpus, 20))
    api = site.serve(service("api", chance.randint(1, most), gpus, limits))
    # This fits beside the service at its largest, but not beside one node more.
    site.train("train", 7 - math.ceil(most * gpus / 8), 8)
    steps, spare = [], 0
    for _ in range(4):
        steps.append(play(site, chance, api, most))
        # With three revisions at once, the Deployment and not the cost decides which pods go.
        spare = {"roll over": 1, "roll": 0}.get(steps[-1], spare)

        held = Counter(site.nodes_of("api"))
        assert len(held) <= math.ceil(api.replicas * gpus / 8) + spare, (steps, held)
        assert site.runs("train") or spare, steps
    assert site.longest_wait <= GRACE


@pytest.mark.parametrize("seed", SEEDS)
def test_a_service_adds_no_more_nodes_to_the_others_than_it_needs_alone(seed):
    chance = Random(seed)
    site, sizes = Site(12, chance=chance), {name: chance.choice([1, 2, 4, 8]) for name in "abc"}
    services = [site.serve(service(n, 2, sizes[n], chance.choice(LIMITS))) for n in sizes]
    for _ in range(4):
        changed = chance.choice(services)
        step = play(site, chance, changed, most=min(16 // sizes[changed.name], 8))

        others = set(site.nodes_of(*(each.name for each in services if each is not changed)))
        own = set(site.nodes_of(changed.name)) - others
        if step == "roll":
            assert len(own) <= math.ceil(changed.replicas * sizes[changed.name] / 8)
    assert not site.evicted


def test_training_resumes_after_the_rollout_that_evicted_it():
    site = Site(4, guarantee=16)
    api = site.serve(service("api", 2, 4))
    site.train("train", 3, 8)

    api.roll()
    site.settle()

    assert len(site.evicted) == 3 and site.runs("train")
    assert len(set(site.nodes_of("api"))) == 1


@pytest.mark.parametrize("movable", [False, True])
def test_a_surge_that_parts_two_services_is_undone_only_if_a_replica_may_be_moved(movable):
    site = Site(4)
    notes = {"gangline.dev/movable": "true"} if movable else {}
    first, _ = (site.serve(service(name, 1, 4, notes=notes)) for name in "ab")
    site.train("train", 3, 8)
    site.now += 3600

    first.roll()
    site.settle()
    assert site.runs("train") == movable

    if not movable:
        first.roll()
        site.settle()
    assert site.runs("train") and site.nodes_of("a") == site.nodes_of("b")


def test_a_rollout_with_no_surge_evicts_nothing():
    site = Site(4)
    api = site.serve(service("api", 4, 4, (0, 1)))
    site.train("train", 2, 8)

    api.roll()
    site.settle()

    assert api.is_complete and not site.evicted


def test_services_share_nodes_rather_than_fill_the_gaps_beside_jobs():
    site = Site(3)
    site.train("small", 1, 7)
    site.serve(service("a", 1, 2))
    site.serve(service("b", 1, 1))

    assert site.nodes_of("a") == site.nodes_of("b") != site.nodes_of("small")


def test_a_new_replica_evicts_beside_its_service_though_that_loses_more_work():
    site = Site(2)
    api = site.serve(service("api", 1, 4))
    for name in ("old", "young", "younger"):
        site.train(name, 1, 4)
        site.now += 1000

    api.scale(2)
    site.settle()

    assert len(set(site.nodes_of("api"))) == 1
    assert [name.partition("-")[0] for name in site.evicted] == ["old"]


def test_packing_evicts_neither_a_higher_priority_nor_when_there_is_room():
    site = Site(2)
    api = site.serve(service("api", 1, 4))
    site.train("urgent", 1, 4, template={"priority": 100})
    site.train("idle", 1, 4)

    for replicas in (2, 3):
        api.scale(replicas)
        site.settle()

        assert [name.partition("-")[0] for name in site.evicted] == ["idle"] * (replicas - 2)


def test_a_replica_does_not_wait_long_for_an_old_one_while_a_node_is_free():
    site = Site(3)
    api = site.serve(service("api", 2, 4, terminationGracePeriodSeconds=300))
    api.scale(1)
    site.tick()

    api.scale(2)
    site.settle()

    assert site.longest_wait == 0


SELF = {"labelSelector": {"matchLabels": {"app": "api"}}, "topologyKey": "kubernetes.io/hostname"}
SHUNNING = [{"weight": 1, "podAffinityTerm": SELF}]


@pytest.mark.parametrize(
    "wish",
    [
        {"topologySpreadConstraints": [SELF | {"maxSkew": 1, "whenUnsatisfiable": when}]}
        for when in ("DoNotSchedule", "ScheduleAnyway")
    ]
    + [
        {"affinity": {"podAntiAffinity": {f"{how}DuringSchedulingIgnoredDuringExecution": terms}}}
        for how, terms in (("required", [SELF]), ("preferred", SHUNNING))
    ],
)
def test_a_users_wish_to_spread_wins(wish):
    site = Site(4)
    api = site.serve(service("api", 3, 1, (1, 0), **wish))
    api.roll()
    site.settle()

    assert len(set(site.nodes_of("api"))) == 3
    assert not any(COST in pod["metadata"]["annotations"] for pod in site.pods())


def test_a_users_own_deletion_cost_is_kept_and_decides():
    site = Site(3)
    api = site.serve(service("api", 3, 4))
    assert all(COST in pod["metadata"]["annotations"] for pod in site.pods())
    last = min(api.pods.values(), key=lambda pod: int(pod["metadata"]["annotations"][COST]))
    last["metadata"]["annotations"][COST] = "1"
    site.world.apply(last)
    site.settle()
    notes = [pod["metadata"]["annotations"] for pod in site.pods()]
    assert [each[COST] for each in notes if COST in each] == ["1"]

    api.scale(1)
    site.settle()

    assert list(api.pods) == [last["metadata"]["name"]]


def test_a_simulation_plays_a_service_that_scales_and_rolls():
    nodes = [Node(f"n{number}", {GPU: 8, "pods": 110}) for number in range(4)]
    simulation, api = Simulation(nodes, Policy()), Deployment("api", 2, 4)
    script = [(1000, lambda: api.scale(6)), (2000, api.roll), (3000, lambda: api.scale(2))]

    simulation.replay([SimulatedService(api, script, simulation.engine)])

    assert api.is_complete and len(simulation.runs) == 12
    assert len({run.placement.node for run in simulation.runs if run.end is None}) == 1
