"""Jobs take turns at their namespace's ResourceQuota, so that none is left with half its pods."""

import pytest

from gangline.dialects.core.objects import Metadata
from gangline.dialects.core.resource_quota import QuotaObject, QuotaSpec, charge_for
from gangline.dialects.schedulers.volcano.group import Volcano
from gangline.dialects.schedulers.volcano.job import VolcanoJob
from gangline.dialects.schedulers.volcano.lifecycle import News, next_step
from gangline.model.blockers import NeverInResourceQuota, OverResourceQuota
from gangline.model.decisions import Progress
from tests.support.jobs import (
    cluster_queue,
    flavor,
    mpi_job,
    queued,
    quota,
    task,
    volcano_job,
)
from tests.support.manifests import (
    GPU,
    container,
    job,
    node,
    pod,
    priority_class,
    resource_quota,
    volcano_group,
    volcano_pod,
)
from tests.support.world import World

GPUS = f"requests.{GPU}"
FOUR = resource_quota({GPUS: 4})


def volcano(name, pods, minimum=None, **spec):
    spec |= {"minAvailable": minimum or pods, "schedulerName": "gangline"}
    return volcano_job(name, task("w", pods, 1, "100s"), **spec)


def suspended(name, pods, queue="team"):
    return queued(job(name, pods, 1, "100s", suspend=True), queue)


def queues():
    return flavor("f"), *cluster_queue("team", quota({"f": 8}))


def allowance(world, name):
    (item,) = (
        each for each in world.reader.store.all(VolcanoJob.kind) if each.metadata.name == name
    )
    return world.reader.quota_gate.allowance(VolcanoJob().key(item))


def add_pods(world, name, count):
    for index in range(count):
        made = pod(f"{name}-w-{index}", 1, annotations={"volcano.sh/task-spec": "w"})
        world.apply(world.owned("Job", name, made))


@pytest.mark.parametrize("make", [volcano, suspended])
def test_two_jobs_that_each_need_all_of_it_run_one_after_the_other(files, make):
    starts = files.starts(1, FOUR, *queues(), make("one", 4), make("two", 4))
    assert starts == {"one": 0, "two": 100}


@pytest.mark.parametrize("make", [volcano, suspended])
def test_a_job_that_can_never_fit_says_so_and_blocks_nobody(files, make):
    jobs = files.simulate(1, FOUR, *queues(), make("big", 6), make("small", 2))
    assert (jobs["big"].started, jobs["small"].started) == (None, 0)
    assert (jobs["big"].pods, jobs["big"].gpus) == (6, 6)
    assert jobs["big"].message == (
        f"it can never fit its namespace: it needs 6 of {GPUS}, and ResourceQuota limits allows 4"
    )


@pytest.mark.parametrize("make", [volcano, suspended])
def test_small_jobs_do_not_pass_a_large_one(files, make):
    jobs = volcano("first", 2), make("large", 4), make("small", 2)
    assert files.starts(1, FOUR, *queues(), *jobs) == {"first": 0, "large": 100, "small": 200}


def test_pods_past_the_minimum_get_only_what_is_left(files):
    jobs = files.simulate(1, FOUR, volcano("elastic", 5, minimum=1), volcano("rigid", 3))
    assert (jobs["rigid"].started, jobs["elastic"].started, jobs["elastic"].ended) == (0, 0, 200)


def test_check_tells_a_job_that_can_never_fit_from_one_that_must_wait(files):
    manifests = FOUR, *queues(), volcano("first", 4), suspended("next", 2), suspended("big", 6)
    said = {each.message for each in files.check(*manifests).notes if "limits " in each.message}
    assert ["it needs 6" in each for each in said if "it needs" in each] == [True]


def test_a_job_that_a_service_keeps_out_blocks_nobody():
    service = pod("service", 2, nodeName="n", schedulerName="default-scheduler")
    used = FOUR | {"status": {"used": {GPUS: "2"}}}
    world = World(node("n"), used, service, volcano("large", 4), volcano("small", 2))
    world.decide()
    assert world.reason("large") == OverResourceQuota("limits", GPUS, 4, 4, 2, 0)
    assert allowance(world, "small") == {"w": 2}


def test_a_job_keeps_its_turn_while_the_quota_counts_pods_that_are_not_seen_yet():
    world = World(node("n"), FOUR, volcano("one", 4))
    assert allowance(world, "one") == {}
    world.decide()
    world.edit("ResourceQuota", "limits", status={"used": {GPUS: "3"}})
    world.apply(priority_class("high", 9), volcano("two", 1, priorityClassName="high"))
    world.decide()
    assert (allowance(world, "one"), allowance(world, "two")) == ({"w": 4}, {})


def test_jobs_that_have_split_the_quota_give_their_pods_up():
    world = World(node("n"), FOUR, volcano("one", 4), volcano("two", 4))
    add_pods(world, "one", 3)
    add_pods(world, "two", 1)
    world.decide()
    assert world.reason("two") == OverResourceQuota("limits", GPUS, 3, 4, 4, 0)
    two = world.reader.store.get(VolcanoJob.kind, ("default", "two"), VolcanoJob.kind.fields)
    pods = [each for each in world.reader.unbound.values() if each.metadata.name == "two-w-0"]
    step = next_step(two, pods, News(allowance={}, is_refused=True), 0)
    assert (step.delete, step.create) == (pods, [])
    world.delete("Pod", "two-w-0")
    world.decide()
    assert (allowance(world, "one"), allowance(world, "two")) == ({"w": 4}, {})


