from gangline.model.selectors import Effect, Operator, Requirement, Taint
from gangline.model.shape import NodeRules, Share, Spread
from tests.support.facts import Scene, apart, near, node, selecting, shape


def test_the_tightest_nodes_fill_first_and_whole_ones_stay_whole():
    scene = Scene(node("a"), node("b"), node("c"))
    scene.pod("x", shape(1), node="b")
    scene.pod("y", shape(5), node="c")
    scene.gang("g", [shape(1)] * 9)
    assert scene.decide_counts() == {"c": 3, "b": 6}


def test_cpu_pods_go_where_there_is_no_gpu_to_strand():
    scene = Scene(node("idle"), node("full"), node("plain", gpus=0, cpus=16))
    scene.pod("x", shape(8, cpus=48), node="full")
    scene.gang("g", [shape(cpus=16)] * 2)
    assert scene.decide_counts() == {"plain": 1, "full": 1}


def test_cpu_pods_leave_free_gpus_enough_cpu():
    scene = Scene(node("a"), node("b"))
    for name in "ab":
        scene.pod(f"on-{name}", shape(4, cpus=16), node=name)
    scene.gang("g", [shape(cpus=12)] * 4)
    assert scene.decide_counts() == {"a": 2, "b": 2}


def test_a_greedy_gpu_pod_avoids_stranding_its_neighbours():
    scene = Scene(node("tight"), node("roomy", cpus=128))
    scene.pod("x", shape(4, cpus=32), node="tight")
    scene.pod("y", shape(3, cpus=8), node="roomy")
    scene.gang("g", [shape(1, cpus=32)])
    assert scene.decide() == {"g-0": "roomy"}


def test_shares_fill_a_card_before_opening_another_and_never_span_two():
    scene = Scene(node("n", gpus=2))
    for name, milli in (("a", 600), ("b", 600), ("c", 400), ("d", 500), ("e", 400)):
        scene.gang(name, [shape(share=Share(milli))])
    scene.decide()
    cards = {name: pod.devices for name, pod in scene.pods.items()}
    assert cards == {"a-0": (0,), "b-0": (1,), "c-0": (0,), "d-0": (), "e-0": (1,)}


def test_a_shared_card_is_not_a_free_one_until_its_last_sharer_leaves():
    scene = Scene(node("n", gpus=1, gpu_mib=81559))
    scene.gang("halves", [shape(share=Share(milli=500)), shape(share=Share(mib=40780))])
    scene.gang("whole", [shape(1)])
    assert len(scene.decide()) == 2

    scene.delete("halves-0", "halves-1")
    assert list(scene.decide()) == ["whole-0"]


def test_shares_wait_where_nodes_cannot_give_them():
    scene = Scene(node("real", shares_gpus=False))
    scene.gang("g", [shape(share=Share(500))])
    assert scene.decide() == {}
    assert "1 node unable to share GPUs" in str(scene.reason("g"))


def test_a_gpu_model_is_a_hard_constraint():
    scene = Scene(node("a", gpu_model="T4"), node("b", gpu_model="V100"))
    scene.gang("v", [shape(1, nodes=NodeRules(gpu_models=("P100", "V100")))])
    scene.gang("h", [shape(1, nodes=NodeRules(gpu_models=("H100",)))])
    assert scene.decide() == {"v-0": "b"}
    assert "2 nodes without GPU model H100" in str(scene.reason("h"))


def half_used(*others):
    """Packing alone would choose `a`."""
    scene = Scene(node("a"), *others)
    scene.pod("x", shape(1), node="a")
    return scene


def test_preferred_node_affinity_outranks_packing():
    scene = half_used(node("b", labels={"disk": "fast"}), node("c", labels={"disk": "ok"}))
    likes = [(w, (Requirement("disk", Operator.IN, (v,)),)) for w, v in ((90, "fast"), (5, "ok"))]
    scene.gang("g", [shape(4, nodes=NodeRules(preferences=tuple(likes)))] * 3)
    assert scene.decide_counts() == {"b": 2, "c": 1}


def test_a_soft_taint_makes_a_node_the_last_resort():
    scene = Scene(node("a", taints=(Taint("old", "", Effect.PREFER_NO_SCHEDULE),)), node("b"))
    scene.pod("x", shape(1), node="a")
    scene.gang("g", [shape(4)] * 3)
    assert scene.decide_counts() == {"b": 2, "a": 1}


def test_preferred_pod_terms_count_in_both_directions():
    scene = half_used(node("b"), node("c"))
    scene.pod("cache", shape(), node="b")
    scene.pod("host", shape(terms=(near("guest", "host", weight=10),)), node="c")
    scene.gang("fan", [shape(1, terms=(near("cache", "host", weight=10),))])
    scene.gang("guest", [shape(1)])
    assert scene.decide() == {"fan-0": "b", "guest-0": "c"}


def test_soft_rules_spread_a_gang_but_never_block_it():
    soft_spread = Spread(selecting("job", "g"), "host", required=False)
    for rule in ({"terms": (apart("g", weight=1),)}, {"spreads": (soft_spread,)}):
        scene = half_used(node("b"))
        scene.gang("g", [shape(1, **rule)] * 4)
        assert scene.decide_counts() == {"a": 2, "b": 2}


def test_a_share_leaves_the_gap_that_others_ask_for():
    """The tighter gap would be left too small for anything seen, and the wider one fills."""
    scene = Scene(*(node(name, gpus=1) for name in ("a", "b", "c", "d")))
    for name, (host, milli) in enumerate([("a", 600), ("b", 300), ("c", 400), ("c", 400)]):
        scene.pod(str(name), shape(share=Share(milli)), node=host, devices=(0,))
    scene.gang("g", [shape(share=Share(300))])
    assert scene.decide() == {"g-0": "b"}


def test_a_pod_that_takes_any_model_spares_the_one_that_others_need():
    scene = Scene(node("a", gpu_model="T4"), node("b", gpu_model="V100"))
    picky = shape(share=Share(500), nodes=NodeRules(gpu_models=("T4",)))
    scene.pod("x", picky, node="a", devices=(0,))
    scene.pod("y", shape(1), node="b")
    scene.gang("any", [shape(1)])
    assert scene.decide() == {"any-0": "b"}
