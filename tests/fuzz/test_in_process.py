"""The fuzzer's objects through the dialects, the engine and the status writers."""

import os

import pytest

from gangline.dialects.core import keys
from tests.fuzz.damage import paths_in
from tests.fuzz.fuzzer import ALL_KINDS, Fuzzer
from tests.fuzz.in_process import InProcess
from tests.fuzz.vocabulary import KEYS

SEED = int(os.environ.get("GANGLINE_TEST_FUZZ_SEED", "1"))
OBJECTS = int(os.environ.get("GANGLINE_TEST_FUZZ_OBJECTS", "200"))


def test_the_fields_and_keys_are_found_in_the_source():
    (job,) = (kind for kind in ALL_KINDS if kind.resource == "jobs.batch.volcano.sh")
    paths = {".".join(step.name for step in path) for path in paths_in(job.fields)}
    assert "spec.tasks.[].template.spec.topologySpreadConstraints.[].maxSkew" in paths
    assert {keys.TIME_LIMIT, "kueue.x-k8s.io/podset-slice-size", "volcano.sh/task-index"} <= {*KEYS}


@pytest.mark.timeout(400 + OBJECTS)
def test_no_object_raises_an_error_or_gives_a_fact_that_cannot_be_stored(caplog):
    world = InProcess()
    fuzzer = Fuzzer(SEED, world, giants=0.2)
    fuzzer.furnish()
    while fuzzer.accepted.total() < OBJECTS:
        for _ in range(20):
            for _ in range(5):
                fuzzer.step()
            world.run_pass()
        world.look()
        fuzzer.remove_giants()
    assert "internal error" not in caplog.text
    assert set(+fuzzer.accepted) == set(ALL_KINDS)
    assert world.decided["Bind"] and world.decided["Wait"]