@pytest.mark.parametrize("change", ["raised", "deleted"])
def test_a_change_to_the_quota_lets_a_job_through(change):
    world = World(node("n"), FOUR, *queues(), suspended("big", 6))
    world.decide()
    assert not world.admitted
    if change == "raised":
        world.apply(resource_quota({GPUS: 6}))
    else:
        world.delete("ResourceQuota", "limits")
    world.decide()
    assert world.admitted == {"big": 6}


def test_a_job_that_waits_for_its_queue_keeps_none_of_the_quota():
    full = cluster_queue("full", quota({"f": 0}))
    world = World(node("n"), FOUR, *queues(), *full, suspended("a", 4, "full"), suspended("b", 4))
    world.decide()
    assert world.admitted == {"b": 4}


def test_of_two_jobs_admitted_in_one_pass_the_second_gives_its_room_back():
    world = World(node("n"), FOUR, *queues(), suspended("a", 4), suspended("b", 4))
    world.decide()
    world.decide()
    assert (world.admitted, world.used("team")[GPU]) == ({"a": 4}, 4000)
    assert str(world.reason("b")) == (
        f"it needs 4 of {GPUS}, and ResourceQuota limits has 0 of 4 in use, "
        "and 4 kept for jobs ahead"
    )


@pytest.mark.parametrize(
    ("hard", "spec", "never"),
    [
        ({"cpu": "2500m"}, {}, ("cpu", 3000, 2500)),
        ({"limits.cpu": 5}, {}, ("limits.cpu", 6000, 5000)),
        ({"pods": 1}, {}, ("pods", 2, 1)),
        ({GPU: 1, f"limits.{GPU}": 1, "services": 0}, {}, None),
        ({"pods": 1}, {"scopes": ["Terminating"]}, None),
        ({"pods": 1}, {"scopes": ["BestEffort"]}, None),
        ({"pods": 1}, {"scopes": ["NotBestEffort", "NotTerminating"]}, ("pods", 2, 1)),
        ({"pods": 1}, {"values": ["high"]}, ("pods", 2, 1)),
        ({"pods": 1}, {"values": ["low"]}, None),
    ],
)
def test_keys_and_scopes_count_what_kubernetes_counts(hard, spec, never):
    if "values" in spec:
        term = {"scopeName": "PriorityClass", "operator": "In", **spec}
        spec = {"scopeSelector": {"matchExpressions": [term]}}
    made = volcano("j", 2, priorityClassName="high")
    main = container(requests={"cpu": "1500m", GPU: 1})
    main["resources"]["limits"]["cpu"] = "3"
    made["spec"]["tasks"][0]["template"]["spec"]["containers"] = [main]
    world = World(resource_quota(hard, **spec), made)
    world.decide()
    assert world.reason("j") == (never and NeverInResourceQuota("limits", *never))


def groups_world(*manifests):
    return World(node("n"), FOUR, *manifests, names=("gangline", "volcano"))


def phase(world, name):
    group = world.reader.store.get(Volcano.kind, ("default", name), Volcano.kind.fields)
    progress = world.engine.progress(Volcano().key(group)) or Progress()
    return Volcano().status(group, progress, 0)["phase"]


@pytest.mark.parametrize("key", [GPU, GPUS])
def test_a_pod_group_is_in_queue_only_once_its_minimum_resources_fit(key):
    world = groups_world(*(volcano_group(n, minMember=2, minResources={key: 4}) for n in "ab"))
    world.decide()
    assert (phase(world, "a"), phase(world, "b")) == ("Inqueue", "Pending")
    world.apply(*(volcano_pod(f"a-{i}", "a", gpus=2) for i in range(2)))
    assert len(world.decide()) == 2
    assert world.reason("b") == OverResourceQuota("limits", GPUS, 4, 4, 4, 0)
    for name in ("a-0", "a-1"):
        world.edit("Pod", name, status={"phase": "Succeeded"})
    world.decide()
    assert phase(world, "b") == "Inqueue"


def test_an_operators_job_is_told_why_its_pod_group_waits():
    world = groups_world(mpi_job("mpi", 1))
    world.apply(world.owned("MPIJob", "mpi", volcano_group("g", minResources={GPU: 8})))
    world.decide()
    assert world.reason("mpi") == NeverInResourceQuota("limits", GPUS, 8, 4)
    assert phase(world, "g") == "Pending"


def test_a_pod_is_charged_without_going_through_all_of_a_quotas_keys():
    class Unlistable(dict):
        def __iter__(self):
            pytest.fail("every pod set would pay for the quota's size")

    counted = {"cpu": 2, "limits.cpu": 3, GPUS: 4, "hugepages-2Mi": 5, "pods": 1, "count/pods": 1}
    hard = Unlistable.fromkeys([*counted, GPU, f"limits.{GPU}", "memory", "services"], "9")
    limits = QuotaObject(metadata=Metadata(name="q"), spec=QuotaSpec(hard=hard))
    requests = {"cpu": 2, GPU: 4, "hugepages-2Mi": 5, "pods": 1}
    charge = charge_for(requests, {"cpu": 3, GPU: 4}, [limits])
    assert charge == {("q", key): amount for key, amount in counted.items()}
