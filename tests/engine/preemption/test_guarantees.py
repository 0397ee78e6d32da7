"""Whom a guarantee evicts, when there is a choice of models or of pods."""

import pytest

from gangline.model.quantity import GPU
from gangline.model.quota import model_meter
from tests.support.facts import Scene, node, queue, shape


@pytest.mark.parametrize(("by_model", "evicted"), [(True, ["train-0"]), (False, [])])
def test_a_guarantee_of_one_model_beats_a_general_one(by_model, evicted):
    nodes = (node(model, labels={"model": model}, gpu_model=model) for model in ("H100", "A100"))
    owed = {GPU: 8000} | ({model_meter("H100"): 8000} if by_model else {})
    scene = Scene(*nodes, queue("serving", owed), queue("train", guarantee=8))
    scene.gang("train", [shape(8, on={"model": "H100"})], queue="train")
    scene.decide()
    scene.gang("serve", [shape(8, on={"model": "H100"})], queue="serving", priority=1000)
    assert scene.settle(3600) == ({"serve-0": "H100"} if by_model else {})
    assert scene.evicted == evicted


@pytest.mark.parametrize("wanted", "abc")
def test_any_of_an_elastic_gangs_like_pods_may_be_shed(wanted):
    scene = Scene(*map(node, "abc"), queue("owner", guarantee=8), queue("guest"))
    scene.gang("elastic", [shape(8)] * 3, minimum=2, queue="guest")
    on_node = {name: pod for pod, name in scene.decide().items()}
    scene.gang("pinned", [shape(8, on={"host": wanted})], queue="owner")
    assert (scene.settle(10), scene.evicted) == ({"pinned-0": wanted}, [on_node[wanted]])
