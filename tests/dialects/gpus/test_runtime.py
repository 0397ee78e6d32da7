"""How a shared card reaches its container, as the cluster and the settings have it."""

import pytest

from gangline.dialects.core.runtime_class import SharingSettings
from gangline.dialects.gpus.runtime import sharing_runtime
from gangline.dialects.webhook.mutation import mutated
from tests.support.manifests import GPU, job, node, pod, resource
from tests.support.world import World

HALF = {"gangline.dev/gpu-fraction": "0.5"}
QUALIFIED = "k8s.device-plugin.nvidia.com/gpu=GPU-a"
GPU_TAINT = {"key": GPU, "value": "present", "effect": "NoSchedule"}


def policy(**spec):
    return resource("nvidia.com/v1", "ClusterPolicy", "cluster-policy", spec=spec)


def classes(*names):
    return [resource("node.k8s.io/v1", "RuntimeClass", name, handler=name) for name in names]


def admitted(world, manifest):
    return mutated(manifest, world.reader.store, ["gangline"])


NRI = policy(cdi={"enabled": True, "nriPluginEnabled": True})


@pytest.mark.parametrize(
    ("objects", "settings", "runtime_class", "card"),
    [
        ([], {}, None, "GPU-a"),
        (classes("nvidia"), {}, "nvidia", "GPU-a"),
        (classes("nvidia", "nvidia-cdi"), {}, "nvidia", QUALIFIED),
        ([policy(cdi={"enabled": True}, operator={"runtimeClass": "own"})], {}, "own", QUALIFIED),
        ([policy(cdi={"enabled": False}), *classes("nvidia")], {}, None, "GPU-a"),
        ([policy(toolkit={"enabled": False}), *classes("nvidia")], {}, "nvidia", "GPU-a"),
        ([policy(cdi={"enabled": True})], {"runtime_class": "", "qualified": False}, None, "GPU-a"),
        ([], {"runtime_class": "own", "qualified": True}, "own", QUALIFIED),
        ([NRI], {"runtime_class": "own"}, "own", QUALIFIED),
    ],
)
def test_the_runtime_class_and_the_cards_name(objects, settings, runtime_class, card):
    world = World(node("n"), *objects)
    world.reader.store.sharing = SharingSettings(**settings)
    world.apply(sharer := admitted(world, pod("p", annotations=HALF)))
    assert sharer["spec"].get("runtimeClassName") == runtime_class
    assert sharing_runtime(world.reader.store).name_of("GPU-a") == card
    assert world.decide() == {"p": "n"}


def test_other_pods_keep_their_runtime_class():
    world = World(policy(cdi={"enabled": True}))
    own = admitted(world, pod("p", annotations=HALF, runtimeClassName="kata"))
    assert own["spec"]["runtimeClassName"] == "kata"
    assert "runtimeClassName" not in admitted(world, pod("whole", 1))["spec"]


def test_in_nri_mode_only_shares_wait_and_only_while_it_lasts():
    world = World(node("n"), NRI, pod("whole", 1))
    world.apply(admitted(world, pod("p", annotations=HALF)))
    assert world.decide() == {"whole": "n"}
    assert "cdi.nriPluginEnabled" in str(world.reason("p"))
    world.edit("ClusterPolicy", "cluster-policy", spec={"cdi": {"enabled": False}})
    assert world.decide() == {"p": "n"}


def test_a_sharer_tolerates_the_gpu_taint_once():
    world = World(node("n", taints=[GPU_TAINT]))
    world.apply(sharer := admitted(world, admitted(world, pod("p", annotations=HALF))))
    assert sharer["spec"]["tolerations"] == [
        {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
    ]
    assert world.decide() == {"p": "n"}


def test_a_jobs_sharers_are_simulated_with_that_toleration(files):
    tainted = node("n", labels={"gangline.dev/fake": "true"}, taints=[GPU_TAINT])
    sharing = job("j", 2)
    sharing["spec"]["template"]["metadata"]["annotations"] |= HALF
    assert files.starts([tainted], sharing) == {"j": 0}
