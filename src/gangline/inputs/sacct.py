"""The jobs in the output of Slurm's `sacct -P`."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from gangline.errors import InputError
from gangline.inputs.slurm import Gpus, gpus_in_gres, parse_limit, parse_size, parse_time
from gangline.inputs.tables import Calendar, Row, Table
from gangline.model.quantity import counted

LAYOUTS = [("jobid",), ("jobidraw",), ("job_id", "submit")]
"""The columns by which an export's header is known."""
COMMAND = (
    "sacct -a -P -S 2026-01-01 -o JobID,JobName,User,Account,Submit,Start,Elapsed,Timelimit,"
    "AllocTRES,State"
)

# sacct quotes nothing, and these columns can hold its separator.
_FREE_TEXT = ("jobname", "constraints", "comment", "submitline", "workdir", "admincomment")
_RESOURCES = ("alloctres", "reqtres", "allocgres", "reqgres")
_EMPTY = frozenset(("", "unknown", "none", "none assigned", "n/a", "(null)", "invalid"))
_JOB_ID = re.compile(r"[0-9]+(?:_[0-9]+|(_\[.*)|\+[0-9]+)?(\.\S+)?")
_WHOLE_TIME = re.compile(r"([0-9]+-)?[0-9]+:[0-9]+:[0-9]+")
_COUNT = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,3})?)([KM]?)")
_SHORT_STATES = {"PD": "PENDING", "R": "RUNNING", "CA": "CANCELLED", "S": "SUSPENDED"}
_UNDER_WAY = ("RUNNING", "SUSPENDED", "COMPLETING")
_CUT_SHORT = ("NODE_FAIL", "PREEMPTED", "REQUEUED", "RESIZING", "BOOT_FAIL")
# Smaller numbers are not seconds since 1970, which SLURM_TIME_FORMAT=%s gives.
_EARLIEST = 1e8
# Slurm lets a job pass its limit by some minutes while it is being killed.
_OVERRUN = 600


class Allocation(NamedTuple):
    """What a job had, on all of its nodes together. 0 stands for what the export does not give."""

    nodes: int
    gpus: Gpus
    cpus: int
    memory: int


class SlurmJob(NamedTuple):
    """One run of a job, or of a task of an array."""

    row: Row
    id: str
    name: str
    user: str
    queue: str
    submitted: float
    duration: float
    limit: int | None
    allocation: Allocation
    is_complete: bool
    """False if it was still running, or if Slurm or a failed node cut it short."""


def read_sacct(table: Table, notes: list[str]) -> list[SlurmJob]:
    """The jobs that ran, in the order of the file. `notes` get what was left out or assumed."""
    return _Export(table).jobs(notes)


