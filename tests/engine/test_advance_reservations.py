import pytest

from gangline.model.decisions import CardState
from gangline.model.explanation import ShorterLimit
from gangline.model.facts import NodeGone, Tenure
from gangline.model.queue_rules import AdvanceReservation
from gangline.model.quota import model_meter
from gangline.model.rule_reasons import ReservedInAdvance
from gangline.model.selectors import Effect, Taint
from gangline.model.stops import Overran, WillBeDrained, WillOverrun
from tests.support.facts import Scene, key, node, queue, shape

START, END = 7200, 10_800


def paper(gpus, model="", name="paper", start=START, end=END, **fields):
    return queue(name, reservations=(AdvanceReservation(start, end, gpus, model),), **fields)


def two_nodes(*facts):
    return Scene(node("a"), node("b"), *facts)


def reserved(scene, name="paper"):
    return scene.status(name).reservations[0].nodes


def test_others_backfill_until_the_start_and_the_gpus_are_there_then():
    scene = two_nodes(paper(16))
    scene.gang("long", [shape(8)], time_limit=START + 1)
    scene.gang("short", [shape(8)], time_limit=START)
    assert set(scene.decide()) == {"short-0"}
    assert scene.reason("long") == ReservedInAdvance("paper", 1, START, END)
    assert ShorterLimit(START) in scene.explain("long").suggestions
    assert scene.explain("long").estimated_start == END
    scene.finish("short")
    scene.gang("endless", [shape(1)])
    assert not scene.decide(now=START)
    assert {state for each in scene.engine.nodes() for state in each.cards} == {CardState.RESERVED}
    scene.gang("ours", [shape(8)] * 2, queue="paper")
    assert len(scene.decide(now=START + 1)) == 2
    scene.finish("ours")
    assert not scene.decide(now=END - 1)
    assert set(scene.decide(now=END)) == {"long-0", "endless-0"}
    assert not scene.status("paper").reservations


@pytest.mark.parametrize("restarts", [False, True])
def test_what_overruns_is_warned_and_stopped_a_grace_period_before(restarts):
    scene = two_nodes(paper(8), queue("team", 16))
    for name in ("first", "second"):
        scene.gang(name, [shape(8)], queue="team", preemptible=False)
        scene.change(f"{name}-0", tenure=Tenure(grace=30))
    assert scene.decide() == {"first-0": "b", "second-0": "a"}
    if restarts:
        scene.restart(1)
    scene.decide(now=1)
    assert scene.engine.risk(key("second")) == WillOverrun("a", "paper", START)
    assert not scene.engine.risk(key("first"))
    assert scene.engine.next_alarm == START - 30
    scene.decide(now=START - 30)
    assert scene.stopped == {"second-0": Overran("a", "paper", START)}


def test_a_job_is_spared_if_a_like_node_has_come_free():
    scene = two_nodes(paper(8))
    scene.gang("first", [shape(8)])
    scene.gang("second", [shape(8)])
    scene.decide()
    scene.finish("first")
    scene.settle(START)
    assert (scene.evicted, reserved(scene)) == ([], ("b",))


def test_an_elastic_job_loses_only_its_pods_on_the_reserved_node():
    scene = two_nodes(paper(8))
    scene.gang("elastic", [shape(8)] * 2, minimum=1)
    bound = scene.decide()
    scene.settle(START)
    assert [bound[pod] for pod in scene.evicted] == ["a"]
    assert len(scene.decide(now=END)) == 1


def test_the_rest_of_a_node_stays_open_to_others():
    scene = Scene(node("a"), paper(5))
    for number in range(4):
        scene.gang(f"job{number}", [shape(2)])
        scene.decide(now=number)
    scene.settle(START)
    assert sorted(scene.evicted) == ["job1-0", "job2-0", "job3-0"]
    scene.finish("job0")
    assert set(scene.settle(START + 1)) == {"job1-0"}
    scene.gang("ours", [shape(5)], queue="paper")
    assert scene.decide(now=START + 2)


def test_the_owners_jobs_go_to_its_nodes_and_no_guarantee_or_priority_takes_those():
    scene = two_nodes(paper(8), queue("child", parent="paper"), queue("team", 16))
    scene.gang("ours", [shape(4)], queue="child")
    assert scene.decide(now=START) == {"ours-0": reserved(scene)[0]}
    scene.gang("urgent", [shape(8)] * 2, queue="team", priority=9)
    assert not scene.settle(START + 1)
    assert not scene.evicted


def test_the_owners_everyday_jobs_leave_the_nodes_free_for_the_day():
    scene = two_nodes(paper(8))
    for name in ("first", "second"):
        scene.gang(name, [shape(8)], queue="paper", time_limit=END)
    assert scene.decide() == {"first-0": "b"}
    assert scene.decide(now=START) == {"second-0": "a"}


def test_the_owners_job_with_no_limit_may_begin_early_and_is_not_stopped():
    scene = two_nodes(paper(16))
    scene.gang("ours", [shape(8)] * 2, queue="paper")
    assert scene.decide()
    scene.settle(START)
    assert not scene.evicted


