"""The patches that suspend a batch Job."""

import pytest

from gangline.dialects.jobs.job import BatchJob
from tests.support.manifests import job
from tests.support.world import World


@pytest.mark.parametrize(
    ("note", "patch"), [("4", {"parallelism": 4}), ("9" * 5000, {})], ids=["4", "long"]
)
def test_a_suspended_job_gets_back_only_a_size_that_it_can_have_had(note, patch):
    world = World(job("j", 2, annotations={"gangline.dev/parallelism": note}))
    (item,) = world.reader.store.all(BatchJob.kind)
    assert BatchJob().switched(item, suspend=True)["spec"] == {"suspend": True, **patch}
