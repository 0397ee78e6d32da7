"""Long menus: a job runs in whichever flavor suits it, or is told of the limit."""

import pytest

from gangline.model.quantity import CPU, GPU, MEMORY
from tests.support.jobs import KUEUE, cluster_queue, flavor, quota
from tests.support.manifests import container, pod
from tests.support.manifests import node as node_object
from tests.support.world import World

IN_QUEUE = {KUEUE + "queue-name": "q"}


def menu(resource, key, count=64, most=8):
    """Flavors for the values of a node label, and the resource group that lists them."""
    made = [flavor(f"{resource[-3:]}{i}", {key: str(i)} if key else {}) for i in range(count)]
    return made, quota({each["metadata"]["name"]: most for each in made}, (resource,))


def world_of(menus, labels, *pods):
    objects = [each for made, _ in menus for each in made]
    queue = cluster_queue("q", *(group for _, group in menus))
    return World(node_object("n", labels=labels), *objects, *queue, *pods)


@pytest.mark.parametrize(
    ("menus", "labels", "taken"),
    [
        ([(GPU, "a"), (CPU, "", 1)], {"a": "63"}, {"gpu63", "cpu0"}),
        ([(GPU, "a"), (CPU, "b")], {"a": "63", "b": "40"}, {"gpu63", "cpu40"}),
        ([(GPU, "a"), (CPU, "a"), (MEMORY, "a")], {"a": "50"}, {"gpu50", "cpu50", "ory50"}),
    ],
)
def test_a_job_that_only_a_late_flavor_suits_runs_and_is_charged_to_it(menus, labels, taken):
    asking = container(requests={each[0]: 1 for each in menus})
    made = pod("p", labels=IN_QUEUE, containers=[asking])
    world = world_of([menu(*each) for each in menus], labels, made)
    assert world.decide() == {"p": "n"}
    world.restart()
    world.decide()
    assert {meter.partition("@")[2] for meter in world.used("q")} == {"", *taken}


def test_only_the_last_flavor_has_quota():
    made, group = menu(GPU, "", most=0)
    group["flavors"][-1]["resources"][0]["nominalQuota"] = 1
    world = world_of([(made, group)], {}, pod("p", 1, labels=IN_QUEUE))
    assert (world.decide(), world.used("q")[f"{GPU}@gpu63"]) == ({"p": "n"}, 1000)


def test_too_many_mixes_are_named_as_the_reason():
    asking = container(requests={GPU: 1, CPU: 1, MEMORY: 1})
    menus = [menu(each, "", 17) for each in (GPU, CPU, MEMORY)]
    world = world_of(menus, {}, pod("p", labels=IN_QUEUE, containers=[asking]))
    assert world.decide() == {}
    assert "over 4,096 mixes of flavors" in str(world.reason("p"))
