"""The worked example in docs/queues.md, row by row."""

import pytest

from gangline.model.quantity import CPU, GPU
from tests.support.facts import Scene, node, queue, shape


@pytest.mark.parametrize(
    ("jobs", "started", "evicted"),
    [
        ([(8, 8)], 1, 1),
        ([(8, 24)], 1, 1),
        ([(12, 0)], 0, 0),
        ([(8, 40)], 0, 0),
        ([(8, 16), (0, 16)], 1, 1),
    ],
)
def test_what_serving_gets(jobs, started, evicted):
    scene = Scene(node("n", 16), queue("serving", {GPU: 8000, CPU: 16_000}), queue("research", 8))
    for name in "abc":
        scene.gang(name, [shape(4, 20)], queue="research")
    scene.decide()
    bound = {}
    for number, (gpus, cpus) in enumerate(jobs):
        scene.gang(f"job{number}", [shape(gpus, cpus)], queue="serving")
        bound |= scene.settle(now=1 + number)
    assert (len(bound), len(scene.evicted)) == (started, evicted)
