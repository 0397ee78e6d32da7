"""What the kubelet and a device plugin make of Gangline's decisions."""

import subprocess

from tests.e2e.workloads import log_of, real_pod
from tests.support.cluster import scheduled
from tests.support.commands import eventually, gangline
from tests.support.manifests import GPU, priority_class, resource

SHOW_CARDS = "echo $NVIDIA_VISIBLE_DEVICES; exec sleep 999"
ON_N1 = {"nodeSelector": {"kubernetes.io/hostname": "n1"}}


def cards_of(cluster, name):
    return set(eventually(lambda: log_of(cluster, name)).split()[0].split(","))


def test_two_fractions_share_a_card_that_no_whole_pod_gets(cluster):
    half = {"gangline.dev/gpu-fraction": "0.5"}
    cluster.create(*(real_pod(name, SHOW_CARDS, annotations=half) for name in ("left", "right")))
    shared = cards_of(cluster, "left")
    assert cards_of(cluster, "right") == shared
    assert [card[:4] for card in shared] == ["GPU-"]
    cluster.create(*(real_pod(f"whole-{n}", SHOW_CARDS, 1) for n in range(4)))
    whole = set.union(*(cards_of(cluster, f"whole-{n}") for n in range(3)))
    assert len(whole - shared) == 3
    cluster.await_message("whole-3", "room for 0")

    subprocess.run(
        ["kubectl", "delete", "pod", "left", "right", "-n", cluster.namespace], check=True
    )
    assert cards_of(cluster, "whole-3") == shared


def test_under_cdi_a_sharer_runs_in_the_operators_runtime_class_with_a_qualified_name(cluster):
    classes = [
        resource("node.k8s.io/v1", "RuntimeClass", name, handler=name)
        for name in ("nvidia", "nvidia-cdi")
    ]
    script = f"test -e /under-nvidia && {SHOW_CARDS.replace(';', ' &&')}"
    sharer = real_pod("sharer", script, annotations={"gangline.dev/gpu-fraction": "0.5"})
    plain = real_pod("plain", "test ! -e /under-nvidia")
    cluster.create(*classes)
    try:
        eventually(lambda: (cluster.admits(sharer) or plain)["spec"].get("runtimeClassName"))
        cluster.create(sharer, plain)
        (card,) = cards_of(cluster, "sharer")
        assert card.startswith("k8s.device-plugin.nvidia.com/gpu=GPU-")
        assert cluster.get(sharer)["spec"]["runtimeClassName"] == "nvidia"
        cluster.await_status(plain, phase="Succeeded")
    finally:
        cluster.each(cluster.delete, classes)


def test_a_preemptor_starts_only_when_its_victim_has_let_go(cluster):
    slow = "trap 'sleep 3; exit' TERM; echo up; sleep 999 & wait"
    cluster.create(
        priority_class("urgent", 100),
        real_pod("victim", slow, 2, terminationGracePeriodSeconds=20, **ON_N1),
    )
    cards_of(cluster, "victim")
    cluster.create(
        preemptor := real_pod("preemptor", "nvidia-smi -L", 2, priorityClassName="urgent", **ON_N1)
    )
    cluster.await_status(preemptor, phase="Succeeded")
    assert log_of(cluster, "preemptor").count("UUID") == 2
    assert "UnexpectedAdmissionError" not in [e["reason"] for e in cluster.list("events").values()]


def test_a_pod_that_is_deleted_by_force_keeps_its_gpus_until_it_has_exited(cluster, tmp_path):
    shared = {"volumes": [{"name": "v", "hostPath": {"path": str(tmp_path)}}], **ON_N1}
    old = real_pod(
        "old", "echo up; exec flock /v/card sleep 999", 2, terminationGracePeriodSeconds=4, **shared
    )
    new = real_pod("new", "flock --nonblock /v/card true", 2, **shared)
    for each in (old, new):
        each["spec"]["containers"][0]["volumeMounts"] = [{"name": "v", "mountPath": "/v"}]
    cluster.create(old)
    cluster.await_status(old, phase="Running")
    cluster.create(new)
    cluster.await_message("new", "room for 0")
    cluster.delete(old)
    eventually(lambda: cluster.get(new)["status"]["phase"] in ("Succeeded", "Failed"))
    assert cluster.get(new)["status"]["phase"] == "Succeeded"


def test_a_gpu_that_fails_under_a_job_is_reported_and_given_to_nobody(cluster):
    node = resource("v1", "Node", "n1")

    def fail(cards, left):
        cluster.patch(node, {"metadata": {"annotations": {"gangline.dev/fake-failed-gpus": cards}}})
        eventually(lambda: cluster.get(node)["status"]["allocatable"][GPU] == left)

    cluster.create(runner := real_pod("runner", SHOW_CARDS, 2, **ON_N1))
    cards_of(cluster, "runner")
    try:
        fail("1", "1")
        eventually(lambda: "GpusLost" in dict(cluster.events("Pod", "runner")))
        assert "fewer working GPUs" in gangline("why", "runner", "-n", cluster.namespace).stdout
        cluster.create(real_pod("next", SHOW_CARDS, 2, **ON_N1))
        cluster.delete(runner, grace=1)
        assert eventually(lambda: scheduled(cluster.list("pods")["next"]))["status"] == "False"
    finally:
        fail(None, "2")
    assert len(cards_of(cluster, "next")) == 2
