"""Gangs follow the Deployments, StatefulSets and LeaderWorkerSets that make their pods."""

from copy import deepcopy

import pytest

from gangline.dialects.core.objects import timestamp
from gangline.dialects.webhook.mutation import mutated
from gangline.model.blockers import QueueMissing
from gangline.model.reasons import PodsMissing
from tests.support.jobs import KUEUE, cluster_queue, flavor, labelled, queued, quota
from tests.support.manifests import GPU, node, pod, pod_spec, queue, resource, volcano_group
from tests.support.world import World

LWS = "leaderworkerset.sigs.k8s.io/"


def replicated(kind, replicas, gpus=2, labels=(), annotations=()):
    meta = {"labels": dict(labels), "annotations": dict(annotations)}
    template = {"metadata": meta, "spec": pod_spec(gpus)}
    return resource("apps/v1", kind, "s", spec={"replicas": replicas, "template": template})


def start(owner, *others):
    """A node of 8 GPUs and two queues. A rival that is older than the owner can be let in later."""
    queues = (*cluster_queue("team", quota({"f": 8})), *cluster_queue("other", quota({"f": 8})))
    rival = pod("rival", 8, schedulingGates=[{"name": "later"}])
    world = World(node("n"), flavor("f"), *queues, *others, rival, charges=True)
    world.apply(mutated(owner, world.reader.store, ["gangline"]))
    return world


def let_rival_in(world):
    world.edit("Pod", "rival", spec={"schedulingGates": []})
    assert not world.decide()


def make(world, kind, *names, gpus=None):
    """Make pods from the owner's template, as its controller does."""
    for name in names:
        template = deepcopy(world.objects[kind, "s"]["spec"]["template"])
        made = resource("v1", "Pod", name, spec=pod_spec(gpus) if gpus else template["spec"])
        made["metadata"] |= template["metadata"]
        made = world.owned(kind, "s", made)
        if kind == "Deployment":
            made["metadata"]["ownerReferences"][0] |= {"kind": "ReplicaSet", "name": "s-7d4"}
            labelled(made, {"pod-template-hash": "7d4"})
        else:
            labelled(made, {"statefulset.kubernetes.io/pod-name": name})
        world.apply(made)


def terminate(world, *names):
    for name in names:
        world.edit("Pod", name, metadata={"deletionTimestamp": timestamp(30)})


def remove(world, *names):
    for name in names:
        world.delete("Pod", name)


def gpus(world, name="team"):
    return world.used(name).get(GPU, 0) // 1000


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(("made_with", "size"), [(4, 2), (1, 3), (0, 3)])
def test_a_stateful_set_scaled_through_nothing_has_its_new_size(made_with, size, restart):
    world = start(queued(replicated("StatefulSet", made_with)))
    first = ["s-0"] if made_with else []
    make(world, "StatefulSet", *first)
    world.decide()
    assert gpus(world) == 2 * made_with
    world.edit("StatefulSet", "s", spec={"replicas": 0})
    remove(world, *first)
    world.decide()
    assert gpus(world) == 0
    world.edit("StatefulSet", "s", spec={"replicas": size})
    make(world, "StatefulSet", "s-0")
    if restart:
        world.restart()
    assert world.decide() == {"s-0": "n"}
    assert gpus(world) == 2 * size


def test_a_stateful_set_that_is_scaled_down_gives_room_back_and_is_not_damaged():
    world = start(queued(replicated("StatefulSet", 4)))
    make(world, "StatefulSet", "s-0", "s-1", "s-2", "s-3")
    world.decide()
    world.edit("StatefulSet", "s", spec={"replicas": 2})
    remove(world, "s-2", "s-3")
    world.apply(queued(pod("next", 4)))
    assert world.decide() == {"next": "n"}
    world.decide(1000)
    assert not world.stopped


