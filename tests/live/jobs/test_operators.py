"""The real operators, under their own CRDs. Two jobs each need the whole cluster."""

import socket
from datetime import timedelta
from functools import partial

import pytest

import gangline
from gangline.sandbox.children import reserve_port
from tests.support.commands import eventually
from tests.support.family import (
    app_wrapper,
    leader_worker_set,
    spark_application,
    train_job,
    training_runtime,
)
from tests.support.jobs import (
    cluster_queue,
    flavor,
    job_set,
    kueue_job,
    labelled,
    mpi_job,
    pytorch_job,
    queued,
    quota,
    ray_job,
    replicated_job,
    template,
)
from tests.support.manifests import GPU, job, node, priority_class, resource
from tests.support.operators import FOLDER, Operators
from tests.support.recordings import record

NAMES = ("gangline", "volcano", "yunikorn", "scheduler-plugins-scheduler")
VOLCANO = "volcano/scheduling.volcano.sh_podgroups.yaml"
TIME_LIMIT = "gangline.dev/time-limit"
LASTING = {"annotations": {"gangline.dev/fake-duration": "1h"}}
IMAGE = "/spec/leaderWorkerTemplate/workerTemplate/spec/containers/0/image"

pytestmark = [
    pytest.mark.skipif(not FOLDER, reason="GANGLINE_OPERATORS_DIR names no folder of operators"),
    pytest.mark.skipif(
        bool(FOLDER)
        and [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] != [],
        reason="some operators listen on every interface; use `make test-operators`",
    ),
]


@pytest.fixture
def operators(cluster, install, tmp_path):
    operators = Operators(cluster, install, tmp_path)
    yield operators
    operators.stop()


@pytest.fixture
def address():
    return f"127.0.0.1:{reserve_port()}"


@pytest.fixture
def start(cluster, serve, address, request):
    def start(kueue, **queue):
        """Start `serve` on two nodes. Returns a function that records all that follows."""
        since = cluster.call("GET", "/api/v1/nodes")["metadata"]["resourceVersion"]
        serve(*(f"--scheduler-name={name}" for name in NAMES), address=address)
        cluster.create(
            *(node(name, labels={"gangline.dev/fake": "true"}) for name in ("n-1", "n-2"))
        )
        if kueue:
            bounds = quota({"any": "1Ti"}, (GPU, "cpu", "memory"))
            bounds["flavors"][0]["resources"][0]["nominalQuota"] = 16
            cluster.create(flavor("any"), *cluster_queue("team", bounds, **queue))
            probe = kueue_job("probe", 1)
            eventually(lambda: cluster.admits(probe)["spec"]["suspend"])
        return lambda: record(request.node.callspec.id, cluster, since)

    return start


def running(cluster):
    """The UID of each pod that runs, by its name, under the first three letters of its job's."""
    found = {}
    for name, pod in cluster.list("pods").items():
        if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]:
            found.setdefault(name[:3], {})[name] = pod["metadata"]["uid"]
    return found


def await_turn(cluster, jobs, pods, meanwhile=lambda: None):
    """The one of the jobs whose pods all run, and those pods. No other has a pod bound."""

    def whole():
        meanwhile()
        found = running(cluster)
        return next(((job, found[job]) for job in jobs if len(found.get(job, ())) == pods), None)

    name, own = eventually(whole, seconds=180, pause=0.3)
    assert not [pod for pod in cluster.bound() if pod[:3] in jobs and pod[:3] != name]
    return name, own


@pytest.fixture
def take_turns(cluster, start):
    def take_turns(make, pods, end, meanwhile=lambda: None, *, kueue=False):
        """`end` is given a job, and the names of its pods, once all of those run."""
        keep = start(kueue)
        jobs = {name: queued(make(name)) if kueue else make(name) for name in ("one", "two")}
        cluster.create(*jobs.values())
        while jobs:
            name, own = await_turn(cluster, jobs, pods, meanwhile)
            job = jobs.pop(name)
            assert not (kueue and [pod for pod in cluster.list("pods") if pod[:3] in jobs])
            end(job, own)
        keep()

    return take_turns


