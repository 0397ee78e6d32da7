import pytest

from gangline.model.blockers import QueueClosed, QueueMissing
from gangline.model.reasons import NoFlavor, QueueForbidden
from tests.support.jobs import (
    KUEUE,
    cluster_queue,
    flavor,
    job_set,
    kueue,
    kueue_job,
    labelled,
    mpi_job,
    queued,
    quota,
    ray_job,
    replicated_job,
    task,
    volcano_job,
)
from tests.support.manifests import GPU, job, node, pod, resource, volcano_queue
from tests.support.world import World

ANY = flavor("any")
HOUR = 3600


def suspended(name, pods, gpus=1, **more):
    return kueue_job(name, pods, gpus, spec={"suspend": True}, **more)


def team(name, bounds, **spec):
    return cluster_queue(name, quota({"any": bounds}), **spec)


def most(world, queue):
    """How many GPUs the queue can take."""
    fewest = {KUEUE + "job-min-parallelism": "1"}
    world.apply(suspended("probe", 99, queue=queue, annotations=fewest))
    world.decide()
    world.delete("Job", "probe")
    return world.admitted.pop("probe", 0)


@pytest.mark.parametrize(("version", "cohort"), [("v1beta1", "cohort"), ("v1beta2", "cohortName")])
def test_lending_and_borrowing_limits_follow_kueues_arithmetic(version, cohort):
    limited = {"nominalQuota": 10, "lendingLimit": 4, "borrowingLimit": 3}
    shared = {cohort: "all", "version": version}
    world = World(node("n", 64), ANY, *team("a", limited, **shared), *team("b", 10, **shared))
    assert (most(world, "a"), most(world, "b")) == (13, 14)


def test_cohorts_nest_and_have_quota_and_limits_of_their_own():
    lab = {
        "parentName": "org",
        "resourceGroups": [quota({"any": {"nominalQuota": 2, "borrowingLimit": 5}})],
    }
    world = World(node("n", 64), ANY, kueue("Cohort", "lab", spec=lab))
    world.apply(
        *team("a", 1, cohortName="lab"), *team("b", 20, cohortName="org"), *team("alone", 4)
    )
    assert [most(world, name) for name in ("a", "b", "alone")] == [8, 23, 4]


def test_each_role_gets_the_first_flavor_that_suits_it(files):
    nodes = [
        node("cpu", 0, labels={"pool": "cpu"}),
        node("gpu", labels={"pool": "gpu"}, taints=[{"key": "gpu", "effect": "NoSchedule"}]),
    ]
    flavors = (
        flavor("cpu", {"pool": "cpu"}),
        flavor("gpu", {"pool": "gpu"}, tolerations=[{"key": "gpu", "operator": "Exists"}]),
    )
    group = quota({"cpu": 8, "gpu": 8}, (GPU, "cpu"))
    group["flavors"][0]["resources"][0]["nominalQuota"] = 0
    group["flavors"][1]["resources"][1]["nominalQuota"] = 0
    assert files.starts(
        nodes, *flavors, *cluster_queue("team", group), queued(mpi_job("pi", 1))
    ) == {"pi": 0}


def test_a_tainted_flavor_is_only_for_jobs_that_tolerate_it():
    spot = flavor("spot", nodeTaints=[{"key": "spot", "effect": "NoSchedule"}])
    world = World(node("n"), spot, *cluster_queue("team", quota({"spot": 8})), suspended("wary", 1))
    world.apply(suspended("bold", 1, template={"tolerations": [{"operator": "Exists"}]}))
    world.decide()
    assert (world.admitted, world.reason("wary")) == ({"bold": 1}, NoFlavor("team", GPU))


@pytest.mark.parametrize(
    ("manifests", "reason"),
    [
        ([*team("other", 8)], QueueMissing("team", "LocalQueue")),
        ([team("team", 8)[0]], QueueMissing("team", "LocalQueue")),
        ([*team("team", 8, namespaceSelector=None)], QueueForbidden("team", "default")),
        ([*team("team", 8, stopPolicy="Hold")], QueueClosed("team", "Hold")),
        ([*cluster_queue("team", quota({"any": 8}, ["cpu"]))], NoFlavor("team", GPU)),
    ],
)
def test_a_job_that_its_queue_cannot_take_says_why(manifests, reason):
    world = World(node("n"), ANY, *manifests, suspended("j", 1))
    world.decide()
    assert (world.admitted, world.reason("j")) == ({}, reason)


