"""A job keeps its place in line while the API server is asked about its pods."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from gangline.dialects.core.amendments import Amendment
from gangline.live.jobs import dry_runs
from gangline.model.blockers import AwaitingDryRun
from tests.support.jobs import kueue_job
from tests.support.manifests import node
from tests.support.world import World
from tests.test_admission_cases import case, suspended


class Asking(dry_runs.DryRuns):
    """The dry run of the job `first` is answered when the test says, and any other at once."""

    def __init__(self, world, tasks):
        self.world, self.answered, self.woken = world, asyncio.Event(), asyncio.Event()
        super().__init__(None, world.reader, tasks, self.woken.set)
        world.reader.store.amendments.is_asking = True

    async def _dry_run(self, question):
        if question.gang.name == "first":
            await self.answered.wait()
        return Amendment()

    def submit(self, *jobs):
        self.world.apply(*map(suspended, jobs))
        self.world.decide()
        return self.review()


@asynccontextmanager
async def room_for_one_job():
    """The template of 8 pods with one GPU is known already."""
    async with asyncio.TaskGroup() as tasks:
        asking = Asking(World(*case("kueue-queues")), tasks)
        await asking.submit(kueue_job("known", 8, 1))
        asking.world.delete("Job", "known")
        asking.world.apply(node("n"))
        try:
            yield asking
        finally:
            asking.answered.set()


@pytest.mark.parametrize("pods", [8, 2], ids=["a-known-template", "a-quicker-answer"])
@pytest.mark.parametrize("is_together", [True, False], ids=["in-one-pass", "in-the-next"])
async def test_a_later_job_does_not_take_the_room_meanwhile(pods, is_together, monkeypatch):
    monkeypatch.setattr(dry_runs, "_TOGETHER_SECONDS", 60)
    first, second = kueue_job("first", 1, 8), kueue_job("second", pods, 8 // pods)
    async with room_for_one_job() as asking:
        slow = asking.submit(first, second) if is_together else asking.submit(first)
        if not is_together and (quick := asking.submit(second)):
            await quick
        asking.world.decide()
        assert asking.world.reason("second") == AwaitingDryRun()
        asking.answered.set()
        await slow
        asking.world.decide()
        assert asking.world.admitted == {"first": 1}


async def test_an_answer_that_does_not_come_soon_holds_up_only_its_own_job(monkeypatch):
    monkeypatch.setattr(dry_runs, "_PATIENCE_SECONDS", 60)
    async with room_for_one_job() as asking:
        asking.submit(kueue_job("first", 1, 8))
        asking.submit(kueue_job("second", 8, 1))
        asking.woken.clear()
        await asking.woken.wait()
        asking.world.decide()
        assert asking.world.admitted == {"second": 8}
        assert asking.world.reason("first") == AwaitingDryRun()
