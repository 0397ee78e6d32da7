"""The same objects give the same facts, in whatever order the watches bring them."""

from itertools import permutations

from gangline.model.facts import Gang, Pod
from gangline.model.policy import Queue
from gangline.model.quota import REQUESTED_GPUS
from gangline.records.state import State, as_records
from tests.support.jobs import KUEUE, job_set, labelled, mpi_job, queued, replicated_job
from tests.support.manifests import GPU, job, pod, priority_class, resource
from tests.support.world import World

YUNIKORN = "yunikorn.apache.org/"


def facts_in_every_order(world):
    """The gangs, pods and queues, which must not depend on the order or on passes in between."""
    results = []
    for order in permutations(world.objects.values()):
        other, state = World(), State()
        for manifest in order:
            other.apply(manifest)
            state.apply(as_records(other.reader.take()))
        found = [sorted((each for each in state if isinstance(each, Gang)), key=str)]
        found.append({each.name: each.gang.name for each in state if isinstance(each, Pod)})
        found.append({each.name: dict(each.cap) for each in state if isinstance(each, Queue)})
        results.append(found)
    assert all(each == results[0] for each in results)
    return results[0]


def namespace(labels=(), annotations=()):
    return labelled(resource("v1", "Namespace", "default"), labels, annotations)


def test_a_namespaces_quota_reaches_a_pod_that_was_seen_first():
    home = namespace(annotations={YUNIKORN + "namespace.quota": f'{{"{GPU}": "1"}}'})
    world = World(home, pod("p", 8, labels={"applicationId": "a"}))
    (gang,), _, caps = facts_in_every_order(world)
    assert (gang.terms.queue, caps["root.default"]) == ("root.default", {REQUESTED_GPUS: 1000})


def test_a_queue_that_a_job_may_not_make_is_not_left_behind():
    home = namespace({"gangline.dev/queue": "team"})
    world = World(home, pod("p", 8, labels={YUNIKORN + "queue": "root.free"}))
    (gang,), _, caps = facts_in_every_order(world)
    assert (gang.terms.queue, caps) == ("", {})


def test_a_pod_joins_its_top_job_though_the_job_between_came_first():
    world = World(job_set("set", replicated_job("w", 1)))
    world.apply(world.owned("JobSet", "set", job("child", 1)))
    world.add_job_pod("child", "p")
    gangs, pods, _ = facts_in_every_order(world)
    assert ([each.key.name for each in gangs], pods) == (["set"], {"p": "set"})


def test_a_pod_joins_the_parent_that_its_job_names_by_annotation():
    child = job("child", 1, annotations={KUEUE + "parent-workload": "mpi"})
    world = World(mpi_job("mpi", 1), child)
    world.add_job_pod("child", "p")
    assert facts_in_every_order(world)[1] == {"p": "mpi"}


def test_the_lowest_of_several_default_priority_classes_counts():
    classes = (priority_class(f"c{value}", value, globalDefault=True) for value in (7, 3))
    (gang,), _, _ = facts_in_every_order(World(*classes, queued(job("j", 1, suspend=True))))
    assert gang.priority == 3
