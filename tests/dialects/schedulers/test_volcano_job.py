"""The decisions of Volcano's Job controller, with a dict for a cluster."""

import json

import msgspec
import pytest

from gangline.dialects.core.objects import timestamp
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.reader.notices import notices_on
from gangline.dialects.schedulers.volcano.lifecycle import News, next_step
from gangline.dialects.schedulers.volcano.plugins import Plugins
from gangline.dialects.schedulers.volcano.pods import claims
from gangline.dialects.schedulers.volcano.spec import JOB, JobObject
from tests.support.jobs import task, volcano_job


class Run:
    def __init__(self, *tasks, **spec):
        manifest = volcano_job("j", *tasks, **spec)
        manifest["metadata"] |= {"namespace": "ns", "uid": "0123456789"}
        self.job = msgspec.convert(manifest, JobObject)
        self.pods = {}
        self.now = 0
        self.made = []
        self.shown = []
        self.settle()

    def settle(self, now=None):
        self.now = self.now if now is None else now
        for _ in range(5):
            pods = [msgspec.convert(pod, PodObject) for pod in self.pods.values()]
            self.step = next_step(self.job, pods, News(), self.now)
            self.job.status = self.step.status
            self.shown.append((self.job.phase, self.job.count("terminating")))
            for pod in self.step.delete:
                del self.pods[pod.metadata.name]
            for each in self.step.create:
                pod = Plugins(self.job).pod(*each)
                pod["metadata"] |= {
                    "uid": str(len(self.made)),
                    "creationTimestamp": timestamp(self.now),
                }
                self.pods[pod["metadata"]["name"]] = pod
                self.made.append(pod["metadata"]["name"][2:])
        return self.job.phase

    def set(self, phase, *names, exit_code=1, restarts=0):
        state = {"terminated": {"exitCode": exit_code, "finishedAt": timestamp(self.now)}}
        for name in names:
            self.pods[f"j-{name}"]["status"] = {
                "phase": phase,
                "conditions": [{"type": "Ready", "status": "True"}],
                "containerStatuses": [{"state": state, "restartCount": restarts}],
            }
        self.made.clear()
        return self.settle()

    def env(self, name):
        container = self.pods[f"j-{name}"]["spec"]["containers"][0]
        return {each["name"]: each.get("value") for each in container["env"]}


def on(action, event="PodFailed", **fields):
    return [{"action": action, **({"event": event} if event else {}), **fields}]


@pytest.mark.parametrize(
    ("spec", "outcomes", "phase"),
    [
        ({}, "SSS", "Completed"),
        ({}, "SSF", "Failed"),
        ({"minAvailable": 2}, "FSS", "Completed"),
        ({"minSuccess": 1}, "RRS", "Completed"),
        ({"minSuccess": 3, "minAvailable": 1}, "SSF", "Failed"),
        ({}, "RRF", "Running"),
        ({}, "RRP", "Pending"),
    ],
)
def test_the_phase_follows_the_pods(spec, outcomes, phase):
    run = Run(task("a", 1), task("b", 2), **spec)
    phases = {"S": "Succeeded", "F": "Failed", "R": "Running", "P": "Pending"}
    for name, letter in zip(("a-0", "b-0", "b-1"), outcomes, strict=True):
        run.set(phases[letter], name)
    assert run.job.phase == phase


@pytest.mark.parametrize(
    ("action", "again"),
    [
        ("RestartPod", ["b-1"]),
        ("RestartPartition", ["b-0", "b-1"]),
        ("RestartTask", ["b-0", "b-1", "b-2", "b-3"]),
        ("RestartJob", ["a-0", "b-0", "b-1", "b-2", "b-3"]),
    ],
)
def test_a_restart_makes_just_its_target_again_and_spends_one_retry(action, again):
    parts = {"totalPartitions": 2, "partitionSize": 2}
    run = Run(task("a", 1), task("b", 4, partitionPolicy=parts), policies=on(action))
    assert run.set("Failed", "b-1") == "Pending"
    assert (run.made, run.job.status["retryCount"]) == (again, 1)


@pytest.mark.parametrize(
    ("action", "phases"),
    [
        ("RestartPod", [("Restarting", 1), ("Pending", 0)]),
        ("CompleteJob", [("Completing", 2), ("Completed", 0)]),
    ],
)
def test_the_write_that_takes_an_action_counts_the_pods_that_it_deletes(action, phases):
    run = Run(task("a", 3), policies=on(action))
    run.shown.clear()
    run.set("Failed", "a-0")
    assert run.shown[:2] == phases


def test_plugins_name_their_volumes_after_the_job_and_stop_reading_at_an_unknown_flag(files):
    plugins = {"svc": [], "ssh": ["--ssh-key-file-path=/a", "--no-root", "--ssh-key-file-path=/b"]}
    spec = Run(task("a", 1), plugins=plugins).pods["j-a-0"]["spec"]
    mounts = {each["name"]: each["mountPath"] for each in spec["containers"][0]["volumeMounts"]}
    assert mounts == {"j-svc": "/etc/volcano", "j-ssh": "/a"}
    assert "--no-root" in files.said(
        "approximated", volcano_job("j", task("a", 1), plugins=plugins)
    )


def test_a_tasks_policy_comes_first_and_may_go_by_exit_code():
    def phase(exit_code):
        own = on("TerminateJob", None, exitCode=3)
        return Run(task("a", 2, policies=own), policies=on("AbortJob", "*")).set(
            "Failed", "a-0", exit_code=exit_code
        )

    assert (phase(3), phase(4)) == ("Terminated", "Aborted")


