"""Plain requests on nodes that offer their GPUs only through ResourceSlices."""

import msgspec
import pytest

from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.dra.plain import claim_for
from gangline.model.devices import PLAIN, Grant
from tests.support.claims import (
    DRIVER,
    OF,
    allocated,
    asks,
    claim_template,
    claimant,
    device,
    device_class,
    device_slice,
    resource_claim,
)
from tests.support.manifests import GPU, container, gang, node, pod, priority_class, queue
from tests.support.world import World


def dra_world(*more):
    mapped = device_class("gpus", f"{OF}.type == 'gpu'", extendedResourceName=GPU)
    devices = device_slice("dra", *map(device, "abcd"), device("e", type="other"))
    return World(node("dra", gpus=0), devices, mapped, claim_template("one", asks()), *more)


def test_a_gang_spans_a_device_plugins_node_and_a_drivers_and_is_charged_once():
    world = dra_world(node("plugin", gpus=4), *gang("g", 2, 4), pod("more", 1))
    assert sorted(world.decide().values()) == ["dra", "plugin"]
    assert world.used("default")[GPU] == 8000


def test_a_cap_binds():
    world = dra_world(queue("default", cap={GPU: 3}), pod("a", 2), pod("b", 2))
    assert world.decide() == {"a": "dra"}


def test_claims_and_plain_requests_draw_on_the_same_devices():
    world = dra_world(claimant("c0", "one"), pod("three", 3), claimant("c1", "one"), pod("one", 1))
    assert sorted(world.decide()) == ["c0", "three"]
    world.delete("Pod", "c1")
    world.delete("Pod", "c0")
    assert world.decide(1) == {"one": "dra"}
    world.apply(claimant("c2", "one"))
    assert world.decide(2) == {}
    world.delete("Pod", "three")
    assert world.decide(3) == {"c2": "dra"}


def test_a_device_is_shown_once_whoever_has_it():
    world = dra_world(device_slice("dra", *map(device, "abcd")), claimant("c", "one"), pod("p", 2))
    world.decide()
    world.decide(1)
    assert world.engine.nodes()[0].cards == ["used"] * 3 + ["free"]


def test_an_urgent_plain_request_evicts_a_claim():
    world = dra_world(priority_class("high", 9), claimant("low", "one"))
    world.decide()
    world.apply(pod("urgent", 4, priority=9, priorityClassName="high"))
    world.decide(1)
    assert (world.obey(), world.decide(2)) == (["low"], {"urgent": "dra"})


def test_after_a_restart_a_bound_pod_has_the_very_devices_of_its_claim():
    named = {"phase": "Running", "extendedResourceClaimStatus": {"resourceClaimName": "made"}}
    world = dra_world(
        pod("old", 2, nodeName="dra", status=named),
        resource_claim("made") | {"status": allocated("dra", "c", "d")},
        device_slice("dra", *(device(name, letter=name) for name in "abcd")),
    )
    for letter in "ac":
        world.apply(claim_template(letter, asks(f"{OF}.letter == '{letter}'")))
        world.apply(claimant(f"wants-{letter}", letter))
    world.restart()
    assert world.decide() == {"wants-a": "dra"}
    assert world.used("default")[GPU] == 3000


def test_without_the_field_the_reason_names_it_and_with_it_the_pod_starts():
    world = dra_world(device_class("gpus"), pod("p", 1))
    assert world.decide() == {}
    assert "extendedResourceName" in str(world.reason("p"))
    world.edit("DeviceClass", "gpus", spec={"extendedResourceName": GPU})
    assert world.decide(1) == {"p": "dra"}


def test_the_newest_class_serves_a_resource_and_no_share_goes_there():
    newer = device_class("newer", f"{OF}.type == 'other'", extendedResourceName=GPU)
    half = {"gangline.dev/gpu-fraction": "0.5", "gangline.dev/prepared": "true"}
    world = dra_world(newer, pod("half", annotations=half), pod("two", 2), pod("one", 1))
    assert world.decide() == {"one": "dra"}


@pytest.mark.parametrize(
    ("first", "total", "gets"),
    [
        (1, 4, {"a": 2, "b": 1, "side": 1, "init": 2}),
        (5, 6, {"a": 2, "b": 1, "side": 1, "init": 5}),
    ],
)
def test_an_init_container_uses_the_devices_of_those_that_start_after_it(first, total, gets):
    side = container("side", {GPU: 1}, restartPolicy="Always")
    manifest = pod(
        "p",
        containers=[container("a", {GPU: 2}), container("none"), container("b", {GPU: 1})],
        initContainers=[side, container("init", {GPU: first})],
    )
    item = msgspec.convert(manifest, PodObject)
    grants = [Grant(PLAIN, GPU, (DRIVER, "n", str(number))) for number in range(total)]
    assert claim_for(item, grants[1:], {GPU: "gpus"}) is None
    made, devices = claim_for(item, grants, {GPU: "gpus"}), {name: set() for name in gets}
    for mapping in made.status["requestMappings"]:
        own = {each.device for each in made.grants if each.request == mapping["requestName"]}
        devices[mapping["containerName"]] |= own
    assert {name: len(own) for name, own in devices.items()} == gets
    assert not devices["side"] & devices["init"]