class _Export:
    """An export's columns are named here in lower case, with nothing between their words."""

    def __init__(self, table: Table) -> None:
        self._table = table.unquoted(_FREE_TEXT) if table.separator == "|" else table
        self._columns = {name.replace("_", ""): name for name in table.names}
        self._calendars: dict[str, Calendar] = {}
        self._counts = Counter[str]()
        self._id = self._need("JobID", "jobid", "jobidraw")
        self._need("Submit", "submit")
        self._need("AllocTRES", *_RESOURCES)
        if not {"start", "end"} <= self._columns.keys():
            self._need("Elapsed", "elapsed", "elapsedraw")

    def jobs(self, notes: list[str]) -> list[SlurmJob]:
        # Exports of adjoining periods repeat a job, and the later row knows more of it.
        latest: dict[tuple[str, str], Row] = {}
        for row in self._job_rows():
            latest[row.cells[self._id], self._text(row, "submit")] = row
        jobs, runs = [], Counter[str]()
        for (job_id, _), row in latest.items():
            if self._has_started(row):
                runs[job_id] += 1  # A job that was requeued has a row for each run.
                jobs.append(self._job(row, job_id + f"#{runs[job_id]}" * (runs[job_id] > 1)))
        path, counts = self._table.path, self._counts
        if not jobs:
            raise InputError(f"{path}: no job in it has started, so there is nothing to replay")
        if unstarted := len(latest) - len(jobs):
            notes.append(
                f"{path}: left out {counted(unstarted, 'row')} of jobs that never started in "
                "Slurm, since their run times are not known"
            )
        for what, sentence in (
            ("running", "{} had not ended; each runs here for as long as it had run by then"),
            ("deferred", "{} became eligible after submission; each arrives at that later time"),
        ):
            if counts[what]:
                notes.append(f"{path}: {sentence.format(counted(counts[what], 'job'))}")
        if not any(job.allocation.gpus.number for job in jobs):
            notes.append(
                f"{path}: no job has GPUs; Slurm records them only if AccountingStorageTRES "
                "includes gres/gpu"
            )
        return jobs

    def _need(self, title: str, *names: str) -> str:
        if found := [self._columns[name] for name in names if name in self._columns]:
            return found[0]
        raise InputError(
            f"{self._table.path}: this sacct export has no column {title}; make it with: {COMMAND}"
        )

    def _job_rows(self) -> Iterator[Row]:
        """The rows of jobs, without their steps and without repeated headers."""
        owners = [name for name in ("user", "partition") if name in self._columns]
        previous = ""
        for row in self._table.rows():
            text = row.text(self._id)
            if not (found := _JOB_ID.fullmatch(text)):
                if re.sub("[ _-]", "", text.lower()) in ("jobid", "jobidraw"):
                    self._check_header(row)
                    continue
                raise row.error(f"{text!r} is not a Slurm job ID such as 12, 12_3 or 12.batch")
            # A spreadsheet saves the step 12.0 as 12. Unlike its job, a step has no user.
            is_ownerless = owners and not any(self._text(row, name) for name in owners)
            if not (found[2] or (text == previous and is_ownerless)):
                previous = text
                yield row

    def _check_header(self, row: Row) -> None:
        for name, column in self._columns.items():
            if re.sub("[ _-]", "", row.cells[column].lower()) != name:
                raise row.error("this header differs from the first; export all parts alike")

    def _text(self, row: Row, name: str) -> str:
        text = row.cells[self._columns[name]] if name in self._columns else ""
        return "" if name not in _FREE_TEXT and text.lower() in _EMPTY else text

    def _state(self, row: Row) -> str:
        word = re.split("[ +]", self._text(row, "state").upper())[0]
        return _SHORT_STATES.get(word, word)

    def _has_started(self, row: Row) -> bool:
        state = self._state(row)
        if state == "PENDING" or "[" in row.cells[self._id]:
            return False
        if "start" in self._columns and not self._text(row, "start"):
            return False
        # Older versions give a job that was cancelled in line its end as its start.
        has_nodes = self._text(row, "alloctres") and state != "CANCELLED"
        return bool(has_nodes or state == "COMPLETED" or self._duration(row))

    def _job(self, row: Row, job_id: str) -> SlurmJob:
        submitted, duration = self._moment(row, "submit"), self._duration(row)
        if self._text(row, "eligible") and (eligible := self._moment(row, "eligible")) > submitted:
            submitted = eligible
            self._counts["deferred"] += 1
        state = self._state(row)
        is_running = state in _UNDER_WAY or ("end" in self._columns and not self._text(row, "end"))
        self._counts["running"] += is_running
        return SlurmJob(
            row,
            job_id,
            self._text(row, "jobname"),
            self._text(row, "user") or self._text(row, "uid"),
            self._text(row, "account") or self._text(row, "partition"),
            submitted,
            duration,
            self._limit(row, duration),
            self._allocation(row),
            not is_running and state not in _CUT_SHORT,
        )

    def _moment(self, row: Row, name: str) -> float:
        if name not in self._calendars:
            self._calendars[name] = Calendar(self._table, self._columns[name])
        if (seconds := self._calendars[name].seconds(row)) < _EARLIEST:
            text = self._text(row, name)
            raise row.error(f"{name} is {text!r}; give a date, such as 2026-03-01T14:30:00")
        return seconds

    def _duration(self, row: Row) -> float:
        """Elapsed comes before End less Start, which counts suspensions and changes of clocks."""
        if self._text(row, "elapsedraw"):
            return row.number(self._columns["elapsedraw"])
        elapsed = self._text(row, "elapsed")
        has_start = self._text(row, "start") and "end" in self._columns
        if _WHOLE_TIME.fullmatch(elapsed) or not has_start:
            if ":" not in elapsed:
                raise row.error(f"elapsed is {elapsed!r}; write it like 01:30:00 or 2-12:00:00")
            return row.parse(self._columns["elapsed"], _parse_elapsed)
        end = self._moment(row, "end") if self._text(row, "end") else self._last_moment
        if (seconds := end - self._moment(row, "start")) < 0:
            raise row.error("end is before start; add the column Elapsed, which is always right")
        return seconds

    @cached_property
    def _last_moment(self) -> float:
        """The nearest that the export comes to saying when it was made."""
        return max(
            self._moment(row, name)
            for row in self._job_rows()
            for name in ("submit", "start", "end")
            if self._text(row, name) and self._state(row) != "PENDING"
        )

    def _limit(self, row: Row, duration: float) -> int | None:
        if not (name := next((n for n in ("timelimitraw", "timelimit") if self._text(row, n)), "")):
            return None
        text = self._text(row, name)
        limit = row.parse(self._columns[name], _parse_limit if name == "timelimit" else parse_limit)
        if limit and text.count(":") == 1 and duration > limit + _OVERRUN:
            raise row.error(
                f"timelimit is {text!r}, which to Slurm is minutes and seconds, but the job ran "
                "longer; write it like 04:00:00"
            )
        return limit

    def _allocation(self, row: Row) -> Allocation:
        def cell(*names: str) -> str:
            return next(filter(None, (self._text(row, name) for name in names)), "")

        try:
            found = _parse_tres(cell("alloctres", "reqtres"))
            nodes = found.nodes or _count(cell("allocnodes", "nnodes", "reqnodes") or "1") or 1
            cpus = found.cpus or _count(cell("alloccpus", "ncpus", "reqcpus") or "0")
            gpus = found.gpus
            if not gpus.number:  # Before Slurm 20.11, GPUs could have columns of their own.
                gpus = _total(gpus_in_gres(cell("allocgres", "reqgres")))
                gpus = gpus if cell("allocgres") else Gpus(gpus.number * nodes, gpus.type)
            memory = found.memory or _requested_memory(cell("reqmem"), nodes, cpus)
        except InputError as error:
            raise row.error(str(error)) from error
        return Allocation(nodes, gpus, cpus, memory)


