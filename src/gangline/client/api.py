"""The Python interface. `gangline` exports it."""

import asyncio
import math
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from gangline.client import cancelling, reading, submitting, why
from gangline.client.finding import find
from gangline.client.session import Access, Session, run_in
from gangline.client.spec import JobSpec
from gangline.dialects.status.why import Answer
from gangline.model.quantity import MAX_SECONDS
from gangline.sim.report import Report
from gangline.sim.run import report_on
from gangline.sim.scenario import scenario_of
from gangline.views.jobs import RECENT_SECONDS, Job

_Result = TypeVar("_Result")
_Path = str | os.PathLike[str]
_LONGEST_PAUSE = 5.0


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

    def wait(self, name: str, *, timeout: float | None = None) -> Job:
        """Returns the job once it has succeeded or failed. Raises TimeoutError."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)

        async def wait(session: Session) -> Job:
            pause = 0.1
            own = (await find(session.client, session.namespace, name)).name
            while True:
                listed = await reading.jobs(session, session.namespace, MAX_SECONDS)
                job = next((each for each in listed.jobs if each.name == own), None)
                if job and job.state.is_final:
                    return job
                if not job:
                    # The job may be too new to be listed. If it is gone, this raises NotFoundError.
                    await find(session.client, session.namespace, name)
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError(f"{name} is still {job.state if job else 'not listed'}")
                pause = min(1.5 * pause, _LONGEST_PAUSE)
                await asyncio.sleep(min(left, pause))

        return self._run(wait)

    def cancel(self, name: str) -> None:
        self._run(lambda session: cancelling.cancel(session.client, session.namespace, name))

    def _run(self, work: Callable[[Session], Awaitable[_Result]]) -> _Result:
        return run_in(self._access, work)


def simulate(
    *manifests: _Path,
    trace: _Path | None = None,
    recording: _Path | None = None,
    nodes: int | None = None,
    cluster: _Path | None = None,
) -> Report:
    """Run a simulation, as `gangline simulate` does. `recording` is a snapshot or a history."""
    paths = [Path(each) for each in (*manifests, *filter(None, [recording]))]
    cluster_file, trace_file = (Path(each) if each else None for each in (cluster, trace))
    return report_on(scenario_of(paths, trace_file, nodes, cluster_file))
