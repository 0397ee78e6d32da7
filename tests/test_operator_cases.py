"""Faults that other schedulers have had with jobs whose pods come in stages."""

import pytest

from gangline.model.reasons import PodsMissing
from tests.support.jobs import mpi_job, ray_job, task, volcano_job
from tests.support.manifests import (
    GPU,
    gang,
    job,
    node,
    pod,
    queue,
    volcano_group,
    volcano_pod,
    volcano_queue,
)
from tests.support.world import World

ROLE = "training.kubeflow.org/job-role"


def test_c3_the_launcher_does_not_wait_for_workers_that_wait_for_it():
    world = World(node("a", cpu=16), node("b", cpu=16), mpi_job("pi", 2, cpu=8))
    world.apply(world.owned("MPIJob", "pi", volcano_group("pi", minMember=3)))
    for name in ("worker-0", "worker-1"):
        world.apply(
            world.owned(
                "MPIJob", "pi", volcano_pod(name, "pi", gpus=8, cpu=8, labels={ROLE: "worker"})
            )
        )
    world.apply(*(pod(f"filler-{i}", cpu=1) for i in range(16)))
    bound = world.decide()
    assert {"worker-0", "worker-1"} < bound.keys() and len(bound) == 2 + 15

    world.apply(world.owned("MPIJob", "pi", job("pi-launcher", 1)))
    world.apply(
        world.owned(
            "Job", "pi-launcher", volcano_pod("launcher", "pi", cpu=1, labels={ROLE: "launcher"})
        )
    )
    assert list(world.decide()) == ["launcher"]


def test_c3_a_group_with_no_such_owner_waits_for_its_third_pod():
    world = World(node("a"), node("b"), volcano_group("pi", minMember=3))
    world.apply(*(volcano_pod(name, "pi", gpus=8) for name in "xy"))
    assert (world.decide(), world.reason("pi")) == ({}, PodsMissing(2, 3))


@pytest.mark.parametrize("order", ["traverse", "fifo"])
def test_c4_two_drivers_leave_room_for_an_executor(order):
    world = World(
        node("n", cpu=8), volcano_queue("q", capability={"cpu": 2}, dequeueStrategy=order)
    )
    for name in "ab":
        group = volcano_group(name, minMember=1, queue="q", minResources={"cpu": 2})
        world.apply(group, volcano_pod(f"{name}-driver", name, cpu=1))
    assert list(world.decide()) == ["a-driver"]
    assert world.used("q")["cpu"] == 2000

    world.restart()
    world.decide(now=500)
    world.apply(volcano_pod("a-executor", "a", cpu=1), volcano_pod("a-extra", "a", cpu=1))
    assert (list(world.decide(now=1000)), world.used("q")["cpu"]) == (["a-executor"], 2000)
    for name in ("a-driver", "a-executor", "a-extra"):
        world.delete("Pod", name)
    assert list(world.decide(now=1001)) == ["b-driver"]


@pytest.mark.parametrize(
    "ending", [{"status": {"jobDeploymentStatus": "Complete"}}, {"spec": {"suspend": True}}]
)
def test_c14_a_finished_or_suspended_jobs_group_is_not_charged(ending):
    world = World(
        *(node(name) for name in "abcd"), queue("default", cap={GPU: 32}), ray_job("ray", 30, 1)
    )
    world.apply(
        world.owned(
            "RayJob", "ray", volcano_group("ray-ray-pg", minMember=31, minResources={GPU: 30})
        )
    )
    roles = {"head": "headgroup"} | {f"worker-{i}": "gpu" for i in range(30)}
    for name, group in roles.items():
        labels = {"ray.io/group": group, "ray.io/node-type": name.partition("-")[0]}
        world.apply(
            world.owned(
                "RayJob",
                "ray",
                volcano_pod(name, "ray-ray-pg", gpus=int(group == "gpu"), labels=labels),
            )
        )
    world.apply(world.owned("RayJob", "ray", volcano_pod("submitter", "ray-ray-pg")))
    assert len(world.decide()) == 32

    world.edit("Pod", "submitter", status={"phase": "Succeeded"})
    world.edit("RayJob", "ray", **ending)
    for name in roles:
        world.delete("Pod", name)
    world.decide()
    assert (world.used("default"), world.engine.reasons()) == ({}, {})
    world.apply(*gang("n", 4, 8))
    assert len(world.decide()) == 4


def test_sixty_jobs_for_the_busy_model_do_not_delay_one_for_the_idle_model(files):
    def on(model, name, queue):
        worker = task("w", 1, 8 if model == "busy" else 4)
        worker["template"]["spec"]["nodeSelector"] = {"model": model}
        return volcano_job(name, worker, queue=queue)

    nodes = [node(model, labels={"model": model}) for model in ("busy", "idle")]
    backlog = [on("busy", f"job-{i}", "a") for i in range(61)]
    starts = files.starts(
        nodes,
        volcano_queue("a"),
        volcano_queue("b"),
        *backlog,
        on("idle", "other", "b"),
        on("idle", "own", "a"),
    )
    assert (starts["other"], starts["own"], starts["job-60"]) == (0, 0, 60 * 3600)
