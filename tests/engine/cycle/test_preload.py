"""A standby that has booked pods beforehand decides as a restarted engine does."""

import pytest
from msgspec.structs import replace

from gangline.engine import Engine
from gangline.model.decisions import Bind
from gangline.model.facts import Gang, Pod, PodGone, Stage, Tenure
from gangline.model.policy import Policy
from tests.support.facts import key, node, shape


def pod(name, gang, **fields):
    return Pod(name, "ns", name, shape(8), gang=key(gang), **fields)


FIRST, SECOND = pod("old-0", "old", node="a"), pod("old-1", "old", node="b")
AROUND = [node("a"), node("b"), Gang(key("old"), 2), Gang(key("new"), 1), pod("new-0", "new")]


def take_over(changes, pods):
    engine = Engine(Policy())
    for change in changes:
        engine.preload([change])
    for fact in (*AROUND, *pods):
        engine.learn(fact)
    return engine.decide(100), engine.standings(), engine.queues(), engine.nodes()


@pytest.mark.parametrize(
    "change",
    [
        {"stage": Stage.READY},
        {"stage": Stage.FAILED},
        {"stage": Stage.SUCCEEDED},
        {"terminating": True},
        {"terminating": True, "tenure": Tenure(evicted_for=str(key("new")))},
        {"gang": key("other")},
        {"gang": None},
    ],
    ids=str,
)
def test_what_befell_a_pod_under_the_last_leader_leaves_no_trace(change):
    changed = replace(SECOND, **change)
    assert take_over([FIRST, SECOND, changed], [FIRST, changed]) == take_over([], [FIRST, changed])


def test_the_room_of_pods_that_have_gone_is_free():
    outcome = take_over([FIRST, SECOND, PodGone(FIRST.uid), PodGone(SECOND.uid)], [])
    assert [each.gang for each in outcome[0] if isinstance(each, Bind)] == [key("new")]
    assert outcome == take_over([], [])


def test_a_long_wait_as_standby_keeps_nothing_of_pods_that_have_gone():
    engine = Engine(Policy())
    engine.preload([FIRST, SECOND])
    ledger = engine._state.ledger
    assert len(ledger.bookings) == 2
    engine.preload([PodGone(FIRST.uid), PodGone(SECOND.uid)])
    assert not (ledger.bookings or ledger.gangs or engine._state.changes.has_unrefreshed)