@pytest.fixture
def survive(cluster, start):
    def survive(make, pods, end, mode, meanwhile=lambda: None):
        """An urgent job evicts the first of two. Then both have their turn, and come to an end."""
        kueue = mode.endswith("kueue")
        keep = start(kueue, preemption={"withinClusterQueue": "LowerPriority"})
        cluster.create(priority_class("urgent", 1000))
        one, two = (make(name, None if kueue else "gangline") for name in ("one", "two"))
        urgent = job("urgent", 2, 8, template={"priorityClassName": "urgent"})
        if kueue:
            one, two, urgent = map(queued, (one, two, urgent))

        cluster.create(one)
        _, evicted = await_turn(cluster, ["one"], pods, meanwhile)
        cluster.create(two, urgent)
        _, takers = await_turn(cluster, ["urg"], 2, meanwhile)
        assert cluster.bound().keys() == takers.keys()
        cluster.each(cluster.finish, takers)

        jobs = {"one": one, "two": two}
        while jobs:
            name, own = await_turn(cluster, jobs, pods, meanwhile)
            assert not set(own.values()) & set(evicted.values())
            end(jobs.pop(name), own)
        keep()

    return survive


def has_succeeded(cluster, job, condition="Succeeded"):
    conditions = cluster.get(job).get("status", {}).get("conditions", ())
    return any(each["type"] == condition for each in conditions)


@pytest.mark.parametrize("mode", ["mpi-alone", "mpi-volcano", "mpi-kueue"])
def test_mpi_jobs_whose_launchers_wait_for_their_workers(
    cluster, install, operators, take_turns, mode
):
    install(VOLCANO)
    operators.deploy_mpi(*(["--gang-scheduling=volcano"] if mode == "mpi-volcano" else []))

    def make(name):
        scheduler = "gangline" if mode == "mpi-alone" else None
        return mpi_job(name, 2, scheduler=scheduler, runPolicy={"cleanPodPolicy": "Running"})

    def end(job, pods):
        cluster.finish(next(pod for pod in pods if "launcher" in pod))
        eventually(lambda: has_succeeded(cluster, job))

    take_turns(make, 3, end, kueue=mode == "mpi-kueue")


@pytest.mark.parametrize(
    "mode", ["pytorch-alone", "pytorch-volcano", "pytorch-plugins", "pytorch-kueue"]
)
def test_pytorch_jobs(cluster, install, operators, take_turns, mode):
    install(VOLCANO)
    install("scheduler-plugins/scheduling.x-k8s.io_podgroups.yaml")
    gangs = {"pytorch-volcano": "volcano", "pytorch-plugins": NAMES[-1]}.get(mode, "")
    operators.deploy_pytorch(f"--gang-scheduler-name={gangs}")

    def make(name):
        return pytorch_job(name, 1, scheduler="gangline" if mode == "pytorch-alone" else None)

    def end(job, pods):
        for pod in pods:
            cluster.finish(pod)
        eventually(lambda: has_succeeded(cluster, job))

    take_turns(make, 2, end, kueue=mode == "pytorch-kueue")


def submitted_ray_job(name, scheduler):
    made = ray_job(name, 2, scheduler=scheduler)
    submitter = template(0, 1, scheduler=scheduler, restartPolicy="Never")
    made["spec"]["submitterPodTemplate"] = submitter
    return made


@pytest.mark.parametrize("mode", ["ray-alone", "ray-yunikorn", "ray-volcano", "ray-kueue"])
def test_ray_jobs_with_their_submitters(cluster, install, operators, take_turns, mode):
    install(VOLCANO)
    scheduler = mode.removeprefix("ray-")
    operators.deploy_ray(*([f"--batch-scheduler={scheduler}"] if scheduler in NAMES else []))

    def make(name):
        job = submitted_ray_job(name, "gangline" if mode == "ray-alone" else None)
        if mode == "ray-kueue":  # Its submitter is then made from no template of the job's.
            del job["spec"]["submitterPodTemplate"]
        labels = {"ray.io/gang-scheduling-enabled": "true", "yunikorn.apache.org/app-id": name}
        return (
            labelled(job, labels | {"yunikorn.apache.org/queue": "root.test"})
            if scheduler == "yunikorn"
            else job
        )

    def end(job, pods):
        """Nothing on a fake node answers for Ray, so the operator would never see the job end."""
        cluster.call("DELETE", cluster.address(job), {"propagationPolicy": "Background"})
        eventually(lambda: not cluster.get(job))

    take_turns(make, 4, end, kueue=mode == "ray-kueue")


