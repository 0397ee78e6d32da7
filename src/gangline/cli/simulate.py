"""`gangline simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gangline.cli import policy
from gangline.cli.options import DEFAULT_NODES, Cluster, Format, Nodes, Output
from gangline.errors import InputError


def simulate(
    manifests: Annotated[
        list[Path] | None, Argument(help="Files or folders of manifests.", metavar="[MANIFEST]...")
    ] = None,
    nodes: Nodes = None,
    cluster: Cluster = None,
    traces: Annotated[
        list[Path] | None, Option("--trace", help="A list of jobs to replay.", metavar="CSV")
    ] = None,
    fill: Annotated[
        bool, Option("--fill", help="Place requests in file order, with no departure or retry.")
    ] = False,
    placements: Annotated[
        Path | None, Option(help="Write a row for each pod that ran.", metavar="OUT.csv")
    ] = None,
    preemptible: Annotated[bool, Option("--preemptible", help="Mark every job so.")] = False,
    order: policy.Order = policy.OrderName.BACKFILL,
    eviction: policy.Eviction = True,
    max_evictions: policy.MaxEvictions = None,
    min_run_time: policy.MinRunTime = policy.MIN_RUN_TIME,
    half_life: policy.HalfLife = policy.HALF_LIFE,
    growable: policy.Growable = None,
    output: Output = Format.TEXT,
) -> None:
    """Run manifests or a trace through the engine, on a virtual clock."""
    from gangline.cli import printing
    from gangline.inputs.cluster import cluster_nodes
    from gangline.inputs.growable import read_growable
    from gangline.sim import run

    if traces and len(traces) > 1:
        raise InputError("--trace is given more than once; join the files into one")
    trace = traces[0] if traces else None
    inputs = [*(manifests or ()), trace, cluster, growable]
    if placements and placements.resolve() in [path.resolve() for path in inputs if path]:
        raise InputError(f"--placements would overwrite {placements}; name another file")
    described = cluster_nodes(nodes, cluster, DEFAULT_NODES)
    report = run.simulate(
        described,
        manifests or (),
        trace,
        policy=policy.read_policy(order, eviction, max_evictions, min_run_time, half_life),
        growable=read_growable(growable),
        fill=fill,
        preemptible=preemptible,
        placements=placements,
    )
    if output is Format.JSON:
        printing.print_json(report)
    else:
        printing.print_report(report, filled=fill)
