"""One simulation, from a scenario to a report."""

from pathlib import Path

from gangline.inputs.text import writing
from gangline.model import replace
from gangline.model.policy import Order
from gangline.sim.report import Report, summarise, write_placements
from gangline.sim.scenario import Progress, Scenario


def report_on(
    scenario: Scenario,
    *,
    fill: bool = False,
    placements: Path | None = None,
    progress: Progress | None = None,
) -> Report:
    if placements:
        with writing(placements, "a"):  # Fail before the run, which may be long.
            pass
    if fill:
        scenario.policy = replace(scenario.policy, order=Order.GREEDY, eviction=False)
    simulation = scenario.fill() if fill else scenario.play(progress)
    if placements:
        with writing(placements) as file:
            write_placements(simulation, file)
    return summarise(simulation, scenario.notes, filled=fill)
