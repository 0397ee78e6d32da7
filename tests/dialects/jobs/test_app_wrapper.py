"""AppWrappers, whose components are all one gang."""

import pytest

from gangline.model.facts import Pod
from tests.support.family import app_wrapper, leader_worker_set, spark_application
from tests.support.jobs import cluster_queue, flavor, mpi_job, pytorch_job, queued, quota, template
from tests.support.manifests import job, node, pod, resource
from tests.support.world import World

HOUR = 3600
WRAPPED = {"workload.codeflare.dev/appwrapper": "w"}
LWS = "leaderworkerset.sigs.k8s.io/"


def deployment(name, replicas, gpus):
    spec = {"replicas": replicas, "template": template(gpus)}
    return resource("apps/v1", "Deployment", name, spec=spec)


def declared(component, **paths):
    sets = [{"path": path, "replicas": replicas} for path, replicas in paths.items()]
    return {"template": component, "podSets": sets}


CUSTOM = resource("example.com/v1", "Thing", "t", spec={"parts": [{"pods": template(2)}]})


@pytest.mark.parametrize(
    ("components", "size"),
    [
        ([job("j", 2, 1), resource("v1", "Service", "s")], (2, 2)),
        ([pod("p", 1), deployment("d", 3, 2)], (4, 7)),
        ([pytorch_job("t", 2), spark_application("s")], (6, 40)),
        ([declared(CUSTOM, **{"template.spec.parts[0].pods": 5})], (5, 10)),
    ],
)
def test_the_gang_has_the_pods_of_every_component(files, components, size):
    (gang,) = files.check(app_wrapper("w", *components)).gangs
    assert (gang.kind, gang.minimum, gang.gpus) == ("AppWrapper", *size)


@pytest.mark.parametrize(
    ("component", "words"),
    [
        (CUSTOM, "none of its components makes pods"),
        (declared(CUSTOM, **{"template.spec.parts[1].pods": 1}), "no pod template at"),
        (declared(CUSTOM, **{"spec.parts[0].pods": 1}), "no pod template at"),
        (deployment("d", "three", 1), "a component cannot be read"),
        (job("j", "two"), "a component cannot be read"),
    ],
)
def test_a_component_that_cannot_be_read_is_refused(files, component, words):
    assert words in files.said("refused", app_wrapper("w", component))


def test_queued_wrappers_take_turns_and_a_wrapped_job_keeps_its_stages(files):
    wrappers = [queued(app_wrapper(name, mpi_job(name, 2))) for name in ("one", "two")]
    queue = cluster_queue("team", quota({"any": 16}), quota({"cpus": 9}, ("cpu",)))
    jobs = files.simulate(4, flavor("any"), flavor("cpus"), *queue, *wrappers)
    assert [(each.started, each.ended) for each in jobs.values()] == [(0, HOUR), (HOUR, 2 * HOUR)]


def test_a_pod_finds_its_set_by_its_name_and_its_operators_labels():
    served = leader_worker_set("serve", 1, 2)
    served["spec"]["leaderWorkerTemplate"]["leaderTemplate"] = template()
    paths = (f"template.spec.leaderWorkerTemplate.{each}Template" for each in ("worker", "leader"))
    parts = deployment("db", 1, 0), deployment("db-2", 1, 0), pytorch_job("t", 1)
    world = World(app_wrapper("w", *parts, declared(served, **dict.fromkeys(paths, 1))))
    group = {LWS + "name": "serve", LWS + "group-index": "0"}
    labels = {
        "db-5f7c-x": {},
        "db-2-5f7c-x": {},
        "t-master-0": {"training.kubeflow.org/replica-type": "master"},
        "t-worker-0": {"training.kubeflow.org/replica-type": "worker"},
        "serve-0-1": group | {LWS + "worker-index": "1"},
        "serve-0": group | {LWS + "worker-index": "0"},
    }
    world.apply(*(pod(name, labels=own | WRAPPED) for name, own in labels.items()))
    pods = {fact.name: fact for fact in world.reader.take() if isinstance(fact, Pod)}
    assert [(pods[name].gang.name, pods[name].role) for name in labels] == [
        ("w", f"w-{number}") for number in range(6)
    ]


def test_no_component_starts_without_room_for_the_others():
    world = World(node("a"), app_wrapper("w", job("j", 1, 8), deployment("d", 1, 8)))
    world.apply(world.owned("AppWrapper", "w", job("j", 1, 8)))
    world.add_job_pod("j", "j-x")
    assert not world.decide()
    world.apply(node("b"))
    assert world.decide().keys() == {"j-x"}
    world.apply(pod("d-1-x", 8, labels=WRAPPED))
    assert world.decide().keys() == {"d-1-x"}


def test_a_pod_does_not_start_alone_once_its_wrapper_is_deleted():
    world = World(node("a"), app_wrapper("w", deployment("d", 2, 8)), pod("d-1", 8, labels=WRAPPED))
    assert not world.decide()
    world.delete("AppWrapper", "w")
    world.edit("Pod", "d-1", status={"phase": "Pending"})
    assert not world.decide()
