"""The Python interface. `gangline` exports it."""

import os
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

from gangline.client import cancelling, editing, reading, rerunning, submitting, waiting, why
from gangline.client.logs import Line, Logs
from gangline.client.session import Access, Session, run_in
from gangline.client.spec import JobSpec, time_limit
from gangline.dialects.status.why import Answer
from gangline.errors import ArgumentError, InputError
from gangline.model.facts import Terms
from gangline.sim.primer import read_primer
from gangline.sim.report import Report
from gangline.sim.restarts import Restarts
from gangline.sim.run import report_on
from gangline.sim.scenario import scenario_of
from gangline.views.free import Free
from gangline.views.jobs import RECENT_SECONDS, Job

_Result = TypeVar("_Result")
_Path = str | os.PathLike[str]


class Client:
    """One namespace of a cluster. Every method blocks, and raises GanglineError if it fails."""

    def __init__(
        self,
        *,
        namespace: str | None = None,
        kubeconfig: _Path | None = None,
        context: str | None = None,
        server: str | None = None,
    ) -> None:
        server = server or os.environ.get("GANGLINE_SERVER")
        self._access = Access(Path(kubeconfig) if kubeconfig else None, context, namespace, server)

    def submit(self, spec: JobSpec, *, force: bool = False) -> str:
        """Submit a job, and return its name.

        Unless forced, raises ImpossibleError if the job could never start.
        """

        async def submit(session: Session) -> str:
            made = await submitting.draft(session, spec)
            await submitting.submit(session, made, force=force)
            return made.bundle.name

        return self._run(submit)

    def jobs(self) -> list[Job]:
        """The namespace's jobs that run, wait, or ended in the last day."""
        return self._run(lambda s: reading.jobs(s, s.namespace, RECENT_SECONDS)).jobs

    def explain(self, name: str) -> Answer:
        return self._run(lambda session: why.why(session, session.namespace, name))

    def wait(self, name: str, *, timeout: float | timedelta | None = None) -> Job:
        """Returns the job once it has succeeded or failed.

        Raises TimeoutError, or ImpossibleError if a job that it depends on has ruled out its start.
        """
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        return self._run(lambda session: waiting.wait(session, name, seconds))

    def extend(self, name: str, by: str | timedelta) -> timedelta:
        """Add to a job's time limit, and return the new limit."""
        seconds = _seconds("by", by)
        return timedelta(seconds=self._run(lambda s: editing.extend(s, name, seconds)).new)

    def hold(self, name: str) -> None:
        """Keep a waiting job from starting until it is released."""
        self._run(lambda session: editing.hold(session, name))

    def release(self, name: str) -> None:
        self._run(lambda session: editing.release(session, name))

    def rerun(self, name: str) -> str:
        """Submit an ended job again, and return its name, which stays the same."""
        return self._run(lambda session: rerunning.rerun(session, name))

    def free(
        self,
        *,
        queue: str = "",
        time: str | timedelta | None = None,
        preemptible: bool = False,
        tolerations: Sequence[str] = (),
    ) -> Free:
        """The largest jobs that could start now on these terms, by GPU model."""
        limit = None if time is None else _seconds("time", time)
        terms = Terms(queue, time_limit=limit, preemptible=preemptible or None)
        return self._run(lambda session: reading.free(session, terms, tolerations))

    def logs(self, name: str, *, rank: int | None = None, tail: int | None = None) -> str:
        """The output so far, as `gangline logs` prints it. `tail` counts each pod's lines."""
        if min(rank or 0, tail or 0) < 0:
            raise InputError("rank and tail cannot be negative")
        lines: list[Line] = []
        self._run(
            lambda session: Logs(session, name, lines.append, lambda news: None).run(
                follow=False, tail=tail, rank=rank
            )
        )
        return "".join(f"[{line.source}] {line.text}\n" for line in lines)

    def cancel(self, name: str) -> None:
        self._run(lambda session: cancelling.cancel(session.client, session.namespace, name))

    def _run(self, work: Callable[[Session], Awaitable[_Result]]) -> _Result:
        return run_in(self._access, work)


def _seconds(argument: str, duration: str | timedelta) -> float:
    try:
        if not isinstance(duration, str | timedelta):
            raise InputError(f'{argument} is {duration!r}; give a timedelta, or text like "2h"')
        return time_limit(argument, duration)
    except InputError as error:
        raise ArgumentError(str(error)) from error


def simulate(
    *manifests: _Path,
    trace: _Path | None = None,
    recording: _Path | None = None,
    nodes: int | None = None,
    cluster: _Path | None = None,
    movable: bool = False,
    checkpoint: str | None = None,
    restart_time: str | None = None,
    estimate_every: int | None = None,
    prime: _Path | None = None,
) -> Report:
    """Run a simulation, as `gangline simulate` does. `recording` is a snapshot or a history.

    `checkpoint` and `restart_time` are durations, such as "30m".
    """
    paths = [Path(each) for each in (*manifests, *filter(None, [recording]))]
    cluster_file, trace_file = (Path(each) if each else None for each in (cluster, trace))
    restarts = Restarts.parse(checkpoint, restart_time)
    scenario = scenario_of(paths, trace_file, nodes, cluster_file, restarts=restarts)
    if estimate_every is not None and estimate_every < 1:
        raise InputError(f"estimate_every is {estimate_every}; give 1 or more")
    scenario.movable, scenario.estimate_every = movable, estimate_every
    scenario.primer = read_primer(Path(prime) if prime else None)
    return report_on(scenario)
