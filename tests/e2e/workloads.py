"""What the containers run, and how the tests look at them."""

import subprocess

from tests.support.manifests import GPU

IMAGE = "localhost/jobs:1"
ALL_REDUCE = """
import sys, torch, torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
sys.stdout.write(f"rank {dist.get_rank()} of {dist.get_world_size()} has the sum {total}\\n")
dist.destroy_process_group()
"""
SBATCH = """#!/bin/bash
#SBATCH --job-name=old --nodes=2 --gres=gpu:2 --time=10
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
address=$(srun --nodes=1 --ntasks=1 -w "$head" hostname --ip-address)
srun torchrun --nnodes "$SLURM_NNODES" --nproc_per_node 1 --rdzv_id $RANDOM \\
    --rdzv_backend c10d --rdzv_endpoint "$address:29500" train.py
"""
SSHD = (
    "ssh-keygen -q -t ed25519 -N '' -f /tmp/key && "
    "exec $(command -v sshd) -D -e -f /dev/null -h /tmp/key -o StrictModes=no"
)
_SUM = (
    "from mpi4py import MPI; world = MPI.COMM_WORLD; "
    "print(MPI.Get_processor_name().split('.')[0], 'has the sum', world.allreduce(world.rank + 1))"
)
# Until the workers answer.
MPI_PROGRAM = (
    "until $(command -v mpirun) --allow-run-as-root --bind-to none -n 2 {hosts} "
    f'$(command -v python) -c "{_SUM}"; do sleep 1; done'
)


def template(script, gpus=0, image=IMAGE, **fields):
    container = {"name": "main", "image": image, "command": ["sh", "-c", script]}
    container["resources"] = {"limits": {GPU: gpus} if gpus else {}}
    spec = {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
    return {"spec": spec | fields}


def real_pod(name, script, gpus=0, annotations=(), **fields):
    spec = template(script, gpus, schedulerName="gangline", **fields)["spec"]
    meta = {"name": name, "annotations": dict(annotations)}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


def log_of(cluster, pod):
    command = ["kubectl", "logs", "-n", cluster.namespace, pod]
    return subprocess.run(command, capture_output=True, text=True).stdout


def has_phase(job, phase):
    return job.get("status", {}).get("state", {}).get("phase") == phase


def leader_of(system):
    """The name of the pod that holds the Lease."""
    leases = system.list("leases", "apis/coordination.k8s.io/v1")
    return leases["gangline-leader"]["spec"]["holderIdentity"].partition("_")[0]
