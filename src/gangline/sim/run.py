"""One simulation, from files to a report."""

from collections.abc import Sequence
from pathlib import Path

from gangline.dialects.core.objects import Json
from gangline.inputs.cluster import FakeCluster
from gangline.inputs.text import writing
from gangline.model import replace
from gangline.model.facts import GrowablePool
from gangline.model.policy import Order, Policy
from gangline.sim.report import Report, summarise, write_placements
from gangline.sim.scenario import Progress, Scenario


def simulate(
    nodes: list[Json] | FakeCluster,
    manifests: Sequence[Path] = (),
    trace: Path | None = None,
    *,
    policy: Policy | None = None,
    growable: Sequence[GrowablePool] = (),
    fill: bool = False,
    preemptible: bool = False,
    placements: Path | None = None,
) -> Report:
    cluster = nodes if isinstance(nodes, FakeCluster) else FakeCluster(nodes)
    scenario = Scenario.of_files(cluster, manifests, trace, timed=not fill)
    scenario.policy, scenario.growable = policy or Policy(), growable
    scenario.preemptible = preemptible
    return report_on(scenario, fill=fill, placements=placements)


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
