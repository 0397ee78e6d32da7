"""Jobs whose operator makes their pods, some of them only after others."""

import pytest

from tests.support.jobs import (
    job_set,
    labelled,
    mpi_job,
    pytorch_job,
    ray_cluster_spec,
    ray_job,
    replicated_job,
    task,
    template,
    volcano_job,
)
from tests.support.manifests import GPU, job, node, pod, resource, volcano_group, volcano_pod
from tests.support.world import World

HOUR = 3600


def sizes(files, *manifests):
    return [(gang.pods, gang.minimum, gang.gpus) for gang in files.check(*manifests).gangs]


def test_an_mpi_job_ends_with_its_launcher_and_needs_room_for_it_from_the_start(files):
    nodes = [node(name, cpu=8) for name in "ab"]
    jobs = files.simulate(
        nodes, mpi_job("tight", 2, cpu=8), mpi_job("fits", 2, cpu=7), mpi_job("next", 2)
    )
    assert [(job.started, job.ended) for job in jobs.values()] == [
        (None, None),
        (0, HOUR),
        (HOUR, 2 * HOUR),
    ]


def test_min_available_makes_workers_elastic_but_not_the_others(files):
    policy = {"schedulingPolicy": {"minAvailable": 2}}
    jobs = pytorch_job("torch", 3, runPolicy=policy), mpi_job("mpi", 3, runPolicy=policy)
    assert sizes(files, *jobs) == [(4, 2, 32), (4, 3, 24)]


def test_a_ray_cluster_counts_hosts_and_starts_at_its_minimum_only_if_it_scales(files):
    def cluster(name, **spec):
        spec = ray_cluster_spec(3, 4, group={"minReplicas": 1, "numOfHosts": 2}, **spec)
        return resource("ray.io/v1", "RayCluster", name, spec=spec)

    assert sizes(files, cluster("fixed"), cluster("scaling", enableInTreeAutoscaling=True)) == [
        (7, 7, 24),
        (7, 3, 24),
    ]


@pytest.mark.parametrize(("mode", "pods"), [("K8sJobMode", 4), ("HTTPMode", 3), ("SidecarMode", 3)])
def test_a_ray_job_has_a_submitter_in_one_mode(files, mode, pods):
    assert sizes(files, ray_job("r", 2, submissionMode=mode)) == [(pods, pods, 16)]


def test_ray_clusters_cannot_fill_the_cluster_and_leave_their_submitters_no_room(files):
    jobs = [ray_job(name, 1, 4) for name in "ab"]
    assert files.starts([node("n", cpu="2400m")], *jobs) == {"a": 0, "b": 5}


def test_stages_that_never_overlap_share_their_room_and_keep_it_in_between(files):
    stages = (
        replicated_job("prepare", 2, 8),
        replicated_job("train", 2, 8, after={"prepare": "Complete"}),
    )
    jobs = files.simulate(2, job_set("staged", *stages), job("rival", 1, 8))
    assert [(job.started, job.ended) for job in jobs.values()] == [
        (0, 2 * HOUR),
        (2 * HOUR, 3 * HOUR),
    ]


def test_room_is_held_between_stages_even_after_a_restart():
    stages = (
        replicated_job("prepare", 1),
        replicated_job("train", 1, 8, after={"prepare": "Complete"}),
    )
    world = World(node("n"), job_set("staged", *stages))
    first = pod("first", labels={"jobset.sigs.k8s.io/replicatedjob-name": "prepare"})
    world.apply(world.owned("JobSet", "staged", first), pod("rival", 8))
    assert list(world.decide()) == ["first"]
    world.edit("Pod", "first", status={"phase": "Succeeded"})
    world.restart()
    assert world.decide() == {}


