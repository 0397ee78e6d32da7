"""Whom new nodes would serve, and which nodes must stay."""

from gangline.model.facts import GrowablePool
from gangline.model.policy import Queue
from gangline.model.quantity import GPU
from gangline.model.queue_rules import ANY_USER, UserLimits
from gangline.model.quota import model_meter
from gangline.model.reasons import NeverInQuota
from gangline.model.shape import GpuChoice, NodeRules, Shape, resources
from tests.support.facts import Scene, apart, key, node, queue, shape


def asked(scene, *passed_over):
    scene.decide()
    requests = scene.engine.node_requests([*map(key, passed_over)])
    return [(each.gang.name, len(each.pods)) for each in requests]


def of_model(gpus, *wanted):
    choice = GpuChoice(tuple(f"-{name}-" for name in wanted))
    return Shape(resources({GPU: gpus, "pods": 1}), nodes=NodeRules(gpus=choice))


def added(scene, count, coming=()):
    scene.decide()
    candidates = [node("small", 1), *(node(f"new-{9 - n}") for n in range(count))]
    return [each.name for each in scene.engine.nodes_to_add(coming, candidates)]


def test_requests_go_in_line_order_as_far_as_the_quota_reaches():
    scene = Scene(node("n"), queue("team", cap={GPU: 32_000}))
    for name, pods in {"runs": 1, "a": 2, "b": 2, "c": 1, "d": 1}.items():
        scene.gang(name, [shape(8)] * pods, queue="team")
    assert asked(scene) == [("a", 2), ("c", 1)]
    assert asked(scene, "a") == [("b", 2), ("c", 1)]


def test_a_user_asks_only_as_far_as_their_own_limit_reaches():
    scene = Scene(node("n"), queue("team", per_user={ANY_USER: UserLimits({GPU: 8000})}))
    for name in ("a1", "a2", "b1", "b2"):
        scene.gang(name, [shape(8)], queue="team", submitter=name[0])
    assert asked(scene) == [("b1", 1)]


def test_a_gang_that_is_larger_than_a_cap_is_told_so_and_asks_for_nothing():
    scene = Scene(queue("all", cap={GPU: 16_000}), queue("team", parent="all"))
    scene.gang("huge", [shape(8)] * 4, queue="team")
    assert (asked(scene), type(scene.reason("huge"))) == ([], NeverInQuota)


def test_a_guarantee_counts_in_full_though_no_node_can_honour_it_yet():
    scene = Scene(Queue("team", guarantee={GPU: 16_000}, borrowing_limit={GPU: 0}))
    for name in "abc":
        scene.gang(name, [shape(8)], queue="team")
    assert asked(scene) == [("a", 1), ("b", 1)]
    scene.learn(node("n"))
    assert asked(scene) == [("b", 1)]


def test_a_cap_on_a_model_holds_though_no_node_has_that_model():
    scene = Scene(Queue("team", cap={model_meter("NVIDIA-H100"): 8000}))
    for name in "ab":
        scene.gang(name, [of_model(8, "H100")], queue="team")
    scene.gang("any", [of_model(8)], queue="team")
    assert asked(scene) == [("a", 1), ("any", 1)]
    choice = scene.engine.node_requests()[1].pods[0].shape.nodes.gpus
    assert (choice.accepts("NVIDIA-H100"), choice.accepts("NVIDIA-A100")) == (False, True)


def test_a_gang_that_no_pool_could_hold_asks_for_nothing():
    template = node("pool", labels={"pool": "p"})
    template.labels.pop("host")
    scene = Scene(GrowablePool(template, most=3))
    scene.gang("four", [shape(8)] * 4)
    scene.gang("three", [shape(8)] * 3)
    assert asked(scene) == [("three", 3)]


def test_elastic_pods_ask_last_and_one_by_one():
    scene = Scene(node("n"), queue("team", cap={GPU: 32_000}))
    scene.gang("elastic", [shape(8)] * 6, minimum=1, queue="team")
    scene.decide()
    scene.gang("new", [shape(8)], queue="team")
    assert asked(scene) == [("new", 1), ("elastic", 2)]
    assert added(scene, 2) == ["new-9", "new-8"]


def test_a_replacement_asks_though_its_hold_fills_the_quota():
    scene = Scene(node("a"), node("b"), queue("team", cap={GPU: 16_000}))
    scene.gang("g", [shape(8)] * 2, queue="team")
    lost = scene.decide()["g-1"]
    scene.learn(node(lost, cordoned=True))
    scene.delete("g-1")
    assert asked(scene) == [("g", 1)]
    assert scene.engine.kept_nodes() == set()


def test_a_gang_gets_all_of_its_nodes_or_none():
    scene = Scene(node("n"))
    scene.gang("three", [shape(8)] * 3)
    assert added(scene, 1) == []
    assert added(scene, 5) == ["new-9", "new-8"]
    assert added(scene, 5, coming=[node("coming")]) == ["new-9"]


def test_gangs_share_a_new_node_unless_they_keep_apart():
    scene = Scene()
    scene.gang("together", [shape(2)] * 2)
    scene.gang("too", [shape(2)])
    assert added(scene, 5) == ["new-9"]
    scene.gang("apart", [shape(2, terms=(apart("apart"),))] * 3)
    assert added(scene, 5) == ["new-9", "new-8", "new-7"]


def test_reserved_and_held_nodes_are_kept():
    scene = Scene(node("a"), node("b"), node("small", 1))
    scene.gang("runs", [shape(8)], time_limit=60)
    busy = scene.decide()["runs-0"]
    assert scene.engine.kept_nodes() == set()
    scene.gang("next", [shape(8)] * 2)
    scene.decide()
    assert scene.engine.kept_nodes() == {"a", "b"}
    scene.finish("runs")
    placed = scene.decide()
    scene.delete(next(pod for pod, where in placed.items() if where == busy))
    scene.decide()
    assert scene.engine.kept_nodes() == {busy}
