"""Shared cards on a node that is not fake. No kubelet runs there, so the tests answer for one."""

import time

import pytest

from tests.support.cluster import kubeconfig_as
from tests.support.commands import eventually
from tests.support.manifests import GPU, container, node, pod

DEVICES = "gangline.dev/devices"
HALF = {"gangline.dev/gpu-fraction": "0.5"}
KEEPERS = "/api/v1/namespaces/kube-system/pods"


def keeper(cluster):
    (found,) = eventually(lambda: cluster.call("GET", KEEPERS)["items"])
    return found | {"apiVersion": "v1", "kind": "Pod"}


def answer(cluster, phase, card="", state=None):
    report = {"name": "report", "image": "x", "imageID": "", "ready": True, "restartCount": 0}
    report["state"] = state or {"terminated": {"exitCode": 0, "message": f"{card}\n"}}
    status = {"phase": phase, "initContainerStatuses": [report]}
    cluster.patch(keeper(cluster), {"status": status}, "/status")


def create(cluster, manifest):
    """The API server takes a moment to load a new webhook."""
    path = f"{cluster.path(manifest)}?dryRun=All"
    eventually(lambda: "prepared" in str(cluster.call("POST", path, manifest, allow=[500])))
    cluster.create(manifest)


@pytest.mark.usefixtures("charts_rights")
def test_sharers_get_the_keepers_card_and_it_goes_back_after_the_last(
    cluster, serve, token, tmp_path
):
    config = kubeconfig_as(cluster, tmp_path / "config", {"token": token})
    first = serve(kubeconfig=config)
    cluster.create(node("n", gpus=1, labels={"nvidia.com/gpu.memory": "16000"}))
    create(cluster, ours := pod("ours", annotations=HALF))
    assert (keeper(cluster)["spec"]["nodeName"], cluster.bound()) == ("n", {})
    answer(cluster, "Running", "GPU-abc")
    cluster.await_bound("ours")

    first.kill()
    serve(kubeconfig=config)
    create(
        cluster,
        hami := pod("hami", containers=[container("c", {GPU: 1, "nvidia.com/gpumem": 8000})]),
    )
    cluster.create(pod("whole", 1))
    cluster.await_bound("ours", "hami")
    for shown in map(cluster.get, (ours, hami)):
        (spec,) = shown["spec"]["containers"]
        assert (shown["metadata"]["annotations"][DEVICES], spec["resources"]) == ("GPU-abc", {})
        assert DEVICES in spec["env"][0]["valueFrom"]["fieldRef"]["fieldPath"]
    eventually(lambda: "only booked" in str(cluster.events("Pod", "ours")))

    cluster.delete(ours)
    cluster.delete(hami)
    eventually(lambda: keeper(cluster)["metadata"].get("deletionTimestamp"))
    assert cluster.bound() == {}
    cluster.delete(keeper(cluster))
    cluster.await_bound("whole")


def test_a_keeper_that_gets_no_card_binds_nobody(cluster, serve):
    serve()
    cluster.create(node("n"))
    create(cluster, pod("p", annotations=HALF))
    answer(cluster, "Failed")
    cluster.await_message("p", "got no card")
    assert cluster.bound() == {}


def test_a_keeper_without_its_image_is_reported_and_makes_way_for_another(cluster, serve):
    serve()
    cluster.create(node("n"))
    create(cluster, pod("p", annotations=HALF))
    answer(cluster, "Pending", state={"waiting": {"reason": "ErrImagePull"}})
    cluster.await_message("p", "check --keeper-image")
    eventually(lambda: keeper(cluster)["metadata"].get("deletionTimestamp"))
    cluster.delete(keeper(cluster))
    answer(cluster, "Running", "GPU-abc")
    cluster.await_bound("p")


def test_no_keeper_is_made_again_for_a_sharer_that_has_gone(cluster, serve):
    serve()
    cluster.create(node("n"))
    create(cluster, gone := pod("gone", annotations=HALF))
    keeper(cluster)
    cluster.delete(gone)
    eventually(lambda: keeper(cluster)["metadata"].get("deletionTimestamp"))
    cluster.delete(keeper(cluster))
    time.sleep(0.5)
    assert cluster.call("GET", KEEPERS)["items"] == []


def test_users_cannot_name_a_card(cluster, serve):
    serve()
    forged = pod("forged", annotations={DEVICES: "GPU-abc"})
    path = f"{cluster.path(forged)}?dryRun=All"
    eventually(lambda: not cluster.call("POST", path, forged, allow=[422]))
    cluster.create(honest := pod("honest"))
    cluster.annotate("honest", "user", "ann")
    with pytest.raises(AssertionError, match="only the scheduler may write"):
        cluster.patch(honest, {"metadata": {"annotations": {DEVICES: "0"}}})
