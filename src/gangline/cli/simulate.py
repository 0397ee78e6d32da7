"""`gangline simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gangline.cli.options import DEFAULT_NODES, Cluster, Format, Nodes, Output


def simulate(
    manifests: Annotated[
        list[Path] | None, Argument(help="Files or folders of manifests.", metavar="[MANIFEST]...")
    ] = None,
    nodes: Nodes = None,
    cluster: Cluster = None,
    trace: Annotated[Path | None, Option(help="A list of jobs to replay.", metavar="CSV")] = None,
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

    described = cluster_nodes(nodes, cluster, DEFAULT_NODES)
    report = run.simulate(described, manifests or (), trace, fill=fill, placements=placements)
    if output is Format.JSON:
        printing.print_json(report)
    else:
        printing.print_report(report, filled=fill)
