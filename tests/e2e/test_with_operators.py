"""The real operators' jobs, to their end."""

import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.e2e.workloads import MPI_PROGRAM, SSHD, log_of, template
from tests.support.commands import eventually, running_beside
from tests.support.manifests import resource

FOLDER = os.environ.get("GANGLINE_OPERATORS_DIR")
OURS = {"schedulerName": "gangline"}

pytestmark = pytest.mark.skipif(
    not FOLDER, reason="GANGLINE_OPERATORS_DIR names no folder of operators"
)


@pytest.fixture
def operator(shared):
    with ExitStack() as stack:

        def start(name, crds, *flags):
            for path in (shared / "corpus" / "crds").glob(crds):
                subprocess.run(["kubectl", "create", "-f", path], check=True)
                wait = ["kubectl", "wait", "--for=condition=Established", "-f", path]
                eventually(lambda wait=wait: not subprocess.run(wait).returncode)
            stack.enter_context(
                running_beside([Path(FOLDER, name), *flags], stderr=subprocess.DEVNULL)
            )

        yield start


def test_an_mpi_job_succeeds(cluster, operator):
    operator("mpi-operator", "mpi-operator/*mpijobs.yaml", f"--lock-namespace={cluster.namespace}")
    # The operator counts on its own images for ssh's settings, and on Open MPI 4 to find the file.
    ssh = "-o StrictHostKeyChecking=accept-new -o UserKnownHostsFile=/tmp/hosts"
    launch = MPI_PROGRAM.format(
        hosts=f"--hostfile /etc/mpi/hostfile --prtemca plm_ssh_args '{ssh}'"
    )
    roles = {
        "Launcher": {"replicas": 1, "template": template(launch, **OURS)},
        "Worker": {"replicas": 2, "template": template(SSHD, gpus=2, **OURS)},
    }
    spec = {"launcherCreationPolicy": "WaitForWorkersReady", "mpiReplicaSpecs": roles}
    cluster.create(job := resource("kubeflow.org/v2beta1", "MPIJob", "sum", spec=spec))
    eventually(
        lambda: (
            "Succeeded"
            in [c["type"] for c in cluster.get(job).get("status", {}).get("conditions", ())]
        ),
        120,
    )
    launcher = next(name for name in cluster.list("pods") if "launcher" in name)
    assert "sum-worker-1 has the sum 3" in log_of(cluster, launcher)


def test_a_ray_job_succeeds(cluster, operator):
    quiet = "--metrics-addr=0", "--health-probe-bind-address=0", "--enable-leader-election=false"
    operator("kuberay-operator", "kuberay/ray.io_ray*.yaml", *quiet)

    def part(gpus):
        made = template("", gpus, "localhost/ray:1", **OURS)
        del made["spec"]["containers"][0]["command"]
        return made

    small = {"num-cpus": "1", "object-store-memory": "100000000"}
    workers = {"groupName": "gpu", "replicas": 2, "minReplicas": 2, "maxReplicas": 2}
    program = (
        "import ray, os; f = ray.remote(num_gpus=2)(lambda: os.environ['NVIDIA_VISIBLE_DEVICES']); "
        "print('cards:', ray.get(f.remote()))"
    )
    spec = {
        "entrypoint": f'python -c "{program}"',
        "submitterPodTemplate": part(0),
        "rayClusterSpec": {
            "headGroupSpec": {"rayStartParams": small, "template": part(0)},
            "workerGroupSpecs": [workers | {"rayStartParams": small, "template": part(2)}],
        },
    }
    cluster.create(job := resource("ray.io/v1", "RayJob", "ray", spec=spec))
    eventually(lambda: cluster.get(job).get("status", {}).get("jobStatus") == "SUCCEEDED", 300)
    submitter = next(
        n for n, p in cluster.list("pods").items() if "job-name" in p["metadata"]["labels"]
    )
    eventually(lambda: "cards: GPU-" in log_of(cluster, submitter))
