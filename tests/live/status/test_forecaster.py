"""When `serve` forks to work out estimates."""

import asyncio

from gangline.live.status import estimates
from tests.support.facts import Scene, key, node, shape


def test_only_a_gang_that_still_waits_costs_a_fork(monkeypatch):
    scene, forks = Scene(node("n")), []
    forecaster = estimates.Forecaster(scene.engine, lambda: True)

    async def in_child(work):
        forks.append(work)
        return {}

    async def forks_after_a_wait_of(name):
        scene.gang(name, [shape(8)])
        forecaster.note_wait(key(name))
        scene.decide()
        running = asyncio.create_task(forecaster.run())
        for _ in range(5):
            await asyncio.sleep(0)
        running.cancel()
        return len(forks)

    monkeypatch.setattr(estimates, "in_child", in_child)
    monkeypatch.setattr(estimates, "_LEAST_PAUSE", 0)
    assert asyncio.run(forks_after_a_wait_of("started")) == 0
    assert asyncio.run(forks_after_a_wait_of("blocked")) == 1
