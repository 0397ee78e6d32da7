"""Pools that grow, and pools as platforms present them."""

import json

import msgspec
import pytest

from gangline.dialects.core.objects import NodeObject
from gangline.dialects.fake.gpus import FakeGpus
from gangline.errors import InputError
from gangline.inputs.cluster import pool_nodes, read_cluster
from gangline.inputs.growable import as_growable, read_growable
from gangline.inputs.platforms import PLAIN, PLATFORMS
from gangline.inputs.pools import Pool
from tests.support.manifests import GPU, node


@pytest.fixture
def read(tmp_path):
    def read(pools, like=PLAIN):
        (tmp_path / "c.yaml").write_text(f"pools: [{pools}]")
        return read_cluster(tmp_path / "c.yaml", like)

    return read


@pytest.mark.parametrize(
    ("sizes", "first"), [("", []), ("minNodes: 1,", ["h100-00"]), ("nodes: 1,", ["h100-00"])]
)
def test_a_growing_pool_starts_with_its_nodes_or_its_least(read, sizes, first):
    cluster = read(f"{{{sizes} maxNodes: 12, scaleUpDelay: 2m, scaleDownDelay: 0}}")
    (pool,) = cluster.growing
    assert [each["metadata"]["name"] for each in cluster.nodes] == first
    assert (len(pool.nodes), pool.scale_up_delay, pool.scale_down_delay) == (12, 120, 0)


@pytest.mark.parametrize(
    ("pools", "words"),
    [
        ("{gpus: 4}", "needs nodes or maxNodes"),
        ("{minNodes: 1}", "needs maxNodes"),
        ("{nodes: 1, scaleUpDelay: 0}", "needs maxNodes"),
        ("{minNodes: 3, maxNodes: 2}", "none may be above the next"),
        ("{minNodes: 2, nodes: 1, maxNodes: 2}", "none may be above the next"),
        ("{maxNodes: 2, scaleDownDelay: soon}", "'soon' is not a duration"),
        ("{maxNodes: 2, scaleUpDelay: -1}", "'-1' is not a duration"),
        ("{maxNodes: 2}, {nodes: 2}", "two nodes called h100-0"),
        ("{maxNodes: 2}, {maxNodes: 20}", "two pools called h100"),
    ],
)
def test_a_pool_that_makes_no_sense_is_refused(read, pools, words):
    with pytest.raises(InputError, match=f"c.yaml:1: .*{words}"):
        read(pools)


def test_serve_is_told_of_each_rack(read, tmp_path):
    cluster = read("{name: fixed, nodes: 1}, {maxNodes: 5, nodesPerRack: 3}", PLATFORMS["gke"])
    (path := tmp_path / "growable.json").write_text(json.dumps(as_growable(cluster.growing)))
    assert [
        (p.most, p.template.labels["gangline.dev/rack"], str(*p.template.taints))
        for p in read_growable(path)
    ] == [(3, "h100-rack-0", f"{GPU}=present"), (2, "h100-rack-1", f"{GPU}=present")]


def gpus_of(manifest):
    gpus = FakeGpus.of(msgspec.convert(manifest, NodeObject))
    return gpus.model, gpus.mib, gpus.units


@pytest.mark.parametrize("like", PLATFORMS)
@pytest.mark.parametrize(
    "slicing",
    [{}, {"replicas": 4}, {"mig": {"1g.10gb": 7}, "mig_strategy": "single"}, {"dra": True}],
)
def test_a_platform_leaves_the_fake_gpus_as_they_are(like, slicing):
    (plain,), (dressed,) = (pool_nodes(Pool(1, **slicing), p) for p in (PLAIN, PLATFORMS[like]))
    assert (gpus_of(dressed), dressed["status"]) == (gpus_of(plain), plain["status"])


def test_gke_names_models_and_slices_in_its_own_labels(read):
    pools = (
        "{name: a, nodes: 1, gpuModel: NVIDIA A100-SXM4-40GB, mig: {1g.5gb: 7}, "
        "migStrategy: single}, {name: t, nodes: 1, gpuModel: Tesla-T4, replicas: 2}, "
        "{name: c, nodes: 1, gpus: 0}"
    )
    nodes = read(pools, PLATFORMS["gke"]).nodes
    labels = [each["metadata"]["labels"] for each in nodes]
    keys = "accelerator", "gpu-partition-size", "max-shared-clients-per-gpu"
    assert [[each.get(f"cloud.google.com/gke-{key}") for key in keys] for each in labels] == [
        ["nvidia-tesla-a100", "1g.5gb", None],
        ["nvidia-tesla-t4", None, "2"],
        [None, None, None],
    ]
    assert [len(each["spec"]["taints"]) for each in nodes] == [1, 1, 0]
    assert not [key for each in labels for key in each if key.startswith("nvidia.com/")]


def test_a_model_that_the_platform_lacks_is_refused(read):
    with pytest.raises(InputError, match=r"--like aks knows no NVIDIA-L4; use one of .*H100"):
        read("{nodes: 1, gpuModel: NVIDIA-L4}", PLATFORMS["aks"])


def test_a_node_with_no_labels_has_the_cards_of_its_capacity():
    assert len(gpus_of(node("bare", gpus=4))[2]) == 4
