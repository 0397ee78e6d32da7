"""An unexpected error sets one gang aside, and leaves everything else whole."""

import inspect
import random
import re
import sys
from contextlib import contextmanager

import pytest

from gangline.engine import Engine
from gangline.engine.cycle import refresh, run
from gangline.engine.gangs.ledger import Ledger
from gangline.model.blockers import InternalError
from gangline.model.facts import Budget, Count, Terms
from gangline.model.quantity import GPU
from gangline.model.shape import Spread
from gangline.model.stops import Evicted
from tests.engine.effort import run_on
from tests.support.facts import Scene, key, node, queue, selecting, shape

NOW = 1000
FAULT = InternalError("PlantedError")
ERRORS = []
"""The gangs that `on_error` has heard of. Copies of an engine add to it too."""

# The rules. What only adds to a total or undoes a step is left out: containment is built on it.
FALLIBLE = re.compile(
    r"engine/(actions/|placement/|preemption/|backfill/(planner|departures)|quota/request"
    r"|gangs/(billing|holds|missing_pods)|gangs/booking_table.py:BookingTable._describe)"
)
UNDOING = re.compile(r"Choice._charge|Disruptions.(spend|_cost)|Holds.(keep|release)")


class PlantedError(Exception):
    pass


def note_error(gang, error):
    assert isinstance(error, PlantedError), error
    ERRORS.append(gang.name)


def fail(*_, **__):
    raise PlantedError


def fail_once(function):
    calls = iter([fail])
    return lambda *arguments: next(calls, function)(*arguments)


def guarded(*facts):
    """Two nodes for the gang `g` and its rivals, and one that only a bystander can use."""
    ERRORS.clear()
    scene = Scene()
    scene.engine = Engine(on_error=note_error)
    zones = {"a": "x", "b": "y"}
    scene.learn(*(node(name, labels={"zone": zone}) for name, zone in zones.items()), *facts)
    scene.learn(node("aside", 0))
    return scene


def add_bystander(scene):
    scene.gang("bystander", [shape(cpus=1, on={"host": "aside"})], priority=-1)


def fill_up(scene, names="aabb", **terms):
    for index, name in enumerate(names):
        run_on(scene, name, f"v{index}", shape(4), Terms(time_limit=5000, **terms))
    scene.decide()


def starting(scene):
    scene.gang("g", [shape(2, spreads=(Spread(selecting("job", "g"), "zone"),))] * 2 + [shape(1)])


def reserving(scene):
    fill_up(scene, "aab")
    scene.gang("g", [shape(8)])


def evicting(scene):
    scene.learn(Budget("ns", "all", (), max_unavailable=Count(4)))
    fill_up(scene)
    scene.gang("g", [shape(5), shape(2)], priority=5)


def reclaiming(scene):
    scene.learn(queue("ours", 8, cap=12), queue("theirs", 4))
    scene.gang("elastic", [shape(2)] * 4, minimum=1, queue="theirs")
    scene.decide()
    fill_up(scene, "bb", queue="theirs")
    scene.gang("g", [shape(6), shape(2)], queue="ours")


def evicting_beside_leavers(scene):
    fill_up(scene)
    scene.gang("earlier", [shape(4)], priority=5)
    scene.decide(NOW)
    scene.delete("earlier-0")
    scene.gang("g", [shape(8)] * 2, priority=5)


def redeeming(scene):
    evicting(scene)
    scene.decide(NOW)
    scene.delete(*scene.stopped)
    scene.stopped.clear()


def repairing(scene):
    scene.gang("g", [shape(4)] * 3)
    scene.decide()
    scene.delete("g-0", "g-1")
    scene.decide()
    scene.pod("g-0", shape(4), "g")
    scene.pod("g-1", shape(4), "g")


def growing(scene):
    scene.gang("g", [shape(4)], priority=5)
    scene.decide()
    fill_up(scene, "bb")
    for index in (1, 2):
        scene.pod(f"g-{index}", shape(4), "g")


def running_out_of_time(scene):
    scene.gang("g", [shape(4)] * 2, time_limit=NOW)
    scene.decide()


def draining(scene):
    scene.gang("g", [shape(8)] * 2, minimum=1)
    scene.decide()
    scene.learn(node("b", closes=NOW))


SITUATIONS = [starting, reserving, evicting, reclaiming, evicting_beside_leavers]
SITUATIONS += [redeeming, repairing, growing, running_out_of_time, draining]


