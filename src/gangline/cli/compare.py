"""`gangline compare`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gangline.cli.options import Cluster, Connection, Format, Nodes, Output
from gangline.cli.policy import PolicyFlags, Prime
from gangline.cli.simulate import (
    Checkpoint,
    RestartTime,
    Start,
    Traces,
    only_trace,
    refuse_to_overwrite,
    sources,
)


def compare(
    manifests: Annotated[
        list[Path] | None,
        Argument(
            help="A snapshot, a history or manifests. [default: the cluster]", metavar="[SOURCE]..."
        ),
    ] = None,
    recording: Annotated[Path | None, Option("--from", hidden=True)] = None,
    traces: Traces = None,
    nodes: Nodes = None,
    cluster: Cluster = None,
    add: Annotated[
        list[str] | None,
        Option(
            help="Add GPUs, as in 16:H100, or the nodes of a cluster file.",
            metavar="GPUS:MODEL|FILE",
        ),
    ] = None,
    lose: Annotated[
        list[str] | None,
        Option(
            help="Remove a node, a rack, or the nodes with a label.",
            metavar="NODE|RACK|LABEL=VALUE",
        ),
    ] = None,
    guarantee: Annotated[
        list[str] | None,
        Option(help="Change a queue's guarantee. `none` removes it.", metavar="QUEUE=GPUS"),
    ] = None,
    cap: Annotated[
        list[str] | None,
        Option(help="Change a queue's cap. `none` removes it.", metavar="QUEUE=GPUS"),
    ] = None,
    queues: Annotated[
        list[Path] | None,
        Option(help="Replace queues with those in these manifests.", metavar="FILE"),
    ] = None,
    preemptible: Annotated[
        bool, Option("--preemptible", help="Mark every job preemptible in the changed run.")
    ] = False,
    movable: Annotated[
        bool, Option("--movable", help="Mark every job movable in the changed run.")
    ] = False,
    checkpoint: Checkpoint = None,
    restart_time: RestartTime = None,
    start: Start = None,
    prime: Prime = None,
    html: Annotated[
        Path | None, Option(help="Also write the report as an HTML page.", metavar="OUT.html")
    ] = None,
    output: Output = Format.TEXT,
    flags: PolicyFlags = PolicyFlags(),
    connection: Connection = Connection(),
) -> None:
    """Show what would happen with other nodes, quotas or policy. The cluster is not changed."""
    from gangline.cli import comparison_table, printing
    from gangline.inputs.text import writing
    from gangline.records.sources import is_history, is_recording, snapshot_in
    from gangline.sim.compare.compare import Moment, Period, compare_moment, compare_period
    from gangline.sim.compare.what_if import Changes
    from gangline.sim.primer import read_primer
    from gangline.sim.restarts import Restarts
    from gangline.sim.scenario import Scenario, scenario_of
    from gangline.web.report import report_page

    paths = sources(manifests, recording)
    trace = only_trace(traces)
    changes = Changes(
        add or (),
        lose or (),
        queues or (),
        guarantee or (),
        cap or (),
        flags.given(),
        preemptible,
        movable,
    )
    restarts = Restarts.parse(checkpoint, restart_time)
    refuse_to_overwrite("--html", html, [*paths, trace, cluster, prime, *(queues or ())])
    primer = read_primer(prime)
    found: Moment | Period
    has_more = trace or cluster or nodes is not None or len(paths) > 1
    if not has_more and all(is_recording(path) and not is_history(path) for path in paths):
        now = snapshot_in(paths[0]) if paths else connection.run(lambda s: s.survey()).snapshot
        found = compare_moment(
            partial(Scenario.of_recording, now, primer), changes, foreign=now.foreign
        )
    else:
        make = partial(scenario_of, paths, trace, nodes, cluster, restarts=restarts, start=start)
        with printing.progress("Simulating both") as progress:
            found = compare_period(partial(make, primer=primer), changes, progress)
    if output is Format.JSON:
        printing.print_json(found)
    elif isinstance(found, Moment):
        comparison_table.print_moment(found)
    else:
        comparison_table.print_period(found)
    if html:
        with writing(html) as file:
            file.write(report_page(found, [*filter(None, (trace, *paths, cluster))]))
        printing.notice(f"The report is in {html}.")