def finishing(cluster, condition):
    """An `end` by which all of a job's pods succeed, and its operator says so."""

    def end(job, pods):
        cluster.each(cluster.finish, pods)
        eventually(lambda: has_succeeded(cluster, job, condition))

    return end


def led_job_set(name, scheduler):
    parts = replicated_job("a", 1, 8), replicated_job("b", 2, 4, after={"a": "Ready"})
    del parts[0]["dependsOn"]
    for each in parts:
        each["template"]["spec"]["template"]["spec"]["schedulerName"] = scheduler
    return job_set(name, *parts)


@pytest.mark.parametrize("mode", ["jobset-alone", "jobset-kueue"])
def test_job_sets_whose_workers_depend_on_a_leader(cluster, operators, survive, mode):
    operators.deploy("jobset")
    survive(led_job_set, 3, finishing(cluster, "Completed"), mode)


def admitted_train_job(cluster, name, scheduler):
    cluster.create(training_runtime(name, scheduler))
    made = train_job(name, name, 2)
    eventually(lambda: cluster.admits(made))  # The operator's webhook looks for the runtime.
    return made


@pytest.mark.parametrize("mode", ["trainer-alone", "trainer-kueue"])
def test_train_jobs(cluster, operators, survive, mode):
    operators.deploy("jobset")
    operators.deploy("trainer")
    survive(partial(admitted_train_job, cluster), 2, finishing(cluster, "Complete"), mode)


@pytest.mark.parametrize("mode", ["lws-alone", "lws-kueue"])
def test_leader_worker_sets(cluster, operators, survive, mode):
    operators.deploy("lws")

    def end(job, pods):
        cluster.call("DELETE", cluster.address(job), {"propagationPolicy": "Background"})
        eventually(lambda: not cluster.list("pods").keys() & pods.keys())

    survive(lambda name, scheduler: leader_worker_set(name, 1, 2, 8, scheduler), 2, end, mode)


@pytest.mark.parametrize("mode", ["rolling-alone", "rolling-kueue"])
def test_a_leader_worker_set_rolls_on_a_full_cluster_and_keeps_its_room(
    cluster, operators, start, mode
):
    operators.deploy("lws")
    keep = start(kueue := mode.endswith("kueue"))
    rival, served = job("two", 2, 4), leader_worker_set("one", 2, 2, 4)
    if kueue:
        rival, served = queued(rival), queued(leader_worker_set("one", 2, 2, 4, scheduler=None))
    cluster.create(served)
    _, old = await_turn(cluster, ["one"], 4)
    cluster.create(rival)

    change = [{"op": "replace", "path": IMAGE, "value": "newer"}]
    cluster.call("PATCH", cluster.address(served), change, "application/json-patch+json")

    def has_rolled():
        assert not [pod for pod in cluster.bound() if pod.startswith("two")]
        new = set(running(cluster).get("one", {}).values())
        return len(new - set(old.values())) == 4

    eventually(has_rolled, pause=0.2)
    cluster.await_status(served, updatedReplicas=2, readyReplicas=2)
    keep()


@pytest.mark.parametrize("mode", ["spark-alone", "spark-kueue", "spark-volcano", "spark-yunikorn"])
def test_spark_applications_whose_drivers_make_their_executors(
    cluster, operators, survive, take_turns, mode
):
    operators.deploy("spark-operator")
    batch = {"batchScheduler": name} if (name := mode.removeprefix("spark-")) in NAMES else {}

    def make(name, scheduler=None):
        return spark_application(name, scheduler=scheduler, executor=LASTING, **batch)

    def end(job, pods):
        sizes = {name: cluster.list("pods")[name]["spec"]["containers"][0] for name in pods}
        assert {each["resources"]["requests"]["memory"] for each in sizes.values()} == {"1433Mi"}
        cluster.finish(f"{job['metadata']['name']}-driver")
        cluster.await_status(job, applicationState={"state": "COMPLETED"})

    if batch:
        take_turns(make, 3, end, operators.run_spark_drivers)
    else:
        survive(make, 3, end, mode, operators.run_spark_drivers)