def test_a_job_that_has_quota_but_no_place_stays_suspended_and_takes_no_quota():
    world = World(
        node("a", 4),
        node("b", 4),
        ANY,
        *team("team", 8),
        suspended("whole", 1, 8),
        suspended("split", 2, 4),
    )
    world.decide()
    assert world.admitted == {"split": 2}


@pytest.mark.parametrize(
    ("preemption", "priority", "evicts"),
    [
        ({}, "high", False),
        ({"withinClusterQueue": "LowerPriority"}, "high", False),
        ({"reclaimWithinCohort": "LowerPriority"}, None, False),
        ({"reclaimWithinCohort": "LowerPriority"}, "high", True),
        ({"reclaimWithinCohort": "Any"}, None, True),
    ],
)
def test_a_borrower_is_evicted_only_as_the_owners_queue_says(preemption, priority, evicts):
    world = World(node("n"), ANY, kueue("WorkloadPriorityClass", "high", value=9))
    world.apply(
        *team("owner", 8, cohortName="all", preemption=preemption),
        *team("guest", 0, cohortName="all"),
    )
    world.apply(suspended("borrower", 1, 8, queue="guest"))
    world.decide()
    world.apply(suspended("mine", 1, 8, queue="owner", priority=priority))
    world.decide()
    assert world.stopped == (["borrower"] if evicts else [])
    assert ("mine" in world.admitted) == evicts


def test_nothing_outside_the_cohort_is_evicted():
    rights = {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}
    world = World(
        node("n"), ANY, *team("team", 8, cohortName="all", preemption=rights), pod("other", 8)
    )
    world.decide()
    world.apply(suspended("mine", 1, 8))
    world.decide()
    assert (world.stopped, world.admitted) == ([], {})


def test_children_are_neither_queued_nor_charged_again_though_they_have_the_label():
    world = World(node("n", cpu=9), ANY, *cluster_queue("team", quota({"any": 8}, (GPU, "cpu"))))
    world.apply(queued(mpi_job("pi", 1, cpu=7, runPolicy={"suspend": True})))
    world.decide()
    world.edit(
        "MPIJob",
        "pi",
        spec={"runPolicy": {}},
        metadata={"annotations": {"gangline.dev/admitted": "1970-01-01T00:00:00Z"}},
    )
    role = "training.kubeflow.org/job-role"
    launcher = queued(job("pi-launcher", 1, suspend=True))
    old_style = queued(
        job("helper", 1, suspend=True), annotations={KUEUE + "parent-workload": "mpijob-pi-4f2a1"}
    )
    world.apply(world.owned("MPIJob", "pi", launcher), old_style)
    world.apply(world.owned("MPIJob", "pi", pod("worker", 8, 7, labels={role: "worker"})))
    world.apply(
        world.owned("Job", "pi-launcher", pod("launcher", cpu=1, labels={role: "launcher"}))
    )

    assert sorted(world.decide()) == ["launcher", "worker"]
    (status,) = [each for each in world.engine.queues() if each.name == "team"]
    assert (world.admitted, status.running_jobs, status.waiting_jobs, status.used["cpu@any"]) == (
        {"pi": 2},
        1,
        0,
        8000,
    )


def test_a_job_that_makes_no_pods_gives_its_room_to_the_next():
    world = World(node("n"), ANY, *team("team", 8), suspended("dud", 1, 8), suspended("next", 1, 8))
    world.decide()
    world.decide(now=300)
    assert (world.stopped, list(world.admitted)) == (["dud"], ["dud", "next"])


def test_a_job_keeps_its_room_while_its_pods_follow_one_another(files):
    rolling = kueue_job("rolling", 2, 4, spec={"completions": 5})
    jobs = files.simulate(
        1, ANY, *team("team", 8), rolling, kueue_job("half", 1, 4), kueue_job("whole", 1, 8)
    )
    assert [(job.started, job.ended) for job in jobs.values()] == [
        (0, 3 * HOUR),
        (2 * HOUR, 3 * HOUR),
        (3 * HOUR, 4 * HOUR),
    ]