def test_a_train_job_is_sized_by_itself_and_shaped_by_its_runtime(files):
    def trainer(kind, name, **spec):
        return resource("trainer.kubeflow.org/v1alpha1", kind, name, spec=spec)

    nodes = {"name": "node", "template": {"spec": {"template": template(1, name="node")}}}
    runtime = trainer(
        "ClusterTrainingRuntime",
        "torch",
        template={"spec": {"replicatedJobs": [replicated_job("data", 1), nodes]}},
    )
    size = {"numNodes": 3, "resourcesPerNode": {"limits": {GPU: 8}}}
    train = trainer("TrainJob", "t", runtimeRef={"name": "torch"}, trainer=size)
    assert (sizes(files, train, runtime), sizes(files, train)) == ([(4, 4, 24)], [(3, 3, 24)])
    assert "ClusterTrainingRuntime torch is not in the files" in files.said("note", train)


@pytest.mark.parametrize("policy", ["LeaderCreated", "LeaderReady"])
def test_each_group_of_a_leader_worker_set_is_a_gang(files, policy):
    groups = {"size": 2, "workerTemplate": template(8)}
    spec = {"replicas": 2, "startupPolicy": policy, "leaderWorkerTemplate": groups}
    served = resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "llm", spec=spec)
    assert files.starts(3, served) == {"llm-0": 0, "llm-1": HOUR}


def test_volcano_tasks_that_depend_on_others_get_holds_only_as_far_as_the_minimum_needs(files):
    def staged(name, **spec):
        return volcano_job(
            name, task("a", 1, 8), task("b", 2, 8, dependsOn={"name": ["a"]}), **spec
        )

    assert files.starts(2, staged("whole"), staged("part", minAvailable=2)) == {
        "whole": None,
        "part": 0,
    }


def test_a_group_that_the_user_wrote_outranks_the_job_and_one_that_the_operator_made_does_not():
    by_hand = pytorch_job("by-hand", 1, 4)
    by_hand["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["metadata"]["annotations"] |= {
        "scheduling.k8s.io/group-name": "mine"
    }
    world = World(node("n"), by_hand, pytorch_job("made", 1, 4))
    world.apply(volcano_group("mine", minMember=1), volcano_group("made", minMember=1))
    for name, group in (("by-hand", "mine"), ("made", "made")):
        master = labelled(
            volcano_pod(name, group, gpus=4), {"training.kubeflow.org/replica-type": "master"}
        )
        world.apply(world.owned("PyTorchJob", name, master))
    assert list(world.decide()) == ["by-hand"]
    world.restart()  # Now the pods are seen before their owners.
    assert (world.decide(), world.reason("made").role) == ({}, "worker")


@pytest.mark.parametrize(
    ("group", "reference"),
    [
        (
            resource(
                "scheduling.k8s.io/v1alpha2",
                "PodGroup",
                "g",
                spec={"schedulingPolicy": {"gang": {"minCount": 3}}},
            ),
            {"schedulingGroup": {"podGroupName": "g"}},
        ),
        (
            resource(
                "scheduling.k8s.io/v1alpha1",
                "Workload",
                "w",
                spec={"podGroups": [{"name": "g", "policy": {"gang": {"minCount": 3}}}]},
            ),
            {"workloadRef": {"name": "w", "podGroup": "g"}},
        ),
    ],
)
def test_kubernetes_own_groups(group, reference):
    world = World(node("n"), group, *(pod(name, 1, **reference) for name in "ab"))
    assert world.decide() == {}
    world.apply(pod("c", 1, **reference))
    assert sorted(world.decide()) == ["a", "b", "c"]


@pytest.mark.parametrize("following", [[], [replicated_job("b", 2, 8, after={"a": "Complete"})]])
def test_a_job_set_keeps_its_room_from_one_wave_of_pods_to_the_next(files, following):
    waves = replicated_job("a", 2, 8)
    waves["template"]["spec"]["completions"] = 6
    jobs = files.simulate(2, job_set("set", waves, *following), job("other", 2, 8))
    end = (3 + len(following)) * HOUR
    assert (jobs["set"].ended, jobs["set"].evictions, jobs["other"].started) == (end, 0, end)


