"""`gangline logs` and `gangline cancel`."""

import re
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gangline.cli.completion import JobName, JobNames
from gangline.cli.options import Connection, Format, Output
from gangline.errors import GanglineError

if TYPE_CHECKING:
    from gangline.client.logs import Line
    from gangline.client.session import Session

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def logs(
    job: JobName,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Stream the logs until the job ends.")
    ] = False,
    rank: Annotated[
        int | None, Option(help="Show only the logs of this rank.", metavar="N", min=0)
    ] = None,
    tail: Annotated[
        int | None, Option(help="Show only the last N lines of each pod.", metavar="N", min=0)
    ] = None,
    connection: Connection = Connection(),
) -> None:
    """Show the output of all of a job's ranks, and name the first that failed.

    Of pods that were evicted or stopped, it shows the last lines. It exits 0 even if the job
    failed; `gangline wait` gives the outcome.
    """
    from gangline.cli import printing
    from gangline.client.logs import Logs

    def show(line: "Line") -> None:
        printing.say(f"[{line.source}] {_readable(line.text)}")

    failure = connection.run(
        lambda s: Logs(s, job, show, printing.notice).run(follow=follow, tail=tail, rank=rank)
    )
    if failure:
        pod = failure.pod
        words = "".join(f"\n  {_readable(each)}" for each in failure.last_words)
        where = f"pod {pod.name}, on {pod.node}" if pod.node else f"pod {pod.name}"
        ending = f". Its last lines:{words}" if words else "."
        printing.say(
            f"\nThe first to fail was [{failure.source}] ({where}), with {pod.ending}{ending}"
        )


def cancel(
    jobs: JobNames, output: Output = Format.TEXT, connection: Connection = Connection()
) -> None:
    """Stop and delete jobs of any kind."""
    from gangline.cli import printing
    from gangline.client import cancelling
    from gangline.model.explanation import listed

    deleted: dict[str, list[str]] = {}
    errors: list[GanglineError] = []

    async def cancel_all(session: "Session") -> None:
        for name in jobs:
            try:
                deleted[name] = await cancelling.cancel(session.client, session.namespace, name)
            except GanglineError as error:
                errors.append(error)

    connection.run(cancel_all)
    if output is Format.JSON:
        printing.print_json({"deleted": deleted})
    else:
        for name, objects in deleted.items():
            printing.say(
                f"Cancelled {name}: deleted {listed(objects) or 'nothing, as it was gone'}."
            )
    for error in errors[:-1]:
        printing.notice(f"gangline: {error}")
    if errors:
        raise errors[-1]


def _readable(text: str) -> str:
    """A log line without its colours. Of a progress bar, only the last state is kept."""
    return _COLOUR.sub("", text.rpartition("\r")[2]).expandtabs()