def test_strict_fifo_lets_nothing_pass(files):
    jobs = kueue_job("a", 1, 6), kueue_job("b", 1, 6), kueue_job("c", 1, 2, duration="1m")
    assert files.starts(2, ANY, *team("team", 8, queueingStrategy="StrictFIFO"), *jobs)["c"] == HOUR
    assert files.starts(2, ANY, *team("team", 8), *jobs)["c"] == 0


def test_the_time_limit_counts_all_admissions():
    used = {"gangline.dev/seconds-used": "40"}
    world = World(
        node("n"),
        ANY,
        *team("team", 8),
        suspended("j", 1, annotations=used, max_exec_time_seconds="100"),
    )
    world.decide(now=1000)
    assert world.engine.next_alarm == 1060


def test_a_pod_group_and_a_deployment_are_queued_by_their_pods(files):
    notes = {KUEUE + "pod-group-total-count": "2", "gangline.dev/fake-duration": "1h"}
    group = [
        queued(pod(name, 4, schedulerName=None), annotations=notes, pod_group_name="pair")
        for name in "ab"
    ]
    served = queued(
        resource("apps/v1", "Deployment", "web", spec={"replicas": 2, "template": pod("", 6)})
    )
    jobs = files.simulate(2, ANY, *team("team", 8), *group, served)
    assert {name: (job.pods, job.started) for name, job in jobs.items()} == {
        "pair": (2, 0),
        "web-0": (1, HOUR),
        "web-1": (1, None),
    }


def test_every_kind_of_job_waits_for_its_turn_with_no_pods(files):
    jobs = mpi_job("mpi", 2), ray_job("ray", 2), job_set("set", replicated_job("w", 2, 8))
    queues = cluster_queue("team", quota({"any": "1Ti"}, (GPU, "cpu", "memory")))
    found = files.simulate(2, ANY, *queues, *map(queued, jobs), kueue_job("never", 3, 8))
    assert [(job.pods, job.started) for job in found.values()] == [
        (3, 0),
        (4, HOUR),
        (2, HOUR + 5),
        (3, None),
    ]
    assert (found["never"].reason, found["never"].waiting_pods) == ("NeverFits", 3)


def test_a_waiting_job_has_an_estimate_and_suggestions():
    limit = {"gangline.dev/time-limit": "1h"}
    world = World(node("n"), ANY, *team("team", 8))
    world.apply(*(labelled(suspended(name, 6), annotations=limit) for name in "abc"))
    world.decide()
    second, third = world.engine.explain([key for key in world.engine.reasons() if key.name != "a"])
    assert (second.estimated_start, third.estimated_start) == (HOUR, 2 * HOUR)
    assert str(second.suggestions[0]) == "with 2 pods"


def test_a_queue_that_is_refused_lends_nothing():
    invalid = team(
        "a", {"nominalQuota": 8, "lendingLimit": 0}, cohortName="c", queueingStrategy="Random"
    )
    assert most(World(node("n"), ANY, *invalid, *team("b", 2, cohortName="c")), "b") == 2


@pytest.mark.parametrize(("name", "admitted"), [("team", 0), ("default", 2)])
def test_a_volcano_queue_of_the_same_name_does_not_lift_the_quota(name, admitted):
    assert most(World(node("n"), ANY, *team(name, 2), volcano_queue(name)), name) == admitted


def test_a_queued_job_with_no_pods_harms_nothing(files):
    empty = queued(job_set("empty", replicated_job("a", 1, replicas=0)))
    assert files.starts(1, ANY, *team("team", 8), empty, kueue_job("j", 1, 1)) == {"j": 0}


def test_a_default_local_queue_does_not_take_volcanos_jobs(files):
    manifest = volcano_job("j", task("w", 1, 8), queue="v")
    assert files.starts(1, ANY, *team("default", 1), volcano_queue("v"), manifest) == {"j": 0}
