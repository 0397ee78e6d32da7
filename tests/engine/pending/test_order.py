from gangline.model.blockers import OwnerMissing
from gangline.model.facts import NodeGone, Stage
from gangline.model.reasons import NeverFits, NoRoom, TooLarge
from tests.support.facts import Scene, node, shape


def test_priority_goes_first_and_then_age():
    scene = Scene(node("n"))
    for name, priority in (("old", 0), ("new", 0), ("urgent", 5)):
        scene.gang(name, [shape(8)], priority=priority)

    for name in ("urgent", "old", "new"):
        assert list(scene.decide()) == [f"{name}-0"]
        scene.finish(name)


def test_freed_room_goes_to_the_first_in_line_across_different_shapes():
    scene = Scene(node("n"))
    for name, gpus in (("running", 8), ("first", 6), ("second", 4), ("third", 2), ("fourth", 2)):
        scene.gang(name, [shape(gpus)])
    scene.decide()
    scene.finish("running")
    assert list(scene.decide()) == ["first-0", "third-0"]


def test_a_paused_pass_goes_on_where_it_stopped():
    scene = Scene(node("n"))
    for index in range(5):
        scene.gang(f"g{index}", [shape(1)])

    assert [each.gang.name for each in scene.engine.decide(0, limit=2)] == ["g0", "g1"]
    assert scene.engine.unfinished
    assert [each.gang.name for each in scene.engine.decide(0)] == ["g2", "g3", "g4"]
    assert not scene.engine.unfinished


def test_elastic_pods_start_with_the_minimum_and_grow_after_everyone_else():
    scene = Scene(node("n"))
    scene.gang("elastic", [shape(2)] * 4, minimum=2, priority=9)
    scene.gang("rigid", [shape(2)])
    assert list(scene.decide()) == ["elastic-0", "elastic-1", "rigid-0", "elastic-2"]
    assert scene.reason("elastic").needed == 1

    scene.finish("rigid")
    assert list(scene.decide()) == ["elastic-3"]
    assert scene.reason("elastic") is None


def test_a_terminating_pod_keeps_its_room_and_a_finished_one_does_not():
    scene = Scene(node("n"))
    scene.pod("leaving", shape(4), node="n", terminating=True)
    scene.pod("done", shape(4), node="n", stage=Stage.FAILED)
    scene.gang("small", [shape(4)])
    scene.gang("next", [shape(4)])
    assert list(scene.decide()) == ["small-0"]

    scene.delete("leaving")
    assert list(scene.decide()) == ["next-0"]


def test_a_pod_that_is_known_before_its_node_counts_there():
    scene = Scene()
    scene.pod("early", shape(8), node="n")
    scene.gang("g", [shape(1)])
    scene.decide()
    scene.learn(node("n"), NodeGone("n"), node("n"))
    assert scene.decide() == {}
    assert isinstance(scene.reason("g"), NoRoom)


def test_a_new_node_turns_never_into_now():
    scene = Scene(node("a"))
    scene.gang("g", [shape(8)] * 2)
    scene.decide()
    assert isinstance(scene.reason("g"), NeverFits)

    scene.learn(node("b"))
    assert scene.decide() == {"g-0": "a", "g-1": "b"}


def test_roles_that_fit_alone_but_exceed_the_cluster_together_say_so():
    scene = Scene(node("n"))
    scene.gang("g", [shape(6), shape(4)])
    scene.decide()
    assert scene.reason("g") == TooLarge("nvidia.com/gpu", needed=10, capacity=8)


def test_pods_wait_for_their_gang_to_be_declared():
    scene = Scene(node("n"))
    scene.pod("p", shape(1), "late")
    assert scene.decide() == {}
    assert scene.reason("late") == OwnerMissing("gang", "late")


def test_a_cordon_is_not_for_ever():
    scene = Scene(node("a"), node("b", cordoned=True))
    scene.gang("g", [shape(8)] * 2)
    scene.decide()
    assert isinstance(scene.reason("g"), NoRoom)
    assert "1 node cordoned" in str(scene.reason("g"))
