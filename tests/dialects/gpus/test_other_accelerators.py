"""Accelerators that are not NVIDIA's GPUs."""

import json

import pytest

from gangline.model.accelerators import other_cards, other_milli
from tests.support.commands import gangline, gangline_json, one_line_error
from tests.support.manifests import container, node, pod
from tests.support.world import World

AMD, NEURON, INTEL = "amd.com/gpu", "aws.amazon.com/neuron", "gpu.intel.com/"


def asking(name, resource, count, **fields):
    return pod(name, containers=[container("main", {resource: count})], **fields)


def offering(name, resource, count=8, **fields):
    return node(name, gpus=0, resources={resource: str(count)}, **fields)


@pytest.mark.parametrize(
    ("allocatable", "cards"),
    [
        ({AMD: 8, "cpu": 64, "rdma/hca": 100, "example.com/output": 3}, 8),
        ({NEURON: 16, NEURON + "device": 16, NEURON + "core": 32}, 16),
        ({INTEL + "i915": 2, INTEL + "millicores": 2000, INTEL + "i915_monitoring": 1}, 2),
        ({"google.com/tpu": 4}, 4),
        ({"nvidia.com/gpu": 8, "nvidia.com/mig-1g.5gb": 7, "volcano.sh/vgpu-memory": 999}, 0),
    ],
)
def test_each_card_counts_once(allocatable, cards):
    assert sum(other_cards(allocatable).values()) == cards


def test_a_neuron_core_is_its_part_of_a_chip():
    assert other_milli([(NEURON + "core", 2)], {NEURON: 1, NEURON + "core": 4}) == 500


@pytest.mark.parametrize("resource", [AMD, "google.com/tpu", NEURON, INTEL + "xe"])
def test_pods_are_packed_and_leave_a_node_whole(resource):
    world = World(offering("a", resource), offering("b", resource))
    world.apply(asking("first", resource, 2, nodeName="b"), asking("small", resource, 1))
    assert world.decide() == {"small": "b"}


def test_a_pod_chooses_among_another_vendors_models():
    world = World(
        offering("a", AMD, labels={f"{AMD}.product-name": "AMD_Instinct_MI210"}),
        offering("b", AMD, labels={f"{AMD}.product-name": "AMD_Instinct_MI300X_OAM"}),
    )
    world.apply(asking("p", AMD, 1, annotations={"gangline.dev/gpu-models": "MI300X"}))
    assert world.decide() == {"p": "b"}


def test_nodes_jobs_and_queues_count_them_whoever_bound_the_pod():
    foreign = asking("foreign", AMD, 1, nodeName="n", schedulerName="other")
    world = World(offering("n", AMD), asking("p", AMD, 3), foreign)
    world.decide()
    world.decide(1)
    assert world.engine.nodes()[0].cards == ["used"] * 4 + ["free"] * 4
    assert [each.gpus for each in world.engine.standings()] == [3000]
    assert world.used("default")[AMD] == 4


def test_the_flag_names_another(files, tmp_path):
    fpga = "example.com/fpga"
    (cluster := tmp_path / "cluster.json").write_text(json.dumps(offering("n", fpga)))
    command = "simulate", files.write(asking("p", fpga, 3)), "--cluster", cluster
    report = gangline_json(*command, "--accelerator", fpga)
    assert (report["jobs"][0]["gpus"], report["gpus"]) == (3, 8)
    assert gangline_json("check", command[1], "--accelerator", fpga)["gangs"][0]["gpus"] == 3
    assert "example.com/fpga" in one_line_error(gangline(*command, "--accelerator", "cpu"))
