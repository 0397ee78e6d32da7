"""The patches that suspend a batch Job."""

import msgspec
import pytest

from gangline.dialects.jobs.job import BatchJob, JobObject
from tests.support.manifests import job
from tests.support.world import World


@pytest.mark.parametrize(
    ("note", "patch"),
    [("4", {"parallelism": 4}), ("9" * 5000, {"parallelism": 2})],
    ids=["4", "long"],
)
def test_a_suspended_job_gets_back_only_a_size_that_it_can_have_had(note, patch):
    world = World(job("j", 2, annotations={"gangline.dev/parallelism": note}))
    (item,) = world.reader.store.all(BatchJob.kind)
    assert BatchJob().switched(item, suspend=True)["spec"] == {"suspend": True, **patch}


def test_a_minimum_on_the_pod_template_keeps_a_job_from_being_a_sweep():
    manifest = job("j", 4)
    manifest["spec"]["completions"] = 12
    assert BatchJob().is_sweep(msgspec.convert(manifest, JobObject))
    manifest["spec"]["template"]["metadata"] = {"annotations": {"gangline.dev/min-pods": "4"}}
    assert not BatchJob().is_sweep(msgspec.convert(manifest, JobObject))
