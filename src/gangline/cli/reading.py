"""The commands that only read a cluster, or a recording of one. `crd` needs neither."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from gangline.cli.completion import JobName
from gangline.cli.options import Connection, Everywhere, Format, Output, Recording
from gangline.cli.policy import seconds
from gangline.crd import QUEUE_CRD
from gangline.errors import InputError

if TYPE_CHECKING:
    from gangline.views.view import View

_Ignored = Annotated[bool, Option("--all-namespaces", "-A", hidden=True)]


def jobs(
    everywhere: Everywhere = False,
    queue: Annotated[str | None, Option(help="Only this queue's.", metavar="NAME")] = None,
    recent: Annotated[
        str, Option(help="Also show the jobs that ended within this time.", metavar="DURATION")
    ] = "24h",
    output: Output = Format.TEXT,
    recording: Recording = Recording(),
    connection: Connection = Connection(),
) -> None:
    """List every kind of job: those that run, the line with its reasons, and recent endings."""
    from gangline.cli import job_table, printing
    from gangline.client import reading
    from gangline.model import replace
    from gangline.views.jobs import list_jobs

    within = seconds("--recent", recent)
    if view := _recorded(recording):
        found = list_jobs(view, "" if everywhere else connection.namespace or "", within)
    else:
        found = connection.run(lambda s: reading.jobs(s, "" if everywhere else s.namespace, within))
    if queue:
        found = replace(found, jobs=[job for job in found.jobs if job.queue == queue])
    if output is Format.JSON:
        printing.print_json(found)
    else:
        job_table.print_jobs(
            found, everywhere=everywhere or bool(view and not connection.namespace)
        )
        printing.disclaim(found.foreign)


def why(
    job: JobName,
    output: Output = Format.TEXT,
    recording: Recording = Recording(),
    connection: Connection = Connection(),
) -> None:
    """Say why a job waits, when it should start, and what would start it now."""
    from gangline.cli import printing
    from gangline.client import why as live
    from gangline.views.why import details

    if view := _recorded(recording):
        answer = details(view, connection.namespace or "", job, zone=None).answer
    else:
        answer = connection.run(lambda session: live.why(session, session.namespace, job))
    if output is Format.JSON:
        printing.print_json(answer)
    else:
        printing.say(answer.message)
        printing.disclaim(answer.foreign)


def free(
    queue: Annotated[str, Option(help="For a job in this queue.", metavar="NAME")] = "",
    time: Annotated[
        str | None, Option(help="A time limit may let it use reserved GPUs.", metavar="DURATION")
    ] = None,
    preemptible: Annotated[bool, Option("--preemptible", help="So may this.")] = False,
    output: Output = Format.TEXT,
    recording: Recording = Recording(),
    connection: Connection = Connection(),
) -> None:
    """Show the largest job that could start now, by GPU model."""
    from gangline.cli import job_table, printing
    from gangline.client import defaults, reading
    from gangline.inputs.tolerations import read_tolerations
    from gangline.model.facts import Terms
    from gangline.views import free as room

    limit = None if time is None else seconds("--time", time)
    if limit == 0:
        raise InputError("--time leaves no time; write it like 2h")
    terms = Terms(queue, time_limit=limit, preemptible=preemptible or None)
    taints = defaults.saved_tolerations()
    if view := _recorded(recording):
        found = room.free(view, connection.namespace or "default", terms, read_tolerations(taints))
    else:
        found = connection.run(lambda session: reading.free(session, terms, taints))
    if output is Format.JSON:
        printing.print_json(found)
    else:
        job_table.print_free(found)
        printing.disclaim(found.foreign)


def queues(
    output: Output = Format.TEXT,
    everywhere: _Ignored = False,
    recording: Recording = Recording(),
    connection: Connection = Connection(),
) -> None:
    """Show the queues, with what each may use, uses, borrows and waits for."""
    from gangline.cli import printing, queue_table

    view = _whole(recording, connection, decide=False)
    if output is Format.JSON:
        queue_table.print_json(view.engine.queues(), view.foreign)
    else:
        queue_table.print_tree(view.engine.queues())
        printing.disclaim(view.foreign)


def nodes(
    output: Output = Format.TEXT,
    everywhere: _Ignored = False,
    recording: Recording = Recording(),
    connection: Connection = Connection(),
) -> None:
    """Show each node's GPUs as used, held, reserved, stranded or free."""
    from gangline.cli import node_table, printing

    view = _whole(recording, connection, decide=True)
    if output is Format.JSON:
        printing.print_json({"nodes": view.engine.nodes(), "foreign": view.foreign})
    else:
        node_table.print_nodes(view.engine.nodes())
        printing.disclaim(view.foreign)


def crd() -> None:
    """Print the Queue CRD, for `kubectl apply -f -`."""
    print(QUEUE_CRD.read_text(), end="")


def _recorded(recording: Recording, *, decide: bool = True) -> "View | None":
    from gangline.views.view import View

    snapshot = recording.snapshot()
    return View.of(snapshot, decide=decide) if snapshot else None


def _whole(recording: Recording, connection: Connection, *, decide: bool) -> "View":
    """A view of the whole cluster: from the recording if one is given, and else from a listing."""
    recorded = _recorded(recording, decide=decide)
    return recorded or connection.run(lambda session: session.survey()).view(decide=decide)
