"""The engine against the referee. GANGLINE_TEST_SCENARIOS says how many scenarios to play."""

from tests.referee.forms import FORMS, WHOLE
from tests.referee.match import Match
from tests.referee.scenarios import Author


def play(seed, seen):
    author = Author(seed)
    scenario = author.stream() if seed % 8 == 0 else author.sharing()
    form = FORMS[seed % len(FORMS)]
    form = form if form.can_say(scenario) else WHOLE
    match = Match(scenario, form, seen)
    match.log.append(
        f"seed {seed}, {form.name}, backfills {scenario.backfills}, lingers {scenario.victims_linger}, flavors {scenario.cluster.by_flavor}"
    )
    match.run()
