"""Protected replicas, and the services that replace their pods in place."""

from collections import Counter

import pytest

from gangline.errors import InputError
from gangline.model.explanation import Restraint
from tests.support.deployments import READY, Deployment, is_ready
from tests.support.manifests import node, pod, pod_spec, queue, resource
from tests.support.serving import GRACE, Site
from tests.support.world import World

KEY = "gangline.dev/protected-replicas"
LWS = "leaderworkerset.sigs.k8s.io/"


def api(replicas, protected, gpus=8):
    notes = {KEY: protected}
    return Deployment("api", replicas, gpus, notes=notes, terminationGracePeriodSeconds=GRACE)


def explained(world):
    keys = [each.gang.key for each in world.engine.standings()]
    return {each.gang.name: each for each in world.engine.explain(keys)}


def test_only_the_replicas_beyond_the_minimum_are_evicted_and_why_says_so():
    site = Site(4)
    site.serve(api(4, "2"))
    said = Counter(each.protection.split(" is ")[1] for each in explained(site.world).values())
    assert said == {"protected.": 2, "beyond that, and so": 2}
    safe = site.protected()

    site.train("first", 2, 8, queue="serving")
    site.train("second", 1, 8, queue="serving")

    assert site.runs("first") and not site.runs("second")
    assert len(site.evicted) == 2 and safe.isdisjoint(site.evicted)
    assert [why for _, why in explained(site.world)["second"].protected] == [
        Restraint.PROTECTED_REPLICA
    ]


def test_the_minimum_is_protected_at_every_moment_of_a_rollout_and_after_a_restart():
    site = Site(6)
    service = site.serve(api(4, "2"))

    service.roll()
    for second in range(40):
        site.tick()
        if second == 9:
            before = site.protected()
            site.restart()
            site.world.decide(site.now)
            assert site.protected() == before
        ready = {name for name, each in service.pods.items() if is_ready(each)}
        assert len(site.protected() & ready) == 2
    assert service.is_complete


@pytest.mark.parametrize("text", ["two", "-1", "1.5", "50%", "", "٢", "9" * 5000])
def test_a_bad_value_is_told_and_exposes_no_running_replica(text):
    site = Site(3)
    service = site.serve(api(2, "0"))
    assert not site.protected()

    service.scale(3)
    site.world.edit("Deployment", "api", metadata={"annotations": {KEY: text}})
    made, _ = service.sync(site.now)
    site.world.apply(*made)

    assert not site.world.decide(site.now)
    reason = str(site.world.reason(made[0]["metadata"]["name"]))
    assert reason.startswith(f"Deployment api: {KEY} is ") and "give a number" in reason
    assert len(site.protected()) == 3


def test_a_queue_that_allows_no_protection_overrules_the_service():
    site = Site(1)
    site.world.apply(queue("default", protection="None"))
    site.serve(api(1, "1"))
    (said,) = explained(site.world).values()

    site.train("train", 1, 8, queue="serving")

    assert said.protection.endswith("but its queue allows no protection.")
    assert site.runs("train")


def test_the_protected_replicas_share_nodes_so_that_the_others_free_whole_ones():
    site = Site(2)
    site.serve(api(8, "4", gpus=2))

    site.train("train", 1, 8, queue="serving")

    assert site.runs("train")


def test_a_simulation_reads_the_annotation_on_the_workload(files):
    manifest = Deployment("api", 2, 8).manifest
    manifest["metadata"] = {"name": "api", "annotations": {KEY: "many"}}

    with pytest.raises(InputError, match="give a number of replicas"):
        files.simulate(2, manifest)


def stateful_set(replicas):
    return resource("apps/v1", "StatefulSet", "db", spec={"replicas": replicas})


def start(world, *pods):
    world.apply(*pods)
    bound = world.decide()
    for name in bound:
        world.edit("Pod", name, status=READY)
    return bound


def test_a_stateful_sets_highest_ordinals_share_a_node_also_after_a_rollout():
    world = World(stateful_set(7), *(node(f"n{number}") for number in range(3)), charges=True)
    homes = {}
    for ordinal in range(7):
        homes |= start(world, world.owned("StatefulSet", "db", pod(f"db-{ordinal}", 2)))
    assert list(homes.values()) == ["n0"] * 4 + ["n1"] * 3

    for name in reversed(homes):
        world.delete("Pod", name)
        world.decide()
        assert start(world, world.owned("StatefulSet", "db", pod(name, 2))) == {name: homes[name]}


def group(number):
    labels = {LWS + "name": "llm", LWS + "group-index": str(number)}
    return [
        pod(f"llm-{number}-{each}", 2, labels=labels | {LWS + "worker-index": str(each)})
        for each in range(2)
    ]


def test_a_leader_worker_sets_groups_are_packed_and_protected_whole():
    templates = {"size": 2, "workerTemplate": {"spec": pod_spec(2)}}
    spec = {"replicas": 3, "leaderWorkerTemplate": templates}
    owner = resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "llm", spec=spec)
    world = World(owner, node("a", 4), node("b"), node("c"), charges=True)
    homes = [set(start(world, *group(number)).values()) for number in range(3)]
    assert homes == [{"b"}, {"b"}, {"a"}]

    world.edit("LeaderWorkerSet", "llm", metadata={"annotations": {KEY: "2"}})
    world.decide()

    marks = {each.gang.key.name: each.gang.terms.preemptible for each in world.engine.standings()}
    assert marks == {"llm-0": False, "llm-1": False, "llm-2": True}
