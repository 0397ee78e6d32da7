"""The choice of signals, with no API server."""

from gangline.dialects.autoscaling.models import ModelLabels
from gangline.dialects.core.pod_objects import POD
from gangline.live.autoscaling.signals import SETTLE_SECONDS, Signaller
from tests.support.manifests import pod
from tests.support.world import World


def signaller_for(*pods, may_create=True):
    """A signaller, and a function that gives the names of the gangs with objects and without."""
    world = World(*pods)
    world.decide()
    signaller, wanted = (
        Signaller(ModelLabels([]), "lease", 900, may_create=may_create),
        world.engine.node_requests(),
    )
    signaller.choose(wanted, 1, has_requests=False)

    def names():
        signals = signaller.choose(wanted, 1 + SETTLE_SECONDS, has_requests=False)
        return [[key.name for key in each] for each in (signals.objects, signals.unschedulable)]

    return signaller, wanted, names


def choosy(name):
    return pod(name, 1, annotations={"gangline.dev/gpu-models": "L4"})


def test_lone_sharers_ask_for_as_many_cards_as_they_would_fill():
    quarter = {"gangline.dev/gpu-fraction": "0.25"}
    _, _, names = signaller_for(*(pod(f"p{n}", annotations=quarter) for n in range(9)))
    assert names() == [["p0", "p4", "p8"], []]


def test_past_the_limit_on_objects_only_pods_that_say_all_ask():
    _, _, names = signaller_for(*(choosy(f"p{n:02}") for n in range(65)), pod("plain", 1))
    with_objects, without = names()
    assert (len(with_objects), without) == (64, ["plain"])


def test_a_gang_whose_placeholders_are_refused_asks_by_its_pods_and_harms_no_other():
    signaller, wanted, names = signaller_for(choosy("a"), choosy("b"))
    signaller.rule_out(wanted[0].gang, POD)
    assert names() == [["b"], ["a"]]


def test_with_objects_turned_off_every_gang_asks_by_its_pods():
    _, _, names = signaller_for(choosy("a"), may_create=False)
    assert names() == [[], ["a"]]