def test_two_parts_of_one_name_are_refused(files):
    twice = job_set("set", replicated_job("a", 1), replicated_job("a", 2))
    assert "two of its parts are called a" in files.said("refused", twice)


@pytest.mark.parametrize(
    "spec", [{"minSuccess": 1}, {"policies": [{"event": "TaskCompleted", "action": "CompleteJob"}]}]
)
def test_a_volcano_job_may_end_with_any_of_its_tasks(files, spec):
    manifest = volcano_job("j", task("slow", 1, duration="5h"), task("quick", 1), **spec)
    assert files.simulate(1, manifest)["j"].ended == HOUR


def test_a_task_does_not_wait_for_one_whose_minimum_is_zero(files):
    tasks = task("a", 1, minAvailable=0), task("b", 1, dependsOn={"name": ["a"]})
    assert files.starts(1, volcano_job("j", *tasks)) == {"j": 0}


def ray_pod(world, name, kind, group="headgroup", owner=("RayCluster", "c")):
    labels = {"ray.io/group": group, "ray.io/node-type": kind}
    world.apply(world.owned(*owner, pod(name, labels=labels)))


def running_ray_job(**spec):
    manifest = ray_job("j", 2, 0, submissionMode="HTTPMode", **spec)
    world = World(node("n"), manifest | {"status": {"rayClusterName": "c"}})
    cluster = resource("ray.io/v1", "RayCluster", "c", spec=ray_cluster_spec(2, 0))
    world.apply(world.owned("RayJob", "j", cluster))
    ray_pod(world, "head", "head")
    ray_pod(world, "w0", "worker", "gpu")
    ray_pod(world, "w1", "worker", "gpu")
    assert len(world.decide()) == 3
    return world


def test_scaling_a_ray_jobs_cluster_down_is_no_damage():
    world = running_ray_job()
    world.edit("RayCluster", "c", spec=ray_cluster_spec(1, 0))
    world.delete("Pod", "w1")
    assert (world.decide(1), world.decide(HOUR), world.stopped) == ({}, {}, [])


def test_a_cluster_that_outlives_its_ray_job_gets_replacements_and_its_clean_up():
    world = running_ray_job(shutdownAfterJobFinishes=False)
    world.edit("RayJob", "j", status={"jobDeploymentStatus": "Complete"})
    world.delete("Pod", "w1")
    ray_pod(world, "w2", "worker", "gpu")
    assert list(world.decide()) == ["w2"]

    world = World(node("n"), resource("ray.io/v1", "RayCluster", "c", spec=ray_cluster_spec(2)))
    world.apply(world.owned("RayCluster", "c", job("redis", 1)))
    ray_pod(world, "clean-up", "redis-cleanup", owner=("Job", "redis"))
    assert list(world.decide()) == ["clean-up"]


def replicated(kind, replicas, scheduler, labels=(), annotations=()):
    spec = {"replicas": replicas, "template": template(8, scheduler=scheduler)}
    return labelled(resource("apps/v1", kind, "app", spec=spec), labels, annotations)


@pytest.mark.parametrize(
    ("manifest", "gangs"),
    [
        (
            replicated("Deployment", 2, "kai-scheduler", {"kai.scheduler/queue": "q"}),
            [("q", 1)] * 2,
        ),
        (
            replicated(
                "Deployment", 3, "volcano", (), {"scheduling.volcano.sh/group-min-member": "2"}
            ),
            [("default", 2)],
        ),
        (replicated("StatefulSet", 3, None, {"kueue.x-k8s.io/queue-name": "q"}), [("q", 3)]),
    ],
)
def test_what_a_deployment_or_stateful_set_says_reaches_its_pods(files, manifest, gangs):
    assert [(gang.queue, gang.minimum) for gang in files.check(manifest).gangs] == gangs


def test_a_name_that_no_service_can_have_is_refused(files):
    manifest = volcano_job("1st", task("w", 1), plugins={"svc": []})
    assert "starts with a letter" in files.said("refused", manifest)
