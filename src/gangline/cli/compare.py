"""`gangline compare`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gangline.cli.options import Cluster, Connection, Format, Nodes, Output
from gangline.cli.policy import PolicyFlags
from gangline.cli.simulate import Traces, only_trace, refuse_to_overwrite, sources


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
        Option(help="What if there were more GPUs, as in 16:H100?", metavar="GPUS:MODEL|FILE"),
    ] = None,
    lose: Annotated[
        list[str] | None, Option(help="Or these nodes were lost?", metavar="NODE|RACK|LABEL=VALUE")
    ] = None,
    guarantee: Annotated[
        list[str] | None, Option(help="Or a queue had this guarantee?", metavar="QUEUE=GPUS")
    ] = None,
    cap: Annotated[list[str] | None, Option(help="Or this cap?", metavar="QUEUE=GPUS")] = None,
    queues: Annotated[
        list[Path] | None, Option(help="Or queues were as in these manifests?", metavar="FILE")
    ] = None,
    preemptible: Annotated[bool, Option("--preemptible", help="Or all jobs gave way?")] = False,
    html: Annotated[Path | None, Option(help="Also write a report.", metavar="OUT.html")] = None,
    output: Output = Format.TEXT,
    flags: PolicyFlags = PolicyFlags(),
    connection: Connection = Connection(),
) -> None:
    """Answer "what if": other nodes, other quotas or another policy. It changes nothing."""
    from gangline.cli import comparison_table, printing
    from gangline.inputs.text import writing
    from gangline.records.sources import is_history, is_recording, snapshot_in
    from gangline.sim.compare.compare import Moment, Period, compare_moment, compare_period
    from gangline.sim.compare.what_if import Changes
    from gangline.sim.scenario import Scenario, scenario_of
    from gangline.web.report import report_page

    paths = sources(manifests, recording)
    trace = only_trace(traces)
    changes = Changes(
        add or (), lose or (), queues or (), guarantee or (), cap or (), flags.given(), preemptible
    )
    refuse_to_overwrite("--html", html, [*paths, trace, cluster, *(queues or ())])
    found: Moment | Period
    has_more = trace or cluster or nodes is not None or len(paths) > 1
    if not has_more and all(is_recording(path) and not is_history(path) for path in paths):
        now = snapshot_in(paths[0]) if paths else connection.run(lambda s: s.survey()).snapshot
        found = compare_moment(partial(Scenario.of_recording, now), changes, foreign=now.foreign)
    else:
        with printing.progress("Simulating both") as progress:
            found = compare_period(
                partial(scenario_of, paths, trace, nodes, cluster), changes, progress
            )
    if output is Format.JSON:
        printing.print_json(found)
    elif isinstance(found, Moment):
        comparison_table.print_moment(found)
    else:
        comparison_table.print_period(found)
    if html:
        with writing(html) as file:
            file.write(report_page(found))
        printing.notice(f"The report is in {html}.")
