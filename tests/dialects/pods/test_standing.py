"""Which pods lead their jobs, and which are protected apart from their gangs."""

import pytest

from gangline.model.facts import Gang, Pod, Protection
from tests.support.jobs import kai_queue, labelled, pytorch_job
from tests.support.manifests import pod, volcano_group, volcano_pod
from tests.support.world import World

KUBEFLOW, MARK = "training.kubeflow.org/", "gangline.dev/preemptible"
ALLOW, INDEX = "yunikorn.apache.org/allow-preemption", "leaderworkerset.sigs.k8s.io/worker-index"


def taken(world):
    """The pods that the world has newly read, by name, and its last gang."""
    facts = world.reader.take()
    gangs = [each for each in facts if isinstance(each, Gang)]
    return {each.name: each for each in facts if isinstance(each, Pod)}, gangs[-1]


@pytest.mark.parametrize(
    ("key", "leader", "follower"),
    [
        ("spark-role", "driver", "executor"),
        (KUBEFLOW + "replica-type", "master", "worker"),
        (KUBEFLOW + "replica-type", "Chief", "ps"),
        (KUBEFLOW + "job-role", "launcher", "worker"),
        ("ray.io/node-type", "head", "worker"),
        (INDEX, "0", "1"),
        ("volcano.sh/task-spec", "mpimaster", "mpiworker"),
    ],
)
def test_a_label_tells_the_leader(key, leader, follower):
    pods, _ = taken(World(pod("a", labels={key: leader}), pod("b", labels={key: follower})))
    assert (pods["a"].leads, pods["b"].leads) == (True, False)


def test_a_volcano_task_may_be_named_in_an_annotation():
    world = World(volcano_group("g"), volcano_pod("a", "g", "master"), volcano_pod("b", "g", "w"))
    assert [name for name, each in taken(world)[0].items() if each.leads] == ["a"]


def test_the_first_worker_of_a_pytorch_job_leads():
    world = World(pytorch_job("j", 2))
    for index in "01":
        labels = {KUBEFLOW + "replica-type": "worker", KUBEFLOW + "replica-index": index}
        world.apply(world.owned("PyTorchJob", "j", pod(f"w{index}", labels=labels)))
        world.apply(pod(f"stray{index}", labels=labels))
    assert [name for name, each in taken(world)[0].items() if each.leads] == ["w0"]


@pytest.mark.parametrize(
    ("notes", "protection", "preemptible"),
    [
        ({ALLOW: "false"}, Protection.LAST, None),
        ({ALLOW: "true"}, Protection.NONE, None),
        ({ALLOW: "false", MARK: "false"}, Protection.NEVER, False),
        ({"volcano.sh/preemptable": "F"}, Protection.NEVER, False),
        ({"volcano.sh/preemptable": "false", MARK: "true"}, Protection.NONE, True),
    ],
)
def test_a_lone_pods_marks(notes, protection, preemptible):
    pods, gang = taken(World(pod("p", annotations=notes)))
    assert (pods["p"].protection, gang.terms.preemptible) == (protection, preemptible)


def member(name, mark=None, labels=()):
    return labelled(volcano_pod(name, "g"), labels, {MARK: mark} if mark else {})


@pytest.mark.parametrize(
    ("of_group", "of_executor", "preemptible"),
    [(None, None, None), (None, "true", None), (None, "false", False), ("false", None, False)],
)
def test_a_marked_driver_protects_its_gang_only_while_all_are_marked(
    of_group, of_executor, preemptible
):
    group = labelled(volcano_group("g"), annotations={MARK: of_group} if of_group else {})
    world = World(group, member("driver", "false"))
    pods, gang = taken(world)
    assert (pods["driver"].protection, gang.terms.preemptible) == (Protection.NEVER, False)
    world.apply(member("executor", of_executor))
    assert taken(world)[1].terms.preemptible is preemptible


@pytest.mark.parametrize(("mark", "preemptible"), [(None, True), ("false", None)])
def test_kais_default_does_not_override_a_pods_mark(mark, preemptible):
    labels = {"kai.scheduler/queue": "q"}
    pods = member("a", labels=labels), member("b", mark, labels)
    assert (
        taken(World(kai_queue("q"), volcano_group("g"), *pods))[1].terms.preemptible is preemptible
    )