@pytest.mark.parametrize("mode", ["appwrapper-alone", "appwrapper-kueue"])
def test_app_wrappers_of_a_job_and_a_pod(cluster, operators, survive, mode):
    operators.deploy("appwrapper")

    def make(name, scheduler):
        pods = template(8, scheduler=scheduler, restartPolicy="Never")
        lone = resource("v1", "Pod", f"{name}-pod", spec=pods["spec"])
        lone["metadata"] |= pods["metadata"]
        return app_wrapper(name, job(name, 2, 4, template={"schedulerName": scheduler}), lone)

    def end(job, pods):
        cluster.each(cluster.finish, pods)
        cluster.await_status(job, phase="Succeeded")

    survive(make, 3, end, mode)


def deploy_for(kind, cluster, operators, scheduler):
    """Start a kind's operators. Returns a job of that kind, and how many pods it runs."""
    match kind:
        case "pytorch":
            operators.deploy_pytorch()
            return pytorch_job("one", 1, scheduler=scheduler), 2
        case "mpi":
            operators.deploy_mpi()
            policy = {"cleanPodPolicy": "Running"}
            return mpi_job("one", 2, scheduler=scheduler, runPolicy=policy), 3
        case "jobset":
            operators.deploy("jobset")
            return led_job_set("one", scheduler), 3
        case "trainer":
            operators.deploy("jobset")
            operators.deploy("trainer")
            return admitted_train_job(cluster, "one", scheduler), 2
        case "appwrapper":
            operators.deploy("appwrapper")
            return app_wrapper("one", job("one", 2, 8, template={"schedulerName": scheduler})), 2
        case "ray":
            operators.deploy_ray()
            return submitted_ray_job("one", scheduler), 4
        case "spark":
            operators.deploy("spark-operator")
            return spark_application("one", scheduler=scheduler, executor=LASTING), 3


@pytest.mark.parametrize("mode", ["alone", "kueue"])
@pytest.mark.parametrize(
    "kind", ["pytorch", "mpi", "jobset", "trainer", "appwrapper", "ray", "spark"]
)
def test_the_everyday_commands_steer_each_kind(cluster, operators, start, address, kind, mode):
    kueue = mode == "kueue"
    made, pods = deploy_for(kind, cluster, operators, None if kueue else "gangline")
    start(kueue)
    client = gangline.Client(
        kubeconfig=cluster.folder.kubeconfig,
        namespace=cluster.namespace,
        server=f"http://{address}",
    )

    def await_run():
        return await_turn(cluster, ["one"], pods, operators.run_spark_drivers)[1]

    def pods_that_logged():
        return len({line.split()[0] for line in client.logs("one").splitlines()})

    cluster.create(job("filler", 2, 8))
    await_turn(cluster, ["fil"], 2)
    cluster.create(labelled(queued(made) if kueue else made, {}, {TIME_LIMIT: "1h"}))
    client.hold("one")
    client.cancel("filler")
    eventually(lambda: not cluster.bound() and client.explain("one").reason == "Held")
    assert client.extend("one", "30m") == timedelta(minutes=90)
    assert not cluster.bound()

    client.release("one")
    first = await_run()
    assert pods_that_logged() == pods

    limit = {"metadata": {"annotations": {TIME_LIMIT: "1s"}}}
    cluster.call("PATCH", cluster.address(made), limit, "application/merge-patch+json")
    assert client.wait("one", timeout=60).state is gangline.JobState.FAILED
    eventually(lambda: operators.run_spark_drivers() or not running(cluster))
    assert "time limit" in client.explain("one").message
    eventually(lambda: pods_that_logged() == pods)

    client.extend("one", "1h")
    client.rerun("one")
    second = await_run()
    assert not set(second.values()) & set(first.values())

    if kind != "ray":  # Nothing on a fake node answers for Ray, so its job never succeeds.
        decisive = {"mpi": "launcher", "spark": "driver"}.get(kind, "")
        cluster.each(cluster.finish, [pod for pod in second if decisive in pod])
        assert client.wait("one", timeout=60).state is gangline.JobState.SUCCEEDED
        client.rerun("one")
        with pytest.raises(TimeoutError):
            client.wait("one", timeout=0)
        assert not set(await_run().values()) & set(second.values())
        assert pods_that_logged() == pods

    client.cancel("one")
    eventually(lambda: operators.run_spark_drivers() or not cluster.bound())
