"""A large job is not starved, whatever it is short of, and what is kept for it wastes nothing."""

import pytest

from gangline.model.quantity import PODS
from gangline.model.shape import NodeRules, Shape, resources
from tests.referee.forms import FORMS
from tests.support.facts import Scene, apart, node, queue, shape


def units(form, number):
    requests, fields, choice = form.needs({"gpu": number})
    return Shape(resources(requests | {PODS: 1}), nodes=NodeRules(gpus=choice), **fields)


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.name)
def test_a_large_job_starts_when_those_before_it_end_in_every_form_of_gpu(form):
    scene = Scene(form.node("n", {"gpu": 4, "cpu": 64, "memory": 64}))
    for index in range(4):
        scene.gang(f"early{index}", [units(form, 1)], time_limit=450)
    assert len(scene.decide(confirm=False)) == 4
    scene.gang("big", [units(form, 4)], time_limit=450)
    for index in range(8):
        scene.gang(f"late{index}", [units(form, 1)], time_limit=450)
    bound = []
    for index in range(4):
        scene.delete(f"early{index}-0")
        bound.append(list(scene.decide(100 * (index + 1), confirm=False)))
    assert bound == [[], [], [], ["big-0"]]


@pytest.mark.parametrize(
    ("big_shuns", "small_shuns"), [("small", ""), ("", "big"), ("small", "big")]
)
def test_later_jobs_do_not_take_the_spare_gpus_of_a_node_where_they_would_repel_a_gang(
    big_shuns, small_shuns
):
    def add_small(name, **on):
        rules = (apart(small_shuns),) if small_shuns else ()
        scene.gang(name, [], minimum=1, time_limit=450)
        scene.pod(name, shape(2, on=on, terms=rules), name, labels={"job": "small"})

    scene = Scene(*map(node, "ab"))
    for name in "ab":
        add_small(f"on-{name}", host=name)
    assert len(scene.decide()) == 2
    rules = (apart("big"), apart(big_shuns)) if big_shuns else (apart("big"),)
    scene.gang("big", [shape(2, terms=rules)] * 2)
    add_small("later")
    scene.delete("on-a")
    assert scene.decide(100) == {}
    scene.delete("on-b")
    assert sorted(scene.decide(200)) == ["big-0", "big-1"]


@pytest.mark.parametrize(("second", "starts"), [(8, True), (12, False)])
def test_reserved_quota_counts_what_will_be_freed_before_it_is_due(second, starts):
    scene = Scene(*map(node, "abcd"), queue("team", cap=12))
    for name, gpus in {"first": 8, "second": second, "third": 8}.items():
        scene.gang(name, [shape(4)] * (gpus // 4), queue="team", time_limit=3600)
    assert sorted(scene.decide()) == ["first-0", "first-1"]
    scene.gang("endless", [shape(1)], queue="team")
    assert bool(scene.decide(30)) is starts
    scene.finish("first")
    assert sorted(scene.decide(3000)) == [f"second-{index}" for index in range(second // 4)]
