"""Completes the names of jobs, in a shell."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Context

from gangline.errors import GanglineError

_SECONDS = 3


def _job_names(context: Context, incomplete: str) -> list[str]:
    import asyncio

    from gangline.client import reading
    from gangline.client.session import Access, run_in
    from gangline.views.jobs import RECENT_SECONDS

    given = {name: context.params.get(name) for name in Access._fields}
    given["kubeconfig"] = given["kubeconfig"] and Path(given["kubeconfig"])
    with suppress(GanglineError, TimeoutError):
        found = run_in(
            Access(**given),
            lambda s: asyncio.wait_for(reading.jobs(s, s.namespace, RECENT_SECONDS), _SECONDS),
        )
        return sorted({job.name for job in found.jobs if job.name.startswith(incomplete)})
    return []


_HELP = "A job of any kind, a gang or a pod: NAME, or KIND/NAME."
JobName = Annotated[str, Argument(help=_HELP, metavar="JOB", autocompletion=_job_names)]
JobNames = Annotated[list[str], Argument(help=_HELP, metavar="JOB...", autocompletion=_job_names)]
