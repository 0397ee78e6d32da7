"""Plain requests on a DRA node, against an API server that has their feature gate on."""

import subprocess

import pytest

from gangline.sandbox import control_plane
from gangline.sandbox.folder import Folder
from tests.fuzz.live import api_server
from tests.live.bind.test_resource_claims import claims
from tests.support.claims import device, device_class, device_slice
from tests.support.commands import eventually
from tests.support.manifests import GPU, gang, node, pod

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(binaries, tmp_path, monkeypatch):
    flags = subprocess.check_output([binaries / "kube-apiserver", "--help"], text=True)
    if "DRAExtendedResource" not in flags:
        pytest.skip("this API server has no feature gate DRAExtendedResource")
    usual, gate = control_plane._api_server, "--feature-gates=DRAExtendedResource=true"
    monkeypatch.setattr(control_plane, "_api_server", lambda *given: [*usual(*given), gate])
    with api_server(Folder(tmp_path / "gated"), binaries) as cluster:
        yield cluster


def test_each_pod_gets_a_claim_with_devices_of_its_own_which_outlast_a_restart(cluster, serve):
    first = serve()
    cluster.create(node("n", gpus=0), device_slice("n", *map(device, "abcde")))
    cluster.create(device_class("gpus", extendedResourceName=GPU), *gang("g", 2, 2))
    cluster.await_bound("g-0", "g-1")

    first.kill()
    cluster.create(pod("two", 2))
    serve()
    cluster.await_message("two", "room for 0")
    cluster.create(pod("one", 1, annotations={"gangline.dev/preemptible": "true"}))
    cluster.await_bound("g-0", "g-1", "one")

    made, given = claims(cluster), []
    for name in cluster.bound():
        shown = cluster.list("pods")[name]
        status = shown["status"]["extendedResourceClaimStatus"]
        claim = made.pop(status["resourceClaimName"])
        (mapping,) = status["requestMappings"]
        results = claim["status"]["allocation"]["devices"]["results"]
        assert {each["request"] for each in results} == {mapping["requestName"]}
        assert claim["status"]["reservedFor"][0]["uid"] == shown["metadata"]["uid"]
        assert claim["metadata"]["ownerReferences"][0]["name"] == name
        given += [each["device"] for each in results]
    assert (sorted(given), made) == ([*"abcde"], {})

    # As after a crash between naming a claim and binding the pod.
    stale = {"extendedResourceClaimStatus": status | {"resourceClaimName": "gone"}}
    cluster.patch(pod("two"), {"status": stale}, "/status")
    eventually(lambda: "extendedResourceClaimStatus" in cluster.get(pod("two"))["status"])
    cluster.create(node("plugin"))
    cluster.await_bound("g-0", "g-1", "one", "two")
    assert "extendedResourceClaimStatus" not in cluster.get(pod("two"))["status"]
