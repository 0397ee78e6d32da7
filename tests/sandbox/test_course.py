"""How fake pods run, from their commands and policies alone."""

import math

import msgspec
import pytest

from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.fake.commands import implied_run
from gangline.dialects.fake.pods import DEFAULT_SECONDS, lifetime
from gangline.sandbox.course import LIFELIKE, moment_of
from tests.support.manifests import pod


def shell(script):
    return {"name": "c", "image": "busybox", "command": ["sh", "-c", script]}


def read(*containers, policy="Never", **fields):
    manifest = pod("p", containers=containers, restartPolicy=policy, **fields)
    return msgspec.convert(manifest, PodObject)


def course(item, most=8):
    """Each state of a pod that is admitted at 100 s, by the seconds since."""
    moments, now = {}, 100.0
    while now < math.inf and len(moments) < most:
        moment, change = moment_of(item, 100.0, now, LIFELIKE)
        moments[now - 100], now = moment, change
    return moments


def phases(item):
    return {time: moment.phase for time, moment in course(item).items()}


@pytest.mark.parametrize(
    ("script", "end"),
    [
        ("false", (0, 1)),
        ("sleep 10s && exit 3", (10, 3)),
        ("sleep 10s && xyz", (10, 127)),
        ("false && sleep 9 || sleep 1m; echo 'a; exit 4' > /tmp/x 2>&1", (60, 0)),
        ("true || python train.py", (0, 0)),
        ("set -eu\n# exit 5\nA=1\nfalse || sleep 2\nfalse\nsleep 7", (2, 1)),
        ("sleep 1 &&\n  exec sleep 2; exit 9", (3, 0)),
        ("sh -c 'sleep 1; exit 4'; exit", (1, 4)),
        ("echo 'at' $(date +%s); sleep 180; exit 1", (180, 1)),
        ("echo $(train); exit 1", None),
        ("sh absent.sh", (0, 2)),
        ("mkdir -p /run/sshd; /usr/sbin/sshd -D;", (math.inf, 0)),
        ("trap 'exit 0' TERM; while true; do sleep 9 & wait; done", (math.inf, 0)),
        ("sleep 3; python train.py", None),
        ("sleep $TIME", None),
        ("sleep 9 & exit 1", None),
        ("echo a | grep b", None),
        ("if true; then exit 1; fi", None),
        ("echo 'unclosed", None),
    ],
)
def test_a_script_ends_as_a_shell_would_end_it(script, end):
    run = implied_run("busybox:1.36", ("/bin/sh", "-c", script))
    assert (run and run[:2]) == end


def test_only_a_small_image_is_known_to_lack_a_program():
    assert implied_run("example.com/trainer", ("sh", "-c", "train")) is None
    assert implied_run("busybox", ("sh", "mounted.sh"), has_files=True) is None


@pytest.mark.parametrize(
    ("image", "args", "phase"),
    [
        ("nginx:1.29", [], "Succeeded"),
        ("e2e/agnhost:2.53", ["netexec"], "Succeeded"),
        ("e2e/agnhost:2.53", ["test-webserver"], "Failed"),
    ],
)
def test_a_server_runs_until_it_is_stopped_except_in_a_simulated_job(image, args, phase):
    item = read({"name": "c", "image": image, "args": args})
    assert phases(item) == {0: "Pending", 1: "Running"}
    assert course(item)[1].stopped(200).phase == phase
    assert lifetime(item).seconds == DEFAULT_SECONDS


def test_a_pod_waits_for_its_init_containers_and_ends_with_its_last_container():
    item = read(shell("sleep 2; false"), shell("sleep 4"), initContainers=[shell("sleep 3")])
    assert phases(item) == {0: "Pending", 1: "Pending", 4: "Running", 6: "Running", 8: "Failed"}


def test_a_failed_init_container_fails_the_pod_or_is_tried_again():
    inits = [shell("exit 3")]
    assert course(read(shell("true"), initContainers=inits))[1].exit_code == 3
    retried = read(shell("true"), initContainers=inits, policy="Always")
    assert set(phases(retried).values()) == {"Pending"}


@pytest.mark.parametrize(("policy", "script"), [("OnFailure", "false"), ("Always", "true")])
def test_restarts_back_off_until_the_deadline(policy, script):
    moments = course(read(shell(script), policy=policy, activeDeadlineSeconds=30))
    runs = {time: m.mains[0].restarts for time, m in moments.items() if m.mains[0].is_running}
    assert runs == {1: 0, 3: 1, 14: 2}
    assert (moments[30].phase, moments[30].reason) == ("Failed", "DeadlineExceeded")


def test_annotations_outrank_the_command_and_the_policy():
    item = read(shell("false"), policy="Always", annotations={"gangline.dev/fake-duration": "9s"})
    assert phases(item) == {0: "Pending", 1: "Running", 10: "Succeeded"}