def test_the_nodes_are_of_the_model_and_are_replaced_if_they_go():
    nodes = [node(name, gpu_model=f"NVIDIA-{name[0]}100") for name in ("A1", "H1", "H2", "H3")]
    scene = Scene(*nodes, paper(16, "h100"))
    scene.decide()
    assert reserved(scene) == ("H1", "H2")
    scene.learn(NodeGone("H1"))
    scene.decide(now=1)
    assert reserved(scene) == ("H2", "H3")
    scene.learn(node("H2", gpu_model="NVIDIA-H100", cordoned=True))
    scene.decide(now=2)
    assert reserved(scene) == ("H3",)
    assert "only 8 are in service" in scene.status("paper").problem


def test_with_no_model_named_the_nodes_are_of_one_model_if_they_can_be():
    nodes = [node(name, gpu_model=model) for name, model in zip("abc", "XYY", strict=True)]
    scene = Scene(*nodes, paper(16))
    scene.decide()
    assert reserved(scene) == ("b", "c")


@pytest.mark.parametrize(
    ("late", "problem"),
    [
        (paper(9, name="late"), "only 8 are in service and not reserved"),
        (paper(8, "H100", name="late"), "only 0 are in service and not reserved"),
        (paper(8, name="late", cap=4), "queue late may use 4 GPUs"),
        (paper(16, name="late", start=END, end=END + 1), ""),
    ],
)
def test_one_that_cannot_be_met_says_so_at_once_and_takes_nothing(late, problem):
    scene = two_nodes(paper(8))
    scene.decide()
    scene.learn(late)
    scene.decide(now=1)
    assert scene.status("late").problem.partition("cannot be met: ")[2] == problem
    assert bool(reserved(scene, "late")) != bool(problem)
    assert reserved(scene) == ("a",)


def test_a_node_that_an_autoscaler_is_removing_is_not_reserved():
    scene = two_nodes(paper(8))
    scene.decide()
    assert reserved(scene) == ("a",)
    scene.learn(node("a", taints=(Taint("karpenter.sh/disrupted", "", Effect.NO_SCHEDULE),)))
    scene.decide(1)
    assert reserved(scene) == ("b",)


def test_a_cordon_under_the_owners_job_stops_nobody_until_the_owner_lacks_room():
    scene = two_nodes(paper(8))
    scene.gang("ours", [shape(8)], queue="paper")
    scene.gang("theirs", [shape(8)], preemptible=False)
    scene.decide(now=START)
    scene.learn(node("a", cordoned=True))
    scene.settle(START + 1)
    assert reserved(scene) == ("a",)
    scene.finish("ours")
    scene.restart(START + 100)
    scene.settle(START + 100)
    assert (scene.evicted, reserved(scene)) == ([], ("b",))
    scene.gang("next", [shape(8)], queue="paper")
    scene.decide(now=START + 101)
    assert set(scene.settle(START + 102)) == {"next-0"}


def test_a_job_with_no_gpus_is_stopped_only_for_a_job_that_it_keeps_out():
    scene = Scene(node("a"), paper(8))
    scene.gang("cpus", [shape(0, 60)])
    scene.decide()
    scene.settle(START)
    assert not scene.evicted
    scene.gang("ours", [shape(8, 32)], queue="paper")
    assert set(scene.settle(START + 1)) == {"ours-0"}


def test_an_idle_node_with_a_taint_is_the_last_choice():
    scene = Scene(node("a", taints=(Taint("dedicated", "web", Effect.NO_SCHEDULE),)), node("b"))
    scene.gang("busy", [shape(8)])
    scene.decide()
    scene.learn(paper(8))
    scene.decide(now=1)
    assert reserved(scene) == ("b",)


def test_neither_a_new_entry_nor_a_slip_in_the_queue_takes_an_older_ones_nodes():
    scene = two_nodes(paper(16), paper(16, name="rival"))
    scene.decide()
    scene.learn(paper(16, parent="misspelt"))
    scene.decide(now=1)
    entries = AdvanceReservation(START, END, 2), AdvanceReservation(START, END, 16)
    scene.learn(queue("paper", reservations=entries))
    scene.decide(now=2)
    assert [each.nodes for each in scene.status("paper").reservations] == [(), ("a", "b")]


@pytest.mark.parametrize("cap", [8, {model_meter("X"): 8000}])
def test_reservations_that_overlap_must_fit_a_cap_together(cap):
    twice = (AdvanceReservation(START, END, 8),) * 2
    nodes = [node(name, gpu_model="X") for name in "ab"]
    scene = Scene(*nodes, queue("paper", cap=cap, reservations=twice))
    scene.decide()
    assert [each.nodes for each in scene.status("paper").reservations] == [("a",), ()]


def test_other_schedulers_gpus_cannot_be_reserved():
    scene = two_nodes(paper(16))
    scene.pod("foreign", shape(1), node="a")
    scene.decide()
    assert "only 15" in scene.status("paper").problem


def test_cancelling_a_reservation_starts_what_it_kept_waiting():
    scene = two_nodes(paper(16))
    scene.gang("long", [shape(8)])
    assert not scene.decide(now=START)
    scene.learn(queue("paper"))
    assert scene.decide(now=START + 1)


def test_a_drain_warns_only_the_jobs_that_it_will_stop():
    scene = Scene(node("a"))
    scene.gang("long", [shape(4)], time_limit=9000)
    scene.gang("short", [shape(4)], time_limit=900)
    scene.decide()
    scene.learn(node("a", closes=START))
    scene.decide(now=1)
    assert key("long") in scene.engine.take_warned()
    assert scene.explain("long").risk == WillBeDrained("a", START)
    assert not scene.explain("short").risk
