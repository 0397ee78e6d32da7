"""The reported cases, from their own files."""

import pytest
import yaml

from tests.live.autoscaling.asking import asking, placeholders, reasons
from tests.support.commands import eventually
from tests.support.manifests import GPU, node


@pytest.fixture
def case(shared):
    return lambda name: [*filter(None, yaml.safe_load_all((shared / "cases" / name).read_text()))]


def asked_for(cluster):
    """Each placeholder's job and GPUs."""
    return sorted(
        (
            each["metadata"]["annotations"]["gangline.dev/asks-nodes-for"].partition("/")[2],
            each["spec"]["containers"][0]["resources"]["limits"][GPU],
        )
        for each in placeholders(cluster)
    )


def test_only_the_pods_that_the_quota_would_let_run_ask_for_nodes(cluster, serve, case):
    cluster.create(node("n"))
    serve()
    cluster.create(*case("real-clusters/autoscaler-past-quota.yaml"))
    eventually(lambda: [*reasons(cluster, 15).values()].count("NeverInQuota") == 4)
    (first,) = eventually(lambda: asking(cluster.list("pods").values()))
    assert first["metadata"]["name"].startswith("many")
    cluster.create(node("added"))
    eventually(lambda: "Unschedulable" not in reasons(cluster, 14).values())
    assert len(cluster.bound()) == 2


def test_what_no_spec_says_is_asked_for_by_placeholders(cluster, serve, case):
    taint = {"key": GPU, "effect": "NoSchedule"}
    labels = {f"{GPU}.product": "NVIDIA-H100-80GB-HBM3"}
    # The node is cordoned, or the sharer would simply run on it.
    cluster.create(node("n", labels=labels, taints=[taint], unschedulable=True))
    serve()
    cluster.create(*case("real-clusters/autoscaler-cannot-see.yaml"))
    wanted = [("by-model", "1"), ("model-0", "8"), ("model-0", "8"), ("part", "1")]
    eventually(lambda: asked_for(cluster) == wanted)
    assert "Unschedulable" not in reasons(cluster, 3).values()


def test_a_volcano_job_and_a_kueue_job_both_ask_of_a_pool_at_zero(cluster, serve, case):
    serve("--scheduler-name=gangline", "--scheduler-name=volcano")
    cluster.create(*case("reports/volcano-3311-kueue-job-never-scales-up/1-setup.yaml"))
    eventually(lambda: asked_for(cluster) == [("kq", "8")] * 2)
    eventually(lambda: reasons(cluster, 2) == dict.fromkeys(["vc-w-0", "vc-w-1"], "Unschedulable"))
    cluster.create(*(node(f"gpu-{number}") for number in range(4)))
    eventually(lambda: len(cluster.bound()) == 4 and not placeholders(cluster))
