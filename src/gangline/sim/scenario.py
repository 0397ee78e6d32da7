"""What is to be simulated: jobs from manifests, a trace or a recording, and their cluster."""

import gc
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gangline.errors import InputError
from gangline.inputs.cluster import FakeCluster, GrowingPool, fake_cluster
from gangline.inputs.documents import read_documents
from gangline.inputs.moments import parse_date, seconds_of
from gangline.model.explanation import listed
from gangline.model.facts import Fact, GrowablePool, Node
from gangline.model.memory import Memory
from gangline.model.policy import DEFAULT_QUEUE, Policy, Queue
from gangline.model.predictions import EndedRun
from gangline.records.history import History, Step
from gangline.records.snapshot import Snapshot
from gangline.records.sources import is_recording, open_recording
from gangline.sim.autoscaler import NodeGroup
from gangline.sim.dates import first_day, unmet_reservations
from gangline.sim.manifests.load import LoadedManifests
from gangline.sim.manifests.source import Manifests
from gangline.sim.recordings.source import Setting, recorded_jobs
from gangline.sim.recordings.split import Recording, take_apart
from gangline.sim.restarts import FROM_NOTHING, Restarts
from gangline.sim.simulation import TRACE, Feed, Simulation, Source
from gangline.sim.traces import TraceJob, read_trace

Progress = Callable[[float], None]


@dataclass
class Scenario:
    """The jobs, cluster and policy of one simulation."""

    recording: Recording
    """The recorded gangs and their cluster. For manifests or a trace, just the cluster."""
    policy: Policy = field(default_factory=Policy)
    growable: Sequence[GrowablePool] = ()
    memory: Memory | None = None
    manifests: Manifests | None = None
    trace: list[TraceJob] = field(default_factory=list)
    until: float = math.inf
    preemptible: bool = False
    movable: bool = False
    restarts: Restarts = FROM_NOTHING
    epoch: float | None = None
    """The date of time 0, if the jobs or the user tell."""
    notes: list[str] = field(default_factory=list)
    groups: list[NodeGroup] = field(default_factory=list)
    """The pools that do grow. Of those in `growable`, the engine is only told."""
    primer: Sequence[EndedRun] = ()
    estimate_every: int | None = None

    @classmethod
    def of_files(
        cls,
        cluster: FakeCluster,
        manifests: Sequence[Path],
        trace: Path | None,
        *,
        timed: bool = True,
    ) -> "Scenario":
        loaded = LoadedManifests(read_documents(manifests))
        notes = [*map(str, loaded.notes)]
        jobs = read_trace(trace, notes, timed=timed) if trace else []
        spare = cluster.spare_nodes()
        applied = Manifests(loaded, [*cluster.nodes, *spare])
        if not jobs and not any(each.will_run for each in loaded.operators):
            hint = notes[0] if notes else "give manifests with pods, or --trace"
            raise InputError(f"there is nothing to simulate: {hint}")
        # A trace's queues need no manifests, but a manifest overrides the default.
        named = {job.terms.queue for job in jobs} - {"", DEFAULT_QUEUE}
        described = {item.metadata.name for kind, item in loaded.objects if kind.name == "Queue"}
        if described and (others := sorted(named - described)):
            notes.append(f"{trace}: no manifest limits the queues {listed(others)}")
        setting: list[Fact] = [*map(Queue, sorted(named)), *applied.take_setting()]
        is_choosy = any(isinstance(fact, Queue) and fact.namespaces for fact in setting)
        if is_choosy and any(job.namespace == TRACE for job in jobs):
            notes.append(
                f"{trace}: some queues take jobs only from certain namespaces, and a job with "
                f"nothing in the column namespace is in the namespace {TRACE}"
            )
        nodes = {fact.name: fact for fact in setting if isinstance(fact, Node)}
        absent = {node["metadata"]["name"] for node in spare}
        setting = [fact for fact in setting if not (isinstance(fact, Node) and fact.name in absent)]
        return cls(
            Recording(0.0, 0.0, [], [(0.0, setting)]),
            manifests=applied,
            trace=jobs,
            epoch=jobs[0].epoch if jobs else None,
            notes=notes,
            groups=[node_group(pool, nodes) for pool in cluster.growing],
        )

    @classmethod
    def of_recording(
        cls, source: Snapshot | History, primer: Sequence[EndedRun] = ()
    ) -> "Scenario":
        """A scenario that plays a history to its end, or a snapshot until nothing more happens."""
        if isinstance(source, Snapshot):
            recording = take_apart([Step(source.at, [*source.records])])
            first, until, notes = source, math.inf, []
        else:
            recording = take_apart(source.steps())
            first, until, notes = source.first, recording.end, [*source.notes]
            if recording.has_gaps:
                notes.append("the history has gaps: what changed in one is replayed at its end")
        settings = first.settings
        return cls(
            recording,
            settings.policy,
            settings.growable,
            first.memory,
            until=until,
            epoch=0.0,
            primer=primer,
            notes=notes,
        )

    def settle_epoch(self) -> float:
        if self.epoch is None:
            begins = self.manifests.begin_dates if self.manifests else []
            self.epoch = first_day(self.recording.setting[0][1], self.notes, begins)
        return self.epoch

    def play(self, progress: Progress | None = None) -> Simulation:
        """Run the scenario on the virtual clock. This uses it up, so call it only once."""
        simulation, sources = self._prepare()
        recording = self.recording
        feeds: list[Feed] = [Setting(recording.setting[1:], recording.start), *sources]
        with _few_collections():
            simulation.replay(feeds, self.until, progress)
        if self.until < math.inf:
            simulation.now = self.until
        return simulation

    def fill(self) -> Simulation:
        """Offer each request once. No time passes, so every pool is at its largest throughout."""
        self.recording.setting[0][1].extend(node for group in self.groups for node in group.nodes)
        self.groups = []
        simulation, sources = self._prepare()
        simulation.fill(sources)
        return simulation

    def _prepare(self) -> tuple[Simulation, list[Source]]:
        start, setting = self.recording.start, self.recording.setting
        facts = [*self.growable, *(setting[0][1] if setting else ())]
        marks = {"preemptible": self.preemptible, "movable": self.movable}
        epoch = self.settle_epoch()
        self.notes += unmet_reservations(facts, start, epoch)
        simulation = Simulation(
            facts,
            self.policy,
            self.memory,
            marks=[mark for mark, is_on in marks.items() if is_on],
            restarts=self.restarts,
            origin=start,
            epoch=epoch,
            groups=self.groups,
            estimate_every=self.estimate_every,
        )
        simulation.engine.prime(self.primer)
        sources: list[Source] = [*recorded_jobs(self.recording.gangs)]
        if self.manifests:
            sources.append(self.manifests)
        nodes = [fact for fact in facts if isinstance(fact, Node)]
        nodes += (node for group in self.groups for node in group.nodes)
        models = {node.gpu_model for node in nodes}
        for job in self.trace:
            job.cluster_models = models
        return simulation, [*sources, *self.trace]


