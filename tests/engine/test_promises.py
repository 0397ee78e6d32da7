"""The design's promises, through random histories."""

import os
from collections import Counter

import pytest

from tests.engine.sharing_trial import SharingTrial
from tests.engine.trial import Trial

SEEDS = int(os.environ.get("GANGLINE_TEST_SEEDS", "30"))

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400 + 20 * SEEDS)]


def run_all(trial):
    """Returns the kinds of event that came up often enough to have been tested."""
    seen = Counter()
    for seed in range(SEEDS):
        try:
            trial(seed, seen).run(steps=120)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    return {kind for kind, times in seen.items() if times > SEEDS / 10}


def test_the_promises_hold_for_gangs_and_placement():
    seen = run_all(Trial)
    assert seen >= {"starts", "head starts", "additions", "holds", "releases"}
    assert seen >= {"exhaustive searches", "domains", "claims"}


def test_the_promises_hold_with_queues_evictions_and_time():
    seen = run_all(SharingTrial)
    assert seen >= {"PRIORITY", "GUARANTEE", "FAIR_SHARE", "RESERVATION", "TimeUp", "QueueClosed"}
    assert seen >= {"shrinkings", "preemptors served", "restarts"}
    assert seen >= {"OverQuota", "Reserved", "Behind", "QuotaReserved"}
