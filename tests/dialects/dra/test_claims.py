import random
from itertools import permutations

import pytest

from gangline.dialects.dra.selectors import Selectors
from gangline.engine.cluster.device_matching import allocate
from gangline.model.devices import Claim, Device, Want
from tests.support.claims import (
    OF,
    allocated,
    asks,
    claim_template,
    claimant,
    claiming,
    device,
    device_class,
    device_slice,
    resource_claim,
)
from tests.support.jobs import cluster_queue, flavor, kueue_job, quota
from tests.support.manifests import GPU, gang, node, priority_class, queue
from tests.support.world import World

ONE = claim_template("one", asks())


def world_of(*manifests, **counts):
    nodes = [node(name, gpus=0) for name in counts]
    slices = [device_slice(n, *(device(f"g{i}") for i in range(c))) for n, c in counts.items()]
    return World(device_class("gpus"), ONE, *nodes, *slices, *manifests)


def test_a_gangs_claims_are_met_together_or_not_at_all():
    world = world_of(
        *gang("big", 4, **claiming("one")), *gang("fits", 3, **claiming("one")), a=2, b=1
    )
    assert sorted(world.decide().values()) == ["a", "a", "b"]
    assert "never fit" in str(world.reason("big")) and "the claim gpu" in str(world.reason("big"))


def test_claims_count_against_quota_and_a_shared_one_counts_once():
    pods = [claimant(n, "one") if n in "pq" else claimant(n, claim="ours") for n in "xpyzq"]
    world = world_of(queue("default", cap={GPU: 2}), resource_claim("ours"), *pods, a=1, b=3)
    bound = world.decide() | world.decide()
    assert ({bound[name] for name in "xyz"}, sorted(bound)) == ({"a"}, [*"pxyz"])
    assert (world.used("default")[GPU], world.reason("q").code) == (2000, "OverQuota")


def test_an_allocated_claim_keeps_its_device_and_draws_its_users():
    world = world_of(resource_claim("old") | {"status": allocated("b", "g0")}, a=1, b=1)
    world.apply(claimant("user", claim="old"), claimant("p", "one"), claimant("q", "one"))
    assert world.decide() == {"user": "b", "p": "a"}
    world.delete("Pod", "user")
    assert world.decide() == {}
    world.delete("ResourceClaim", "old")
    assert world.decide() == {"q": "b"}


def test_a_suspended_job_is_admitted_only_with_devices_for_its_pods():
    jobs = [kueue_job(n, 2, template=claiming("one"), spec={"suspend": True}) for n in "jk"]
    world = world_of(flavor("any"), *cluster_queue("team", quota({"any": 9})), *jobs, a=3)
    assert (world.decide(), world.admitted) == ({}, {"j": 2})


def test_a_higher_priority_evicts_for_a_device():
    world = world_of(priority_class("high", 9), claimant("low", "one"), claimant("too", "one"), a=2)
    world.decide()
    world.apply(claimant("urgent", "one", priority=9))
    assert (world.decide(1), len(world.stopped)) == ({}, 1)
    world.delete("Pod", world.stopped[0])
    assert world.decide(2) == {"urgent": "a"}


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (claim_template("other"), "its ResourceClaimTemplate t does not exist"),
        (claim_template("t", asks(of="none")), "its DeviceClass none does not exist"),
        (claim_template("t", asks("1 +")), "is not CEL"),
        (claim_template("t", asks(adminAccess=True)), "sets adminAccess"),
        (claim_template("t", asks(f"{OF}.absent == 1")), "short of devices for the claim gpu"),
    ],
)
def test_a_claim_that_cannot_be_met_says_why(template, words):
    world = world_of(template, claimant("p", "t"), a=1)
    assert (world.decide(), words in str(world.reason("p"))) == ({}, True)


def test_allocation_finds_a_way_whenever_there_is_one():
    outcomes = set()
    for draw in map(random.Random, range(300)):
        traits = [(draw.randrange(3), draw.randrange(2)) for _ in range(5)]
        devices = [
            Device("d", "p", str(i), (("d/parent", parent), ("d/size", size)))
            for i, (size, parent) in enumerate(traits)
        ]
        least = [draw.randrange(3) for _ in range(draw.randint(1, 4))]
        sieves = (Selectors((f"device.attributes['d'].size >= {n}",)) for n in least)
        alike = (("d/parent", ()),) * draw.randrange(2)
        claim = Claim("c", tuple((Want(str(i), s),) for i, s in enumerate(sieves)), alike)

        def is_good(chosen, least=least, alike=alike):
            is_large = all(size >= n for (size, _), n in zip(chosen, least, strict=True))
            return is_large and (not alike or len({parent for _, parent in chosen}) == 1)

        grants = allocate([claim], devices, {devices[0].id})
        assert bool(grants) == any(map(is_good, permutations(traits[1:], len(least))))
        if grants:
            chosen = [int(each.device[2]) for each in grants]
            assert len({0, *chosen}) == 1 + len(least) and is_good([traits[i] for i in chosen])
        outcomes.add(bool(grants))
    assert outcomes == {True, False}


def test_a_job_whose_pods_share_a_claim_is_charged_once():
    job = kueue_job("j", 4, template=claiming(claim="ours"), spec={"suspend": True})
    queues = flavor("any"), *cluster_queue("team", quota({"any": 1}))
    world = world_of(*queues, resource_claim("ours"), job, a=1)
    assert (world.decide(), world.admitted, world.used("team")[GPU]) == ({}, {"j": 4}, 1000)


def test_neither_a_waiting_user_nor_a_lost_slice_lifts_a_charge():
    gated = claimant("gated", claim="ours", schedulingGates=[{"name": "x"}])
    claim = resource_claim("ours") | {"status": allocated("a", "g0")}
    world = world_of(claim, gated, claimant("runs", claim="ours"), a=1)
    world.decide()
    world.delete("ResourceSlice", "a")
    assert (world.decide(), world.used("default")[GPU]) == ({}, 1000)


def test_room_is_held_elsewhere_for_the_heir_of_a_pod_whose_claim_was_allocated():
    world = world_of(*gang("g", 2, **claiming("one")), a=1, b=1, c=1)
    lost = world.decide()["g-1"]
    world.apply(resource_claim("made") | {"status": allocated(lost, "g0")})
    made = [{"name": "gpu", "resourceClaimName": "made"}]
    world.edit("Pod", "g-1", status={"resourceClaimStatuses": made})
    world.decide()
    world.delete("Pod", "g-1")
    world.delete("Node", lost)
    world.apply(claimant("newcomer", "one"))
    assert world.decide() == {}
    world.apply(gang("g", 3, minimum=2, **claiming("one"))[2])
    assert world.decide() == {"g-2": "c"}


def test_a_model_counts_for_a_claim_and_a_negated_profile_is_no_bargain():
    world = world_of(claimant("picky", "one", annotations={"gangline.dev/gpu-models": "H100"}), a=2)
    other = claim_template("other", asks(f"{OF}.?profile.orValue('') != '1g.5gb'"))
    world.apply(other, claimant("p", "other"))
    assert (world.decide(), world.used("default")[GPU]) == ({"p": "a"}, 1000)