@contextmanager
def failing_call(number):
    """Fail one call in the turns and refreshes of `g`. Yields the names of all calls until then."""
    calls = []

    def trace(frame, *_):
        code = frame.f_code
        name = f"{code.co_filename}:{code.co_qualname}"
        is_undoing = UNDOING.search(name) or code.co_flags & inspect.CO_GENERATOR
        if FALLIBLE.search(name) and not is_undoing and "<" not in name:
            calls.append(code.co_qualname)
            if len(calls) - 1 == number:
                raise PlantedError

    def traced(function):
        def wrapper(state, gang, *arguments):
            outer = sys.gettrace()
            sys.settrace(trace if gang.key == key("g") and not ERRORS else outer)
            try:
                return function(state, gang, *arguments)
            finally:
                sys.settrace(outer)

        return wrapper

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "_give_turn", traced(run._give_turn))
        patch.setattr(refresh, "_refresh", traced(refresh._refresh))
        yield calls


def outcome(scene, now):
    """What becomes of the gang once it has been tried again, and the victims have gone."""
    for _ in range(4):
        scene.decide(now)
        scene.delete(*scene.stopped)
        scene.stopped.clear()
    assert scene.engine.audit(scene.pods.values()) == []
    bound = sum(bool(pod.node) for pod in scene.pods.values() if pod.gang == key("g"))
    return bound, type(scene.reason("g"))


def pass_with_fault(situation, number):
    situation(scene := guarded())
    add_bystander(scene)
    with failing_call(number) as calls:
        assert "bystander-0" in scene.decide(NOW)
    return scene, calls


def check_fault(situation, number, expected):
    scene, _ = pass_with_fault(situation, number)
    state = scene.engine._state
    assert (ERRORS, scene.reason("g")) == (["g"], FAULT)
    assert scene.engine.audit(scene.pods.values()) == []
    assert not scene.engine.unfinished and not state.ledger.gangs[key("g")].held
    leaving = {name for name, pod in scene.pods.items() if state.ledger.is_leaving(pod)}
    assert leaving == scene.stopped.keys(), "a pod is half stopped"
    for name in scene.pods.keys() - scene.stopped.keys():
        if name[0] == "v" and scene.pods[name].node:
            assert not isinstance(scene.reason(name), Evicted), "a spared victim counts as evicted"
            assert state.timers.times.get(key(name)) == 5000, "a victim has lost its time limit"
    columns = state.booking_table.read()
    entries = [state.booking_table.bookings[i] for i in (columns["row"] >= 0).nonzero()[0]]
    assert sorted(each.pod.uid for each in entries) == sorted(state.ledger.bookings)
    assert scene.engine.next_alarm <= NOW + 60
    assert (outcome(scene, NOW + 60), ERRORS) == (expected, ["g"])


def undisturbed(situation):
    """The calls that a pass makes for the gang, and the outcome if none of them fails."""
    pass_with_fault(situation, None)  # Functions with a cache make more calls the first time.
    scene, calls = pass_with_fault(situation, None)
    return calls, outcome(scene, NOW + 60)


def check_fault_in_last_call(situation, function):
    calls, expected = undisturbed(situation)
    check_fault(situation, max(n for n, name in enumerate(calls) if name == function), expected)


def calls_to_fail(calls):
    """The first and the last call of each function."""
    firsts = {name: number for number, name in reversed(list(enumerate(calls)))}
    lasts = {name: number for number, name in enumerate(calls)}
    return sorted({*firsts.values(), *lasts.values()})


@pytest.mark.parametrize("share", [0.03, pytest.param(0.5, marks=pytest.mark.slow)])
@pytest.mark.parametrize("situation", SITUATIONS)
def test_an_error_at_any_point_of_a_turn_harms_only_its_gang_for_a_minute(situation, share):
    calls, expected = undisturbed(situation)
    numbers = calls_to_fail(calls)
    for number in random.Random(0).sample(numbers, max(3, int(share * len(numbers)))):
        try:
            check_fault(situation, number, expected)
        except Exception as error:
            error.add_note(f"call {number}, of {calls[number]}")
            raise


def test_without_a_listener_the_error_is_raised():
    ERRORS.clear()
    starting(scene := Scene(node("a", labels={"zone": "x"})))
    with failing_call(0), pytest.raises(PlantedError):
        scene.decide()


