"""The engine against the referee. docs/contributing.md says how to play more scenarios."""

import os
from collections import Counter

import pytest

from tests.referee.forms import FORMS, WHOLE
from tests.referee.match import Match
from tests.referee.scenarios import Author

FIRST = int(os.environ.get("GANGLINE_TEST_FIRST_SCENARIO", "0"))
SCENARIOS = int(os.environ.get("GANGLINE_TEST_SCENARIOS", "600"))


def play(seed, seen, *, with_rules=False):
    author = Author(seed)
    story = {0: author.stream, 1: author.outage}.get(seed % 8, author.sharing)
    scenario = author.ruled() if with_rules else story()
    form = FORMS[seed % len(FORMS)]
    form = form if form.can_say(scenario) else WHOLE
    match = Match(scenario, form, seen)
    match.log.append(f"seed {seed}, {form.name}, {scenario.backfills=}, {scenario.victims_linger=}")
    match.run()


@pytest.mark.slow
@pytest.mark.timeout(400 + SCENARIOS)
def test_the_engine_does_what_the_rules_say():
    seen = Counter()
    for seed in range(FIRST, FIRST + SCENARIOS):
        play(seed, seen)
    print(dict(seen))
    assert seen.keys() >= {
        "judged for a new gang",
        "judged for elastic pods",
        "judged for a replacement",
    }
    assert seen.keys() >= {"evictions for guarantee", "evictions for priority", "chains"}
    assert seen.keys() >= {
        "restarts",
        "drains",
        "failed cards",
        "damaged jobs",
        "reservations kept",
    }
    assert seen["cycles broken"] < SCENARIOS / 25


@pytest.mark.slow
@pytest.mark.timeout(400 + SCENARIOS)
def test_the_engine_keeps_the_rules_of_a_shared_cluster():
    seen = Counter()
    for seed in range(FIRST, FIRST + (SCENARIOS + 1) // 2):
        play(seed, seen, with_rules=True)
    assert seen.keys() >= {"evictions for idle", "evictions for budget", "advance reservations"}


@pytest.mark.parametrize("seed", [3409, 6412, 10693, 10809, 10885, 12949, 13129, 16272])
def test_rare_scenarios_that_the_sample_lacks(seed):
    """Undone admissions, chains of evictions, a vacant reservation, and one set of victims only."""
    seen = Counter()
    play(seed, seen)
    assert seen["waits"]


def test_a_minimum_that_borrows_only_beside_its_own_elastic_pods_is_reclaimed():
    seen = Counter()
    play(561, seen, with_rules=True)
    assert seen["evictions for guarantee"]


@pytest.mark.slow
def test_every_form_of_gpu_gives_the_same_starts():
    """The clusters have one node, since packing may rightly choose other nodes for other forms."""
    compared = 0
    for seed in range(FIRST, FIRST + SCENARIOS // 10):
        author = Author(seed)
        scenario = author.stream(nodes=1) if seed % 8 == 0 else author.sharing(nodes=1)
        scenario.events = [event for event in scenario.events if event[0] != "fail card"]
        expected = Match(scenario, WHOLE).run()
        for form in FORMS[1:]:
            if form.can_say(scenario):
                assert Match(scenario, form).run() == expected, f"seed {seed}, {form.name}"
                compared += 1
    assert compared > SCENARIOS / 4
