"""Queue objects, `why` and `queues`, on the real API server."""

import json
import subprocess
from pathlib import Path

from tests.support.cluster import kubeconfig_as
from tests.support.commands import eventually, gangline, gangline_json, one_line_error
from tests.support.manifests import (
    GPU,
    job,
    node,
    pod,
    queue,
    resource,
    volcano_group,
    volcano_pod,
    volcano_queue,
)

LIMIT = "gangline.dev/time-limit"


def in_queue(name):
    return {"labels": {"gangline.dev/queue": name}}


def test_kubectl_and_queues_show_use_and_problems(cluster, serve):
    serve()
    sound, loop = queue("vision", guarantee={GPU: 2}, cap={GPU: 6}), queue("loop", parent="loop")
    cluster.create(node("n"), sound, loop, pod("a", 4, **in_queue("vision")))
    cluster.create(pod("b", 4, **in_queue("vision")), pod("c", 1, **in_queue("loop")))
    assert cluster.await_message("b", "over quota")["reason"] == "OverQuota"
    cluster.await_status(sound, runningJobs=1, waitingJobs=1)
    cluster.await_status(loop, problem="its parents form a cycle: loop, loop")

    kubeconfig, kubectl = (
        cluster.folder.kubeconfig,
        Path(cluster.folder.load().binaries) / "kubectl",
    )
    command = [
        kubectl,
        f"--kubeconfig={kubeconfig}",
        f"--cache-dir={kubeconfig.parent}/cache",
        "get",
    ]
    table = subprocess.check_output([*command, "queue.gangline.dev/vision"], text=True)
    assert table.splitlines()[1].split() == ["vision", "Open", "1", "1", "4", "2", "4"]
    shown = gangline("queues", "--kubeconfig", kubeconfig).stdout
    row = next(line.split() for line in shown.splitlines() if line.startswith("vision"))
    assert row[:11] == ["vision", "Open", "1", "0", "2", "6", "4", "2", "4", "1", "1"]
    assert "loop: its parents form a cycle" in shown


def test_volcanos_queue_limits_its_groups_and_gets_a_status(cluster, serve, install):
    install("volcano/scheduling.volcano.sh_queues.yaml")
    install("volcano/scheduling.volcano.sh_podgroups.yaml")
    serve("--scheduler-name=gangline", "--scheduler-name=volcano")
    capped = volcano_queue("capped", capability={GPU: 2})
    cluster.create(node("n"), capped)
    for name in "ab":
        cluster.create(
            volcano_group(name, minMember=1, queue="capped"), volcano_pod(name, name, gpus=2)
        )
    cluster.await_message("b", "queue capped uses 2 of its 2 GPUs")
    assert cluster.await_status(capped, state="Open", running=1, inqueue=1)["allocated"][GPU] == "2"


def test_why_gives_one_answer_to_an_admin_and_to_a_member_of_the_namespace(
    cluster, serve, token, tmp_path
):
    serve()
    cluster.add_namespace(other := f"{cluster.namespace}-other")
    secret = pod("secret", 4, annotations={LIMIT: "2h"})
    secret["metadata"]["namespace"] = other
    train = job("train", 2, 8)
    cluster.create(node("a"), node("b"), secret)
    eventually(lambda: cluster.get(secret)["spec"].get("nodeName"))
    cluster.create(train)
    rules = [{"apiGroups": ["", "batch"], "resources": ["pods", "jobs"], "verbs": ["get", "list"]}]
    cluster.grant(resource("rbac.authorization.k8s.io/v1", "Role", "member", rules=rules))

    def sentence():
        return cluster.get(train)["metadata"].get("annotations", {}).get("gangline.dev/why", "")

    eventually(lambda: "should start by" in sentence())
    member = kubeconfig_as(cluster, tmp_path / "config", {"token": token})
    answers = [
        gangline_json("why", "train", "-n", cluster.namespace, "--kubeconfig", config)
        for config in (cluster.folder.kubeconfig, member)
    ]

    for answer in answers:
        assert (answer["job"], answer["reason"], answer["position"]) == ("train", "NoRoom", 1)
        assert answer["suggestions"] == ["It would start now with 1 pod."]
        assert "a and b are reserved for it" in answer["message"]
        assert answer["message"].startswith(f"train waits: {answer['cause']}.")
    assert answers[0]["estimated_start"][:13] == answers[1]["estimated_start"][:13]
    assert [f"{other}/secret" in answer["message"] for answer in answers] == [True, False]
    unknown = gangline("why", "nope", "-n", cluster.namespace, "--kubeconfig", member)
    assert "there is no job nope" in one_line_error(unknown, 1)

    cluster.delete(secret)
    eventually(lambda: len(cluster.bound()) == 2 and not sentence())


def test_past_usage_survives_a_restart(cluster, serve):
    scheduler = serve()
    earlier = pod("earlier", 8, **in_queue("heavy"))
    cluster.create(node("n"), queue("heavy"), queue("light"), earlier)
    state = resource("v1", "ConfigMap", "gangline-state")
    state["metadata"]["namespace"] = "kube-system"

    def usage():
        saved = cluster.get(state)
        return saved and json.loads(saved["data"]["v1.json"])["memory"]["usage"]

    eventually(usage)
    scheduler.kill()
    cluster.delete(earlier)
    cluster.create(pod("a-heavy", 8, **in_queue("heavy")), pod("b-light", 8, **in_queue("light")))
    serve()
    cluster.await_bound("b-light")
