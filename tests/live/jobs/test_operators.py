"""The real operators, under their own CRDs. Two jobs each need the whole cluster."""

import os
import socket
import subprocess
from pathlib import Path

import pytest

from gangline.kube.certificates import Authority
from tests.support.commands import eventually
from tests.support.jobs import (
    cluster_queue,
    flavor,
    labelled,
    mpi_job,
    pytorch_job,
    queued,
    quota,
    ray_job,
    template,
)
from tests.support.manifests import GPU, node, resource
from tests.support.recordings import record

FOLDER = os.environ.get("GANGLINE_OPERATORS_DIR")
NAMES = ("gangline", "volcano", "yunikorn", "scheduler-plugins-scheduler")
VOLCANO = "volcano/scheduling.volcano.sh_podgroups.yaml"
RAY = [f"kuberay/ray.io_{name}.yaml" for name in ("rayclusters", "rayjobs", "rayservices")]

pytestmark = [
    pytest.mark.skipif(not FOLDER, reason="GANGLINE_OPERATORS_DIR names no folder of operators"),
    pytest.mark.skipif(
        bool(FOLDER)
        and [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] != [],
        reason="some operators listen on every interface; use `make test-operators`",
    ),
]


@pytest.fixture
def operator(cluster, tmp_path):
    started = []

    def start(name, *flags):
        environment = {
            "KUBECONFIG": str(cluster.folder.kubeconfig),
            "MY_POD_NAMESPACE": cluster.namespace,
        }
        with (tmp_path / f"{name}.log").open("wb") as log:
            command = [Path(FOLDER, name), *flags]
            started.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def take_turns(cluster, serve, request):
    def take_turns(make, pods, end, *, kueue=False):
        """`end` is given a job, and the names of its pods, once all of those run."""
        since = cluster.call("GET", "/api/v1/nodes")["metadata"]["resourceVersion"]
        serve(*(f"--scheduler-name={name}" for name in NAMES))
        cluster.create(
            *(node(name, labels={"gangline.dev/fake": "true"}) for name in ("n-1", "n-2"))
        )
        jobs = {name: make(name) for name in ("one", "two")}
        if kueue:
            cluster.create(
                flavor("any"), *cluster_queue("team", quota({"any": "1Ti"}, (GPU, "cpu", "memory")))
            )
            jobs = {name: queued(job) for name, job in jobs.items()}
        cluster.create(*jobs.values())

        def running():
            found = {}
            for name, pod in cluster.list("pods").items():
                if pod["status"]["phase"] == "Running" and not pod["metadata"].get(
                    "deletionTimestamp"
                ):
                    found.setdefault(name[:3], []).append(name)
            return next(
                ((job, own) for job, own in found.items() if len(own) == pods and job in jobs), None
            )

        while jobs:
            name, own = eventually(running, seconds=120)
            waiting = [job for job in jobs if job != name]
            assert not [pod for pod in cluster.bound() if pod[:3] in waiting]
            assert not (kueue and [pod for pod in cluster.list("pods") if pod[:3] in waiting])
            end(jobs.pop(name), own)
        if os.environ.get("GANGLINE_RECORD"):
            record(request.node.callspec.id, cluster.history(since, make("any")))

    return take_turns


def has_succeeded(cluster, job):
    conditions = cluster.get(job).get("status", {}).get("conditions", ())
    return any(each["type"] == "Succeeded" for each in conditions)


@pytest.mark.parametrize("mode", ["mpi-alone", "mpi-volcano", "mpi-kueue"])
def test_mpi_jobs_whose_launchers_wait_for_their_workers(
    cluster, install, operator, take_turns, mode
):
    install("mpi-operator/kubeflow.org_mpijobs.yaml")
    install(VOLCANO)
    gangs = ["--gang-scheduling=volcano"] if mode == "mpi-volcano" else []
    operator("mpi-operator", f"--lock-namespace={cluster.namespace}", "--kube-api-qps=99", *gangs)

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
def test_pytorch_jobs(cluster, install, operator, take_turns, mode):
    install("trainer/kubeflow.org_pytorchjobs.yaml")
    install(VOLCANO)
    install("scheduler-plugins/scheduling.x-k8s.io_podgroups.yaml")
    # It starts only once its own webhook has a certificate, at a path that cannot be changed.
    certificates = Path("/tmp/k8s-webhook-server/serving-certs")
    certificates.mkdir(parents=True, exist_ok=True)
    for name, content in zip(
        ("tls.crt", "tls.key"), Authority("test").server("localhost"), strict=True
    ):
        (certificates / name).write_bytes(content)
    cluster.create(resource("v1", "Secret", "training-operator-webhook-cert"))
    gangs = {"pytorch-volcano": "volcano", "pytorch-plugins": NAMES[-1]}.get(mode, "")
    quiet = "--metrics-bind-address=0", "--health-probe-bind-address=0"
    operator(
        "training-operator", "--enable-scheme=pytorchjob", f"--gang-scheduler-name={gangs}", *quiet
    )

    def make(name):
        return pytorch_job(name, 1, scheduler="gangline" if mode == "pytorch-alone" else None)

    def end(job, pods):
        for pod in pods:
            cluster.finish(pod)
        eventually(lambda: has_succeeded(cluster, job))

    take_turns(make, 2, end, kueue=mode == "pytorch-kueue")


@pytest.mark.parametrize("mode", ["ray-alone", "ray-yunikorn", "ray-volcano", "ray-kueue"])
def test_ray_jobs_with_their_submitters(cluster, install, operator, take_turns, mode):
    for crd in (*RAY, VOLCANO):
        install(crd)
    scheduler = mode.removeprefix("ray-")
    gangs = [f"--batch-scheduler={scheduler}"] if scheduler in NAMES else []
    quiet = "--metrics-addr=0", "--health-probe-bind-address=0", "--enable-leader-election=false"
    operator("kuberay-operator", *quiet, *gangs)

    def make(name):
        job = ray_job(name, 2, scheduler="gangline" if mode == "ray-alone" else None)
        job["spec"]["submitterPodTemplate"] = template(
            0, 1, scheduler="gangline" if mode == "ray-alone" else None, restartPolicy="Never"
        )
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
