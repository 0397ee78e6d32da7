"""`gangline simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
    output: Output = Format.TEXT,
) -> None:
    """Run manifests or a trace through the engine, on a virtual clock."""
    from gangline.cli import printing
    from gangline.inputs.cluster import cluster_nodes
    from gangline.sim import run

    if traces and len(traces) > 1:
        raise InputError("--trace is given more than once; join the files into one")
    trace = traces[0] if traces else None
    inputs = [*(manifests or ()), trace, cluster]
    if placements and placements.resolve() in [path.resolve() for path in inputs if path]:
        raise InputError(f"--placements would overwrite {placements}; name another file")
    described = cluster_nodes(nodes, cluster, DEFAULT_NODES)
    report = run.simulate(described, manifests or (), trace, fill=fill, placements=placements)
    if output is Format.JSON:
        printing.print_json(report)
    else:
        printing.print_report(report, filled=fill)
