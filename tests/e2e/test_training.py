"""Real programs, in real containers on two nodes."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.e2e.workloads import (
    ALL_REDUCE,
    IMAGE,
    MPI_PROGRAM,
    SBATCH,
    SSHD,
    has_phase,
    log_of,
    template,
)
from tests.support.commands import eventually, gangline
from tests.support.manifests import resource

TORCHX = Path(__file__).parents[2] / ".venv" / "torchx" / "bin" / "torchx"


def test_run_finishes_a_torchrun_all_reduce(cluster, tmp_path):
    (tmp_path / "train.py").write_text(ALL_REDUCE)
    flags = (
        "--name=train",
        "--pods=2",
        "--gpus=2",
        "--time=10m",
        f"--image={IMAGE}",
        f"--code={tmp_path}",
    )
    submitted = gangline("run", "-n", cluster.namespace, *flags, "--", "torchrun", "train.py")
    assert "It starts now" in submitted.stdout, submitted.stderr
    output = gangline("logs", "-n", cluster.namespace, "-f", "train").stdout
    for rank in range(4):
        assert f"[{rank // 2}] rank {rank} of 4 has the sum 10" in output
    assert sorted(cluster.bound().values()) == ["n1", "n2"]
    assert "succeeded" in gangline("jobs", "-n", cluster.namespace).stdout


def test_an_sbatch_script_finishes_an_all_reduce_on_two_nodes(cluster, tmp_path):
    (tmp_path / "train.py").write_text(ALL_REDUCE)
    (script := tmp_path / "train.sbatch").write_text(SBATCH)
    flags = "-n", cluster.namespace, f"--image={IMAGE}", f"--code={tmp_path}"
    submitted = gangline("run", *flags, "--wait", script)
    assert submitted.returncode == 0, submitted.stdout + submitted.stderr
    output = gangline("logs", "-n", cluster.namespace, "old").stdout
    assert output.count("of 2 has the sum 3") == 2
    assert sorted(cluster.bound().values()) == ["n1", "n2"]


def test_torchx_finishes_a_ddp_job(cluster, tmp_path):
    (tmp_path / "train.py").write_text(ALL_REDUCE)
    options = f"queue=default,namespace={cluster.namespace}"
    size = "-j", "2x1", "--gpu", "2", "--cpu", "1", "--memMB", "2048"
    files = "--mounts", f"type=bind,src={tmp_path},dst=/code", "--script", "/code/train.py"
    command = [TORCHX, "run", "-s", "kubernetes", "-cfg", options, "--workspace", ""]
    environment = os.environ | {"HOME": str(tmp_path)}
    subprocess.run(
        [*command, "dist.ddp", "--image", IMAGE, *size, *files],
        env=environment,
        cwd=tmp_path,
        check=True,
    )
    (job,) = cluster.list("jobs", "apis/batch.volcano.sh/v1alpha1").values()
    eventually(lambda: has_phase(cluster.get(job), "Completed"), 150)
    assert all("of 2 has the sum 3" in log_of(cluster, pod) for pod in cluster.bound())
    assert sorted(cluster.bound().values()) == ["n1", "n2"]


def test_a_volcano_job_finishes_a_real_mpirun(cluster):
    ending = [{"event": "TaskCompleted", "action": "CompleteJob"}]
    master = template(MPI_PROGRAM.format(hosts="--host $MPI_HOST"))
    tasks = [
        {"name": "master", "replicas": 1, "policies": ending, "template": master},
        {"name": "worker", "replicas": 2, "template": template(SSHD, gpus=2)},
    ]
    spec = {"schedulerName": "volcano", "minAvailable": 3, "plugins": {"mpi": []}, "tasks": tasks}
    cluster.create(job := resource("batch.volcano.sh/v1alpha1", "Job", "mpi", spec=spec))
    eventually(lambda: has_phase(cluster.get(job), "Completed"), 120)
    output = log_of(cluster, "mpi-master-0")
    assert "mpi-worker-0 has the sum 3" in output
    assert "mpi-worker-1 has the sum 3" in output


@pytest.mark.parametrize("code", [0, 3])
def test_a_shell_sees_its_gpu_and_takes_its_pod_along(cluster, code):
    result = gangline(
        "shell", "-n", cluster.namespace, f"--image={IMAGE}", input=f"nvidia-smi -L; exit {code}\n"
    )
    assert result.returncode == bool(code), result.stderr
    assert result.stdout.startswith("GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-")
    eventually(lambda: not cluster.list("pods"))