def node_group(pool: GrowingPool, nodes: Mapping[str, Node]) -> NodeGroup:
    """A cluster file's pool, given the facts of its nodes by name."""
    own = [nodes[name] for name in pool.nodes]
    return NodeGroup(own, pool.least, pool.scale_up_delay, pool.scale_down_delay)


@contextmanager
def _few_collections() -> Iterator[None]:
    """A simulation keeps most of what it makes, so the garbage collector finds little."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000, 10, 100)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def scenario_of(
    paths: Sequence[Path],
    trace: Path | None,
    nodes: int | None,
    cluster: Path | None,
    *,
    timed: bool = True,
    restarts: Restarts = FROM_NOTHING,
    start: str | None = None,
    primer: Sequence[EndedRun] = (),
) -> Scenario:
    """The scenario for a command's arguments. `paths` are manifests, or one recording."""
    recordings = [path for path in paths if is_recording(path)]
    manifests = [path for path in paths if path not in recordings]
    if not recordings:
        scenario = Scenario.of_files(fake_cluster(nodes, cluster), manifests, trace, timed=timed)
    elif len(recordings) > 1:
        raise InputError("give one snapshot or history; a folder stands for all of its files")
    elif manifests or trace or cluster or nodes is not None or not timed:
        raise InputError(f"{recordings[0]} has its own jobs and nodes; `compare` can change those")
    else:
        scenario = Scenario.of_recording(open_recording(recordings[0]))
    scenario.restarts, scenario.primer = restarts, primer
    if start is not None:
        if recordings:
            raise InputError(f"{recordings[0]} has its own dates; leave out --start")
        scenario.epoch = seconds_of(parse_date(start))
    return scenario