@pytest.mark.parametrize("restart", [False, True])
def test_a_stateful_set_that_is_scaled_up_gets_all_of_its_new_pods_or_none(restart):
    world = start(queued(replicated("StatefulSet", 2)), queued(pod("neighbour", 2), "other"))
    make(world, "StatefulSet", "s-0", "s-1")
    assert len(world.decide()) == 3
    world.edit("StatefulSet", "s", spec={"replicas": 4})
    make(world, "StatefulSet", "s-2", "s-3")
    assert world.decide(1) == {}
    if restart:
        world.restart(world.engine.memory(1))
    assert (world.decide(2), world.decide(1000), world.stopped) == ({}, {}, [])
    remove(world, "neighbour")
    assert sorted(world.decide(1001)) == ["s-2", "s-3"]


def test_pods_whose_owner_cannot_be_read_go_by_what_the_webhook_gave_them():
    world = start(queued(replicated("StatefulSet", 3)))
    make(world, "StatefulSet", "s-0")
    del world.objects["StatefulSet", "s"]
    world.restart()
    world.decide()
    assert gpus(world) == 6


def test_pods_that_outlive_their_stateful_set_hold_no_room_for_others():
    world = start(queued(replicated("StatefulSet", 4)))
    make(world, "StatefulSet", "s-0")
    world.decide()
    world.edit("Pod", "s-0", metadata={"ownerReferences": []})
    world.delete("StatefulSet", "s")
    world.decide()
    assert gpus(world) == 2


@pytest.mark.parametrize("kind", ["StatefulSet", "Deployment"])
def test_an_edit_of_the_queue_moves_waiting_pods_and_not_running_ones(kind):
    world = start(queued(replicated(kind, 1), "typo"))
    make(world, kind, "s-0")
    assert not world.decide()
    assert (world.reason("s") or world.reason("s-0")) == QueueMissing("typo", "LocalQueue")
    world.edit(kind, "s", metadata={"labels": {KUEUE + "queue-name": "team"}})
    assert world.decide() == {"s-0": "n"}
    world.edit(kind, "s", metadata={"labels": {KUEUE + "queue-name": "other"}})
    world.decide()
    assert (gpus(world), gpus(world, "other")) == (2, 0)


def test_a_templates_new_queue_and_minimum_reach_the_pods_that_wait():
    def owner(name, minimum):
        labels = {"gangline.dev/gang": "g", "gangline.dev/queue": name}
        return replicated("Deployment", 2, 2, labels, {"gangline.dev/min-pods": minimum})

    world = start(owner("typo", "3"), queue("own"))
    make(world, "Deployment", "a", "b")
    world.edit("Deployment", "s", spec=owner("own", "3")["spec"])
    assert (world.decide(), world.reason("g")) == ({}, PodsMissing(2, 3))
    world.edit("Deployment", "s", spec=owner("own", "2")["spec"])
    assert (len(world.decide()), gpus(world, "own")) == (2, 4)


def test_a_deployments_volcano_minimum_can_be_lowered():
    key = "scheduling.volcano.sh/group-min-member"
    world = start(labelled(replicated("Deployment", 2), annotations={key: "3"}))
    make(world, "Deployment", "a", "b")
    assert not world.decide()
    world.edit("Deployment", "s", metadata={"annotations": {key: "2"}})
    assert len(world.decide()) == 2


OWNERS = {
    "stateful set": queued(replicated("StatefulSet", 2, 4)),
    "lone pods": queued(replicated("Deployment", 2, 4)),
    "gang label": replicated(
        "Deployment", 2, 4, {"gangline.dev/gang": "g"}, {"gangline.dev/min-pods": "2"}
    ),
    "pod group": replicated("Deployment", 2, 4, (), {"scheduling.k8s.io/group-name": "g"}),
}


@pytest.fixture(params=OWNERS)
def rolling(request):
    """An owner whose two pods fill the node while the rival waits, and its kind."""
    owner = OWNERS[request.param]
    world = start(owner, volcano_group("g", minMember=2))
    make(world, owner["kind"], "a", "b")
    assert len(world.decide()) == 2
    let_rival_in(world)
    return world, owner["kind"]


