"""Job traces: Gangline's own CSV, Slurm's sacct, Alibaba's pod lists and Microsoft's job lists."""

import math
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.parsing import checked_size
from gangline.dialects.framework.terms import parse_movable, parse_preemptible, parse_time_limit
from gangline.dialects.framework.topology import on_one_gpu_model
from gangline.dialects.gpus.models import read_choice
from gangline.errors import InputError
from gangline.inputs import sacct
from gangline.inputs.moments import could_be_day_numbers
from gangline.inputs.slurm import mig_profile
from gangline.inputs.tables import Calendar, Row, Table, find_table, plain_number
from gangline.inputs.text import read_text
from gangline.model.decisions import Admit, Placement, Stop
from gangline.model.facts import (
    MAX_GANG_PODS,
    Fact,
    Gang,
    GangGone,
    GangKey,
    Pod,
    PodGone,
    Stage,
    Terms,
)
from gangline.model.predictions import family_of
from gangline.model.quantity import (
    CPU,
    GPU,
    MAX_AMOUNT,
    MEMORY,
    MIB,
    PODS,
    parse_amount,
    parse_span,
)
from gangline.model.shape import NodeRules, Shape, Share, intern, resources
from gangline.sim.idle import Spells, idle_from, is_for_idleness
from gangline.sim.simulation import TRACE, Outcome