def test_a_gang_stays_aside_until_it_changes():
    scene, _ = pass_with_fault(starting, 0)
    scene.engine.reconsider(scene.gangs)
    scene.learn(queue("default", cap={GPU: 16000}))
    assert (scene.decide(NOW + 59), scene.reason("g")) == ({}, FAULT)
    scene.change_terms("g", time_limit=100)
    assert len(scene.decide(NOW + 59)) == 3
    assert scene.reason("g") is None


def test_an_error_in_explaining_one_gang_leaves_it_its_reason(monkeypatch):
    reserving(scene := guarded())
    scene.decide(NOW)
    monkeypatch.setattr("gangline.engine.explain.suggestions.Suggester.suggestions", fail)
    waiting, running = scene.engine.explain([key("g"), key("v0")])
    assert (waiting.reason, waiting.estimated_start) == (scene.reason("g"), 5000)
    assert (running.ends, ERRORS) == (5000, ["g"])


@pytest.mark.parametrize("where", [None, "a"])
@pytest.mark.parametrize("step", ["gangs.members.Members.file", "cluster.demand.Demand.see"])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_pod_that_cannot_be_learned_can_be_deleted_or_told_again(where, step, is_deleted):
    scene = guarded()
    scene.gang("g", [shape(1)], minimum=2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(f"gangline.engine.{step}", fail)
        scene.pod("g-1", shape(1), "g", node=where)
    add_bystander(scene)
    assert list(scene.decide()) == ["bystander-0"]
    assert (set(ERRORS), scene.reason("g")) == ({"g"}, FAULT)
    if step.endswith("file"):
        assert scene.engine.audit(scene.pods.values()) == []
    if is_deleted:
        scene.delete("g-1")
        scene.pod("g-2", shape(1), "g")
    else:
        scene.change("g-1")
    assert "g-0" in scene.decide()
    assert scene.engine.audit(scene.pods.values()) == []


def test_an_error_in_learning_another_schedulers_pod_leaves_it_its_room(monkeypatch):
    scene = guarded()
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "_flavored", fail_once(Ledger._flavored))
        scene.pod("theirs", shape(8), None, node="a")
    scene.gang("g", [shape(8)])
    assert (scene.decide(), ERRORS) == ({"g-0": "b"}, ["theirs"])


def test_an_error_in_forgetting_a_pod_frees_its_room(monkeypatch):
    scene = guarded()
    scene.gang("g", [shape(8)] * 2)
    scene.decide()
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "_unbook", fail_once(Ledger._unbook))
        scene.delete("g-0")
    scene.gang("next", [shape(8)])
    assert (list(scene.decide()), ERRORS) == (["next-0"], ["g"])


@pytest.mark.parametrize(
    ("situation", "function"),
    [
        (evicting, "Bookkeeper.stop"),
        (evicting, "CycleBreaker.record"),
        (evicting_beside_leavers, "Bookkeeper.stop"),
        (running_out_of_time, "Billing.bill_gang"),
        (draining, "Billing.bill_gang"),
    ],
)
def test_a_failed_turn_leaves_no_pod_half_stopped(situation, function):
    check_fault_in_last_call(situation, function)


def test_an_error_in_the_booking_table_leaves_no_stray_entries():
    check_fault_in_last_call(evicting, "BookingTable._describe_gang")


def test_an_error_in_taking_a_victim_leaves_its_queue_charged_once():
    check_fault_in_last_call(evicting, "Choice._count_spare")


def test_an_error_in_judging_a_sleeping_gangs_victims_is_contained(monkeypatch):
    scene = guarded(Budget("ns", "all", (), max_unavailable=Count(0)))
    fill_up(scene)
    scene.gang("g", [shape(8)], priority=5)
    scene.decide(NOW)
    monkeypatch.setattr("gangline.engine.preemption.victims.VictimPlanner._frees_enough", fail)
    add_bystander(scene)
    assert list(scene.decide(NOW + 1)) == ["bystander-0"]
    assert (ERRORS, scene.reason("g")) == (["g"], FAULT)


def test_a_forecast_tries_a_faulty_gang_once(monkeypatch):
    monkeypatch.setattr("gangline.engine.explain.forecast._MOST_PASSES", 50)
    monkeypatch.setattr("gangline.engine.placement.affinity.spread_checks", fail)
    starting(scene := guarded())
    scene.decide(NOW)
    assert scene.engine.forecasts([key("g")])[key("g")].estimate is None
    assert set(ERRORS) == {"g"} and len(ERRORS) <= 5, "one error in the pass, and one in each run"
