"""GPU nodes as the clouds label them, with no feature discovery."""

import msgspec
import pytest

from gangline.dialects.core.nodes import read_node
from gangline.dialects.core.objects import NodeObject
from gangline.dialects.gpus.clouds import known_models
from tests.support.manifests import GPU, gang, node, pod, queue
from tests.support.world import World

GKE, AWS, AZURE = "cloud.google.com/gke-", "karpenter.k8s.aws/instance-", "karpenter.azure.com/sku-"
TYPE, H100 = "node.kubernetes.io/instance-type", "NVIDIA-H100-80GB-HBM3"
A100 = {GKE + "accelerator": "nvidia-tesla-a100"}
AKS = {"kubernetes.azure.com/accelerator": "nvidia"}
IN_FOUR = {GKE + "gpu-sharing-strategy": "mps", GKE + "max-shared-clients-per-gpu": "4"}


def read(labels, gpus=8):
    return read_node(msgspec.convert(node("n", gpus, labels=labels), NodeObject))


@pytest.mark.parametrize(
    ("labels", "model", "mib"),
    [
        ({GKE + "accelerator": "nvidia-h100-mega-80gb"}, H100, 81559),
        ({"k8s.amazonaws.com/accelerator": "nvidia-tesla-t4"}, "Tesla-T4", 15360),
        ({TYPE: "p5.48xlarge"}, H100, 81559),
        ({TYPE: "p4de.24xlarge", AWS + "gpu-name": "a100"}, "NVIDIA-A100-SXM4-80GB", 81920),
        ({AWS + "gpu-name": "a100", AWS + "gpu-memory": "81920"}, "NVIDIA-A100-SXM4-80GB", 81920),
        ({AWS + "gpu-name": "a100"}, "NVIDIA-A100-SXM4-40GB", 40960),
        (
            {TYPE: "g6f.large", AWS + "gpu-name": "l4", AWS + "gpu-memory": "2861"},
            "NVIDIA-L4",
            2861,
        ),
        ({"eks.amazonaws.com/instance-gpu-name": "l40s"}, "NVIDIA-L40S", 46068),
        (AKS | {TYPE: "Standard_NC40ads_H100_v5"}, "NVIDIA-H100-NVL", 95830),
        (AKS | {TYPE: "Standard_ND96isr_H100_v5"}, H100, 81559),
        (AKS | {AZURE + "gpu-name": "T4"}, "Tesla-T4", 15360),
        ({GKE + "accelerator": "nvidia-gb300"}, "NVIDIA-GB300", 284208),
        ({TYPE: "g7.2xlarge"}, "NVIDIA-RTX-PRO-4500-Blackwell-Server-Edition", 32623),
        (
            {AWS + "gpu-name": "rtx-pro-server-6000"},
            "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition",
            97887,
        ),
        (AKS, "", 0),
        ({TYPE: "m5.large"}, "", 0),
        ({GKE + "accelerator": "nvidia-z900-500gb"}, "NVIDIA-Z900-500GB", 476837),
        (A100 | {f"{GPU}.product": "Own", f"{GPU}.memory": "7"}, "Own", 7),
    ],
)
def test_the_model_and_its_memory(labels, model, mib):
    found = read(labels)
    assert (found.gpu_model, found.gpu_mib, found.slices) == (model, mib, ())


def test_each_label_of_a_known_model_is_read_as_a_model_that_has_it():
    for model in known_models():
        for label in model.labels:
            alike = [each.product for each in known_models() if label in each.labels]
            found = read(dict([label])).gpu_model
            assert found in alike or label[0] == AZURE + "gpu-name", label
            assert found


@pytest.mark.parametrize(
    ("labels", "units", "milli", "mib"),
    [
        (A100 | {GKE + "gpu-partition-size": "1g.5gb"}, 7, 142, 4864),
        (
            A100 | {GKE + "gpu-partition-size": "1g.5gb", GKE + "accelerator-count": "1"},
            7,
            142,
            4864,
        ),
        (A100 | IN_FOUR, 4, 250, 40960),
        (A100 | IN_FOUR | {GKE + "gpu-partition-size": "3g.20gb"}, 8, 107, 19456),
        (IN_FOUR | {f"{GPU}.product": "Tesla-T4", f"{GPU}.replicas": "1"}, 4, 250, 0),
        ({AWS + "gpu-name": "t4", AWS + "gpu-count": "2"}, 10, 200, 15360),
    ],
)
def test_slices(labels, units, milli, mib):
    found = read(labels, units)
    assert (found.slices, found.gpu_mib, found.shares_gpus) == (((GPU, milli),), mib, False)


def test_a_pod_that_selects_gkes_slices_gets_them():
    world = World(node("n", 4, labels=A100 | IN_FOUR), pod("plain", 1))
    world.apply(pod("knows", 1, nodeSelector=IN_FOUR))
    assert (world.decide(), world.used("default")[GPU]) == ({"knows": "n"}, 250)


def test_a_selector_does_not_see_a_label_that_the_kubelet_would_miss():
    selects = pod("p", 1, nodeSelector={f"{GPU}.product": H100})
    assert World(node("n", labels={TYPE: "p5.48xlarge"}), selects).decide() == {}


def test_a_gang_keeps_to_one_model_whoever_labelled_it():
    nodes = {"a": A100, "b": {TYPE: "p5.48xlarge"}, "c": {f"{GPU}.product": H100}}
    world = World(*(node(name, labels=labels) for name, labels in nodes.items()))
    world.apply(*gang("g", 2, 8, annotations={"gangline.dev/gpu-models": "A100, H100"}))
    assert sorted(world.decide().values()) == ["b", "c"]


def test_a_cap_on_a_model_binds_on_a_clouds_nodes():
    world = World(node("n", labels={GKE + "accelerator": "nvidia-h100-80gb"}))
    world.apply(queue("default", gpuModels={H100: {"cap": 2}}), pod("eight", 8), pod("two", 2))
    assert world.decide() == {"two": "n"}