@pytest.mark.parametrize("how", ["at once", "gracefully", "across a restart"])
def test_room_is_kept_while_all_pods_are_replaced(rolling, how):
    world, kind = rolling
    if how != "at once":
        terminate(world, "a", "b")
        if how == "across a restart":
            world.restart()
        assert not world.decide(1)
    remove(world, "a", "b")
    assert not world.decide(2)
    make(world, kind, "c", "d")
    assert world.decide(3) == {"c": "n", "d": "n"}


def test_replacements_that_come_before_the_old_pods_have_gone_get_their_room(rolling):
    world, kind = rolling
    terminate(world, "a", "b")
    make(world, kind, "c", "d")
    assert not world.decide(1)
    remove(world, "a", "b")
    assert world.decide(2) == {"c": "n", "d": "n"}


@pytest.mark.parametrize("end", ["scaled", "deleted", "too late"])
def test_kept_room_is_given_up_once_no_pod_will_come(rolling, end):
    world, kind = rolling
    remove(world, "a", "b")
    assert not world.decide(1)
    if end == "scaled":
        world.edit(kind, "s", spec={"replicas": 0})
    elif end == "deleted":
        world.delete(kind, "s")
    now = 302 if end == "too late" else 2
    assert world.decide(now) | world.decide(now) == {"rival": "n"}


def test_evicted_pods_keep_no_room(rolling):
    world, _ = rolling
    for name in "ab":
        labelled(world.objects["Pod", name], annotations={"gangline.dev/evicted-for": "x/y"})
    terminate(world, "a", "b")
    remove(world, "a", "b")
    assert world.decide(1) == {"rival": "n"}


@pytest.mark.parametrize("kind", ["StatefulSet", "Deployment"])
def test_a_rollout_into_another_queue_waits_in_line(kind):
    world = start(queued(replicated(kind, 1, 8)))
    make(world, kind, "a")
    world.decide()
    let_rival_in(world)
    world.edit(kind, "s", metadata={"labels": {KUEUE + "queue-name": "other"}})
    remove(world, "a")
    assert world.decide(1) == {"rival": "n"}


def test_a_lone_pod_that_has_grown_waits_in_line():
    world = start(replicated("Deployment", 1, 4))
    make(world, "Deployment", "a")
    world.decide()
    let_rival_in(world)
    remove(world, "a")
    make(world, "Deployment", "b", gpus=8)
    assert world.decide(1) == {"rival": "n"}


def group_pods(group):
    labels = {LWS + "name": "s", LWS + "group-index": group}
    return [
        queued(pod(f"s-{group}-{i}", 4, labels=labels | {LWS + "worker-index": i})) for i in "01"
    ]


@pytest.mark.parametrize(("group", "keeps"), [("0", True), ("1", False)])
def test_a_leader_worker_sets_group_keeps_its_room_unless_it_was_a_surge(group, keeps):
    spec = {"leaderWorkerTemplate": {"size": 2, "workerTemplate": {"spec": pod_spec(4)}}}
    owner = resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "s", spec=spec)
    world = start(queued(owner))
    world.apply(*group_pods(group))
    names = world.decide()
    let_rival_in(world)
    remove(world, *names)
    assert world.decide(1) == ({} if keeps else {"rival": "n"})
    world.apply(*group_pods(group))
    assert world.decide(2) == (names if keeps else {})


def test_room_is_held_for_a_last_pod_that_has_a_spread_constraint():
    owner = queued(replicated("Deployment", 1, 8))
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "labelSelector": {}}
    owner["spec"]["template"]["spec"]["topologySpreadConstraints"] = [spread]
    world = start(owner)
    make(world, "Deployment", "s-0")
    assert world.decide()
    remove(world, "s-0")
    let_rival_in(world)
    make(world, "Deployment", "s-1")
    assert list(world.decide()) == ["s-1"]