def test_a_timeout_delays_the_action_and_recovery_cancels_it():
    stuck, recovered = (
        Run(task("a", 1), policies=on("AbortJob", "PodPending", timeout="1m")) for _ in "ab"
    )
    assert (stuck.step.alarm, stuck.settle(59), stuck.settle(60)) == (60, "Pending", "Aborted")
    recovered.set("Running", "a-0")
    assert recovered.settle(60) == "Running"


def test_a_task_fails_when_its_containers_have_restarted_too_often():
    run = Run(task("a", 2, maxRetry=4), minAvailable=1, policies=on("TerminateJob", "TaskFailed"))
    assert (run.set("Running", "a-0", restarts=3), run.set("Running", "a-1", restarts=1)) == (
        "Running",
        "Terminated",
    )


@pytest.mark.parametrize(("iteration", "made"), [("any", ["c-0"]), ("all", [])])
def test_a_task_waits_for_those_that_it_depends_on(iteration, made):
    run = Run(
        task("a", 1),
        task("b", 1),
        task("c", 1, dependsOn={"name": ["a", "b"], "iteration": iteration}),
    )
    assert run.made == ["a-0", "b-0"]
    run.set("Running", "a-0")
    assert run.made == made


def test_scaling_down_deletes_pods_and_a_slip_in_editing_deletes_none():
    run = Run(task("a", 3), minAvailable=1)
    run.set("Running", "a-0")
    run.job.spec.tasks[0].replicas = 2
    run.settle()
    run.job.spec.min_available = 9
    assert (run.settle(), list(run.pods)) == ("Running", ["j-a-0", "j-a-1"])
    assert "minAvailable is 9" in run.job.state["message"]


def test_volumes_are_claimed_once_and_mounted_in_every_pod():
    run = Run(
        task("a", 1),
        volumes=[
            {"mountPath": "/in", "volumeClaimName": "data"},
            {"mountPath": "/out", "volumeClaim": {"accessModes": []}},
        ],
    )
    (claim,) = claims(run.job)
    spec = run.pods["j-a-0"]["spec"]
    assert [each["persistentVolumeClaim"]["claimName"] for each in spec["volumes"]] == [
        "data",
        claim["metadata"]["name"],
    ]
    assert [each["mountPath"] for each in spec["containers"][0]["volumeMounts"]] == ["/in", "/out"]


def test_the_pytorch_plugin_numbers_the_ranks():
    run = Run(
        task("master", 1),
        task("w-x", 2),
        plugins={"pytorch": ["--worker", "w-x", "--port=7"], "env": []},
    )
    hosts = dict.fromkeys(
        f"VC_{name}_{what}" for name in ("MASTER", "W_X") for what in ("HOSTS", "NUM")
    )
    own = {"MASTER_ADDR": "j-master-0.j", "MASTER_PORT": "7", "WORLD_SIZE": "3", "RANK": "2"}
    assert run.env("w-x-1") == hosts | own | {"VC_TASK_INDEX": "1", "VK_TASK_INDEX": "1"}


def test_the_tensorflow_mpi_and_ray_plugins_say_where_the_others_are():
    config = Run(task("ps", 1), task("worker", 1), plugins={"tensorflow": []}).env("worker-0")[
        "TF_CONFIG"
    ]
    cluster = {"ps": ["j-ps-0.j:2222"], "worker": ["j-worker-0.j:2222"]}
    assert json.loads(config) == {"cluster": cluster, "task": {"type": "worker", "index": 0}}
    assert (
        Run(task("master", 1), task("worker", 2), plugins={"mpi": []}).env("master-0")["MPI_HOST"]
        == "j-worker-0.j,j-worker-1.j"
    )
    ray = Run(task("head", 1), task("worker", 1), plugins={"ray": ["--workerContainer=main"]})
    assert (
        ray.pods["j-worker-0"]["spec"]["containers"][0]["command"][-1]
        == "ray start --block --address=j-head-0.j:6379"
    )


@pytest.mark.parametrize(
    ("tasks", "spec", "words"),
    [
        ([], {}, "no tasks"),
        ([task("a", 1, minAvailable=2)], {}, "minimum of 2"),
        ([task("a" * 62, 1)], {}, "over 63"),
        ([task("a", 1, dependsOn={"name": ["a"]})], {}, "depend on each other"),
        ([task("a", 1)], {"plugins": {"nccl": []}}, "no plugin nccl"),
        ([task("a", 1)], {"plugins": {"mpi": []}}, "needs a task master"),
        ([task("a", 1)], {"policies": on("AbortJob", None, exitCode=0)}, "exit code"),
        ([task("a", 1)], {"policies": on("AbortJob", "*") + on("AbortJob")}, "no other event"),
        ([task("a", 10**9)], {}, "over the limit"),
    ],
)
def test_an_invalid_job_fails_at_once_and_check_refuses_it(files, tasks, spec, words):
    run = Run(*tasks, **spec)
    assert (run.job.phase, run.pods) == ("Failed", {}) and words in run.job.state["message"]
    assert words in files.said("refused", volcano_job("j", *tasks, **spec))


@pytest.mark.parametrize("template", [{}, {"spec": []}])
def test_a_job_with_a_broken_task_and_plugins_still_gets_its_other_notices(template):
    broken = {"name": "worker", "replicas": 1, "template": template}
    manifest = volcano_job(
        "j", task("master", 1), broken, plugins={"mpi": []}, runningEstimate="1h"
    )
    (notice,) = notices_on(JOB, msgspec.convert(manifest, JobObject))
    assert "runningEstimate" in str(notice)
