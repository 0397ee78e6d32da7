"""`serve`'s setting of accelerators reaches the commands that run the engine themselves."""

import pytest

from tests.dialects.gpus.test_other_accelerators import asking, offering
from tests.support.commands import eventually, gangline, gangline_json

pytestmark = pytest.mark.slow

FPGA = "example.com/fpga"


def test_a_named_accelerator_is_shown_from_the_cluster_and_from_a_snapshot(
    cluster, serve, tmp_path
):
    (config := tmp_path / "config.yaml").write_text(f"accelerators: [{FPGA}]")
    scheduler = serve(f"--config={config}")
    cluster.create(offering("n", FPGA), asking("p", FPGA, 3))
    cluster.await_bound("p")
    used = 'gangline_queue_gpus{measure="used",queue="default"} 3.0'
    eventually(lambda: used in scheduler.fetch("/metrics"))
    state = "/api/v1/namespaces/kube-system/configmaps/gangline-state"
    eventually(lambda: cluster.call("GET", state, allow=[404]))

    live, recorded = f"--kubeconfig={cluster.folder.kubeconfig}", tmp_path / "snapshot.json"
    assert gangline("snapshot", recorded, live).returncode == 0
    assert f"({FPGA})" in gangline("queues", live).stdout
    (model,) = gangline_json("free", "--from", recorded)["models"]
    assert (model["resource"], model["gpus"]) == (FPGA, 8)