MAX_PODS = 5_000_000
_GPUS_PER_POD = 8
_COUNT_AFTER = 10_000
_PARTS_OF_A_MIG_CARD = 7
_NAMESPACE = re.compile("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_SPELLINGS = dict.fromkeys(("yes", "y", "1"), "true") | dict.fromkeys(("no", "n", "0"), "false")
_OWN_COLUMNS = {
    "",
    "job",
    "submit",
    "duration",
    "gpus",
    "pods",
    "min_pods",
    "cpu",
    "memory",
    "gpu_model",
    "priority",
    "queue",
    "namespace",
    "user",
    "time_limit",
    "preemptible",
    "movable",
    "checkpoint",
    "idle_after",
}


@dataclass(slots=True, eq=False)
class TraceJob:
    """One row of a trace, as a source whose pods all exist from its submission."""

    name: str
    line: int
    submitted: float
    duration: float
    pods: list[tuple[Shape, int]]
    priority: int = 0
    minimum: int = 0
    """The fewest pods that the job can start with. 0 means all of them."""
    terms: Terms = field(default_factory=Terms)
    idle_after: float = math.inf
    """How long after its start a pod has done its work, and only holds its GPUs."""
    deadline: float = math.inf
    checkpoint: float | None = None
    epoch: float | None = None
    """The date from which `submitted` counts, if the trace has dates."""
    namespace: str = TRACE
    title: str | None = None
    """What its user called it, if `name` is only an ID."""
    is_complete: bool = True
    """Whether `duration` is how long its work took, and not only how long it was seen to run."""
    cluster_models: Collection[str] = ()
    """Every GPU model that the simulated cluster has, or may come to have."""
    _done_when_evicted: frozenset[str] = frozenset()
    _unfinished: int = 0
    _ended: list[str] = field(default_factory=list)
    _facts: list[Fact] | None = None

    @property
    def size(self) -> int:
        return sum(count for _, count in self.pods)

    def changes(self) -> list[Fact]:
        facts = list(self._submit()) if self._facts is None else self._facts
        self._facts = []
        return facts

    def start(self, placement: Placement, now: float) -> float:
        self._emit(replace(placement.pod, node=placement.node, stage=Stage.READY))
        return self.duration

    def idle_spells(self, pod: Pod) -> Spells:
        return idle_from(self.idle_after)

    def end(self, pod: Pod, now: float, outcome: Outcome) -> list[Pod]:
        """End a pod. An evicted one is made again."""
        assert pod.gang
        if outcome is Outcome.EVICTED and pod.uid not in self._done_when_evicted:
            self._emit(PodGone(pod.uid), pod.remade(f"{pod.uid}+"))
            return []
        self._ended.append(pod.uid)
        self._emit(replace(pod, stage=Stage.SUCCEEDED))
        self._unfinished -= 1
        if not self._unfinished:
            self._emit(*map(PodGone, self._ended), GangGone(pod.gang))
        return []

    def admit(self, admit: Admit, now: float) -> None:
        """Do nothing: a trace's job is never suspended."""

    def stop(self, stop: Stop, now: float) -> list[Pod]:
        if is_for_idleness(stop):  # The job has no work left.
            self._done_when_evicted = frozenset(pod.uid for pod in stop.pods)
        return []

    def job_name(self, pod: Pod) -> str:
        return self.name

    def gang_name(self, gang: GangKey) -> str:
        return self.name

    def expire(self, now: float) -> list[str]:
        return []

    def gang(self) -> Gang:
        # Jobs submitted in the same second keep the order of the file.
        key = GangKey(self.namespace, f"{self.line:09}")
        return Gang(
            key,
            self.minimum or self.size,
            (),
            self.priority,
            self.submitted,
            terms=self.terms,
            family=family_of(self.name if self.title is None else self.title),
        )

    def _submit(self) -> Iterator[Fact]:
        gang, self._unfinished = self.gang(), self.size
        yield on_one_gpu_model(gang) if self.size > 1 and self._has_choice_of_model() else gang
        shapes = (shape for shape, count in self.pods for _ in range(count))
        for index, shape in enumerate(shapes):
            uid, name = f"{self.line}.{index}", f"{self.name}-{index}"
            yield Pod(uid, self.namespace, name, shape, gang=gang.key)

    def _has_choice_of_model(self) -> bool:
        """Keeping pods to one model is a pod affinity, which is slow, so it must be needed."""
        choice = self.pods[0][0].nodes.gpus
        return bool(choice and choice.wanted and sum(map(choice.accepts, self.cluster_models)) > 1)

    def _emit(self, *facts: Fact) -> None:
        assert self._facts is not None
        self._facts += facts


def read_trace(path: Path, notes: list[str], *, timed: bool) -> list[TraceJob]:
    """The jobs of a trace, with warnings added to `notes`. Unless `timed`, it may lack times."""
    table = find_table(path, read_text(path), [_OWN, *_PUBLISHED, *sacct.LAYOUTS])
    if not table:
        raise InputError(
            f"{path}:1: no header of a known trace; use the columns job,submit,duration,gpus, "
            "the output of Slurm's sacct -P, an Alibaba pod list or a Microsoft ITP job list"
        )
    calendar = Calendar(table, "submit") if table.layout is _OWN else None
    if is_slurms := table.layout in sacct.LAYOUTS:
        read = ((each.row, _slurm(each)) for each in sacct.read_sacct(table, notes))
    else:
        convert = partial(_own, calendar) if calendar else _PUBLISHED[table.layout]
        read = ((row, convert(row)) for row in table.rows())
    jobs = []
    lines: dict[str, int] = {}
    pods = 0
    for row, job in read:
        _read_added_columns(row, job)
        if timed and job.duration == math.inf:
            raise row.error("this list has no times to replay; add --fill")
        if (first := lines.setdefault(job.name, row.line)) != row.line:
            raise row.error(f"job {job.name} is on line {first} too; rename one")
        if (pods := pods + job.size) > MAX_PODS:
            raise _too_long(path, row.line)
        jobs.append(job)
        # Not before, so that an early mistake is told at once.
        if len(jobs) == _COUNT_AFTER and not is_slurms:
            _count_ahead(table)
    if not jobs:
        raise InputError(f"{path}: there is no job under the header")
    if is_slurms or (calendar and calendar.has_dates):
        origin = min(job.submitted for job in jobs)
        for job in jobs:
            job.submitted, job.epoch = job.submitted - origin, origin
    if calendar and (unread := sorted(set(table.names) - _OWN_COLUMNS)):
        notes.append(f"{path}: the columns {', '.join(unread)} are not read")
    if calendar and could_be_day_numbers(job.submitted for job in jobs):
        notes.append(
            f"{path}: submit is read as seconds; if these are a spreadsheet's day numbers, "
            "format the column as dates"
        )
    return jobs


def _count_ahead(table: Table) -> None:
    """Refuse a trace with too many pods from one column, since whole rows would take minutes."""
    is_microsofts = "job_id" in table.layout
    column = "num_gpu" if is_microsofts else "pods" if table.layout is _OWN else None

    @lru_cache(maxsize=4096)
    def size(cell: str) -> int:
        number = math.ceil((plain_number(cell) or 1) / (_GPUS_PER_POD if is_microsofts else 1))
        return number if number <= MAX_GANG_PODS else 1  # Its row gets an error of its own.

    pods = 0
    for line, cell in table.cells(column):
        if (pods := pods + size(cell)) > MAX_PODS:
            raise _too_long(table.path, line)


def _too_long(path: Path, line: int) -> InputError:
    return InputError(f"{path}:{line}: the trace passes {MAX_PODS:,} pods here; split it")


def _own(calendar: Calendar, row: Row) -> TraceJob:
    cells = row.cells
    gpus = row.number("gpus")
    if gpus > 1 and not gpus.is_integer():
        raise row.error(f"gpus is {gpus:g}; give a whole number, or a fraction below 1")
    pods = _checked(row, row.whole("pods", default=1))
    minimum = row.whole("min_pods", default=pods)
    if not 1 <= minimum <= pods:
        raise row.error(f"{minimum} of {pods} pods make no gang; pods and min_pods start at 1")
    amounts = {r: row.parse(r, partial(parse_amount, r)) for r in (CPU, MEMORY) if cells.get(r)}
    priority = row.parse("priority", _integer) if cells.get("priority") else 0
    milli = max(round(1000 * gpus), 1) if gpus > 0 else 0
    shape = _shape(amounts, milli, models=cells.get("gpu_model", ""))
    submit, duration = calendar.seconds(row), row.parse("duration", parse_span)
    terms = Terms(
        cells.get("queue", ""),
        cells.get("user", ""),
        row.parse("time_limit", lambda text: parse_time_limit(str(parse_span(text))))
        if cells.get("time_limit")
        else None,
        preemptible=_truth(row, "preemptible", parse_preemptible),
    )
    job = TraceJob(
        row.text("job"), row.line, submit, duration, [(shape, pods)], priority, minimum, terms
    )
    if cells.get("idle_after"):
        job.idle_after = row.parse("idle_after", parse_span)
    return job


def _slurm(job: sacct.SlurmJob) -> TraceJob:
    """A pod for each of the job's nodes. GPUs that do not divide evenly go to the first pods."""
    nodes, gpus, cpus, memory = job.allocation
    amounts = {CPU: 1000 * cpus // _checked(job.row, nodes), MEMORY: memory // nodes}
    each, rest = divmod(gpus.number, nodes)
    pods = [
        (_slurm_shape(amounts, number, gpus.type), count)
        for number, count in ((each + 1, rest), (each, nodes - rest))
        if count
    ]
    return TraceJob(
        job.id,
        job.row.line,
        job.submitted,
        job.duration,
        pods,
        terms=Terms(job.queue, job.user, job.limit),
        title=job.name,
        is_complete=job.is_complete,
    )


def _slurm_shape(amounts: dict[str, int], gpus: int, gpu_type: str) -> Shape:
    milli = 1000 * gpus
    if profile := mig_profile(gpu_type):
        milli = milli * int(profile[0]) // _PARTS_OF_A_MIG_CARD
        milli = milli if milli < 1000 else 1000 * math.ceil(milli / 1000)
    # Each site names its own types, such as a100_80gb, so only the model in a name is kept.
    words = re.split("[-_]", gpu_type.lower().removesuffix(profile))
    model = next((word for word in words if re.fullmatch("[a-z]{1,2}[0-9]+[a-z]?", word)), "")
    return _shape(amounts, milli, models=model or " ".join(words))


def _alibaba(row: Row) -> TraceJob:
    gpus, milli = row.whole("num_gpu"), row.whole("gpu_milli")
    if gpus and (not 0 < milli <= 1000 or (gpus > 1 and milli < 1000)):
        raise row.error(f"gpu_milli is {milli}; give 1 to 1000, and 1000 for several GPUs")
    amounts = {CPU: row.whole("cpu_milli"), MEMORY: row.whole("memory_mib") * MIB}
    shape = _shape(amounts, gpus * milli, products=row.cells.get("gpu_spec", ""))
    submit, duration = 0.0, math.inf
    if "creation_time" in row.cells:
        submit = row.number("creation_time")
        # The time that a pod spent waiting in Alibaba's cluster is not work.
        began = row.number("scheduled_time") if row.cells.get("scheduled_time") else submit
        if (duration := row.number("deletion_time") - began) < 0:
            raise row.error("deletion_time is before the pod began; correct it")
    return TraceJob(row.text("name"), row.line, submit, duration, [(shape, 1)])


def _microsoft(submit_column: str, row: Row) -> TraceJob:
    full, rest = divmod(row.whole("num_gpu"), _GPUS_PER_POD)
    pods = [(_shape({}, 1000 * _GPUS_PER_POD), _checked(row, full))]
    if rest or not full:
        pods.append((_shape({}, 1000 * rest), 1))
    submit, duration = row.number(submit_column), row.number("duration")
    terms = Terms(submitter=row.cells.get("user", ""))
    return TraceJob(row.text("job_id"), row.line, submit, duration, pods, terms=terms)


_OWN = ("job", "submit", "duration", "gpus")
_PUBLISHED: dict[Collection[str], Callable[[Row], TraceJob]] = {
    ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"): _alibaba,
    ("job_id", "submission_time", "duration", "num_gpu"): partial(_microsoft, "submission_time"),
    ("job_id", "submit_time", "duration", "num_gpu"): partial(_microsoft, "submit_time"),
}


def _shape(
    amounts: dict[str, int], gpu_milli: int, *, models: str = "", products: str = ""
) -> Shape:
    """`models` are names as `run --gpu-model` takes them, and `products` are whole labels."""
    gpus, part = divmod(gpu_milli, 1000)
    amounts = {name: min(amount, MAX_AMOUNT) for name, amount in amounts.items()}
    exact = tuple(sorted({product.strip() for product in products.split("|")} - {""}))
    choice = read_choice({keys.GPU_MODELS: models.replace("|", ",")} if models else {}, ())
    return intern(
        Shape(
            resources(amounts | {GPU: gpus, PODS: 1}),
            share=Share(milli=part) if part else None,
            nodes=NodeRules(gpu_models=exact, gpus=choice) if gpu_milli else NodeRules(),
        )
    )


def _checked(row: Row, pods: int) -> int:
    try:
        return checked_size(pods)
    except InputError as error:
        raise row.error(str(error)) from error


def _read_added_columns(row: Row, job: TraceJob) -> None:
    """Read the columns that may be added to a trace of any format."""
    if namespace := row.cells.get("namespace"):
        if not _NAMESPACE.fullmatch(namespace):
            raise row.error(
                f"namespace is {namespace!r}; use lower-case letters, digits and dashes"
            )
        job.namespace = namespace
    if (movable := _truth(row, "movable", parse_movable)) is not None:
        job.terms = replace(job.terms, movable=movable)
    if row.cells.get("checkpoint"):
        job.checkpoint = row.parse("checkpoint", parse_span)


def _truth(row: Row, column: str, parse: Callable[[str], bool]) -> bool | None:
    if not row.cells.get(column):
        return None
    return row.parse(column, lambda text: parse(_SPELLINGS.get(text.lower(), text)))


def _integer(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,10}", text):
        raise InputError(f"{text!r} is not a whole number of up to 10 digits")
    return int(text)
