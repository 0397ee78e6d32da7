"""The commands that only read a cluster, or a recording of one. `crd` needs neither."""

import re
import time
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
    queue: Annotated[
        str | None, Option(help="Show only the jobs in this queue.", metavar="NAME")
    ] = None,
    mine: Annotated[bool, Option("--mine", help="Show only your own jobs.")] = False,
    user: Annotated[str | None, Option(help="Show only this user's jobs.", metavar="NAME")] = None,
    recent: Annotated[
        str, Option(help="Also show the jobs that ended within this time.", metavar="DURATION")
    ] = "24h",
    output: Output = Format.TEXT,
    recording: Recording = Recording(),
    connection: Connection = Connection(),
) -> None:
    """List jobs of every kind: running, waiting (with the reason) and recently ended."""
    from gangline.cli import job_table, printing
    from gangline.client import reading
    from gangline.kube.identity import who_am_i
    from gangline.model import replace
    from gangline.views.jobs import list_jobs

    within = seconds("--recent", recent)
    if mine and user is not None:
        raise InputError("give either --mine or --user")
    if mine:
        user = connection.run(lambda session: who_am_i(session.client)).username
    if view := _recorded(recording):
        found = list_jobs(view, "" if everywhere else connection.namespace or "", within)
    else:
        found = connection.run(lambda s: reading.jobs(s, "" if everywhere else s.namespace, within))
    if queue:
        found = replace(found, jobs=[job for job in found.jobs if job.queue == queue])
    if user is not None:
        found = replace(found, jobs=[job for job in found.jobs if job.user == user])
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
    """Say why a job waits and when it should start, or how it ended. Also list its past events."""
    from gangline.cli import printing
    from gangline.client import why as live
    from gangline.views.story import story_lines
    from gangline.views.why import details

    if view := _recorded(recording):
        answer = details(view, connection.namespace or "", job, zone=None).answer
    else:
        answer = connection.run(lambda session: live.why(session, session.namespace, job))
    if output is Format.JSON:
        printing.print_json(answer)
    else:
        printing.say(answer.message)
        if lines := [*story_lines(answer.story, view.now if view else time.time(), None)]:
            printing.say("\n".join(["", *lines]))
        printing.disclaim(answer.foreign)


def free(
    queue: Annotated[
        str, Option(help="Show what a job in this queue could get.", metavar="NAME")
    ] = "",
    time: Annotated[
        str | None,
        Option(help="Show what a job with this time limit could get.", metavar="DURATION"),
    ] = None,
    preemptible: Annotated[
        bool, Option("--preemptible", help="Show what a preemptible job could get.")
    ] = False,
    output: Output = Format.TEXT,
    recording: Recording = Recording(),
    connection: Connection = Connection(),
) -> None:
    """Show the free GPUs and slices of each model, and the largest job that could start now."""
    from gangline.cli import free_table, printing
    from gangline.client import defaults, reading
    from gangline.client.spec import time_limit
    from gangline.inputs.tolerations import read_tolerations
    from gangline.model.facts import Terms
    from gangline.views import free as room

    # `free` takes what `run --time` does, and also a bare number of seconds.
    limit = None if time is None else time_limit("--time", re.sub("^[0-9.]+$", r"\g<0>s", time))
    terms = Terms(queue, time_limit=limit, preemptible=preemptible or None)
    taints = defaults.saved_tolerations()
    if view := _recorded(recording):
        found = room.free(view, connection.namespace or "default", terms, read_tolerations(taints))
    else:
        found = connection.run(lambda session: reading.free(session, terms, taints))
    if output is Format.JSON:
        printing.print_json(found)
    else:
        free_table.print_free(found)
        printing.disclaim(found.foreign)


def queues(
    output: Output = Format.TEXT,
    everywhere: _Ignored = False,
    recording: Recording = Recording(),
    connection: Connection = Connection(),
) -> None:
    """Show each queue's limits, and what it uses, borrows and waits for."""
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
    """Show the state of each node and of each of its GPUs, such as used, free or failed."""
    from gangline.cli import node_table, printing
    from gangline.model.cards import totals

    view = _whole(recording, connection, decide=True)
    if output is Format.JSON:
        found = view.engine.nodes()
        printing.print_json({"nodes": found, "foreign": view.foreign, "cards": totals(found)})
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