def _parse_elapsed(text: str) -> int:
    """sacct's `[DD-[HH:]]MM:SS`."""
    days, dash, rest = text.rpartition("-")
    return parse_time(f"{days}-0:{rest}" if dash and rest.count(":") == 1 else text)


def _parse_limit(text: str) -> int | None:
    return (_parse_elapsed(text) or None) if ":" in text else parse_limit(text)


@lru_cache(maxsize=4096)
def _parse_tres(text: str) -> Allocation:
    """A list such as `cpu=8,gres/gpu:a100=1,gres/gpu=1,mem=64G,node=1`."""
    pairs = [each.strip().rpartition("=") for each in text.split(",") if each.strip()]
    if not all(name and not name.isdecimal() for name, _, _ in pairs):
        raise InputError(f"{text!r} is not a list of resources such as cpu=8,gres/gpu=1,node=1")
    amounts = {name.lower(): amount for name, _, amount in pairs}
    typed = _total(
        [
            Gpus(_count(amount), name.removeprefix("gres/gpu:"))
            for name, amount in amounts.items()
            if name.startswith("gres/gpu:")
        ]
    )
    # Slurm counts a GPU both under its type and under gres/gpu.
    gpus = Gpus(_count(amounts.get("gres/gpu", "0")) or typed.number, typed.type)
    nodes, cpus = (_count(amounts.get(name, "0")) for name in ("node", "cpu"))
    return Allocation(nodes, gpus, cpus, parse_size(amounts.get("mem", "0")))


def _total(gpus: list[Gpus]) -> Gpus:
    """A job that had several types of GPU is taken to accept any."""
    return Gpus(sum(each.number for each in gpus), gpus[0].type if len(gpus) == 1 else "")


def _count(text: str) -> int:
    if not (found := _COUNT.fullmatch(text)) or (not found[2] and float(found[1]) % 1):
        raise InputError(f"{text!r} is not a number of nodes, CPUs or GPUs")
    return round(float(found[1]) * {"": 1, "K": 1024, "M": 1024**2}[found[2]])


def _requested_memory(text: str, nodes: int, cpus: int) -> int:
    """Older versions end ReqMem with `n` for each node, or `c` for each CPU."""
    times = {"n": nodes, "c": cpus}.get(text[-1:], 1)
    return times * parse_size(text.rstrip("nc?") or "0")
