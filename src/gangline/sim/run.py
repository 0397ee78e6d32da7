"""One simulation, from files to a report."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TextIO

from gangline.dialects.objects import Json
from gangline.errors import InputError
from gangline.inputs.documents import read_documents
from gangline.model import replace
from gangline.model.explanation import listed
from gangline.model.facts import Fact, GrowablePool
from gangline.model.policy import DEFAULT_QUEUE, Order, Policy, Queue
from gangline.sim.contents import Contents
from gangline.sim.manifests import Manifests
from gangline.sim.report import Report, summarise, write_placements
from gangline.sim.simulation import Simulation, Source
from gangline.sim.traces import read_trace


def simulate(
    nodes: list[Json],
    manifests: Sequence[Path] = (),
    trace: Path | None = None,
    *,
    policy: Policy | None = None,
    growable: Sequence[GrowablePool] = (),
    fill: bool = False,
    preemptible: bool = False,
    placements: Path | None = None,
) -> Report:
    contents = Contents(read_documents(manifests))
    notes = [*map(str, contents.notes)]
    jobs = read_trace(trace, notes, timed=not fill) if trace else []
    applied = Manifests(contents, nodes)
    sources: list[Source] = [applied, *jobs]
    if not jobs and not any(each.will_run for each in contents.workloads):
        hint = notes[0] if notes else "give manifests with pods, or --trace"
        raise InputError(f"there is nothing to simulate: {hint}")
    if placements:
        with _writing(placements, "a"):  # Fail before the run, which may be long.
            pass

    # A trace's queues need no manifests, and those that have one are replaced by it.
    named = {job.terms.queue for job in jobs} - {"", DEFAULT_QUEUE}
    described = {item.metadata.name for kind, item in contents.objects if kind.name == "Queue"}
    if described and (others := sorted(named - described)):
        notes.append(f"{trace}: no manifest limits the queues {listed(others)}")
    facts: list[Fact] = [*map(Queue, sorted(named)), *growable]
    facts += applied.nodes
    policy = policy or Policy()
    if fill:
        policy = replace(policy, order=Order.GREEDY, eviction=False)
    simulation = Simulation(facts, policy, preemptible=preemptible)
    if fill:
        simulation.fill(sources)
    else:
        simulation.replay(sources)
    if placements:
        with _writing(placements, "w") as file:
            write_placements(simulation.runs, file)
    return summarise(simulation, notes, filled=fill)


@contextmanager
def _writing(path: Path, mode: Literal["a", "w"]) -> Iterator[TextIO]:
    try:
        with path.open(mode, encoding="utf-8", newline="") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from error
