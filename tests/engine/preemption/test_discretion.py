"""A victim's namespace learns no name of another namespace's job, and a restart loses nothing."""

import pytest

from gangline.model.facts import Gang, GangKey, Pod, Tenure
from gangline.model.policy import Ground
from gangline.model.stops import Evicted
from tests.support.facts import Scene, node, shape

URGENT = GangKey("speech", "secret-model", uid="1")


def urgent(priority):
    return Gang(URGENT, priority=priority, created=99), Pod(
        "u", "speech", "u", shape(8), gang=URGENT
    )


def test_a_victim_is_told_only_the_queue():
    scene = Scene(node("a"))
    scene.gang("low", [shape(8)])
    scene.decide()
    scene.learn(*urgent(10))
    scene.decide()
    assert scene.stopped == {"low-0": Evicted("a job of queue default", Ground.PRIORITY)}


@pytest.mark.parametrize("mark", [URGENT.mark_in("ns"), str(URGENT)])
def test_after_a_restart_the_room_goes_to_the_marked_preemptor(mark):
    """An earlier release wrote the name itself."""
    assert "secret" not in URGENT.mark_in("ns")
    scene = Scene(node("a"))
    scene.gang("low", [shape(8)])
    scene.change("low-0", node="a", terminating=True, tenure=Tenure(0, evicted_for=mark))
    scene.gang("older", [shape(8)])
    scene.restart(0)
    scene.learn(*urgent(0))
    scene.decide()
    scene.delete("low-0")
    assert scene.decide() == {"u": "a"}
