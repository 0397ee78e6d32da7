"""Scenarios with movable jobs, against the referee."""

from collections import Counter

import pytest

from tests.referee.forms import FORMS, WHOLE
from tests.referee.match import Match
from tests.referee.scenarios import Author
from tests.referee.test_referee import FIRST, SCENARIOS


@pytest.mark.slow
@pytest.mark.timeout(400 + SCENARIOS)
def test_moves_are_whole_and_needed():
    seen = Counter()
    for seed in range(FIRST, FIRST + SCENARIOS // 3):
        scenario, form = Author(seed).fragments(), FORMS[seed % len(FORMS)]
        match = Match(scenario, form if form.can_say(scenario) else WHOLE, seen)
        match.log.append(f"seed {seed}, {scenario.backfills=}, {scenario.victims_linger=}")
        match.run()
    print(dict(seen))
    assert seen["moves completed"] >= seen["moves"] * 0.9 > SCENARIOS / 60
