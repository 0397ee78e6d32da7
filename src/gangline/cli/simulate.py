"""`gangline simulate`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gangline.cli.options import Cluster, Format, Nodes, Output
from gangline.cli.policy import Growable, PolicyFlags, Prime
from gangline.errors import InputError

Traces = Annotated[
    list[Path] | None,
    Option("--trace", help="Jobs to replay: a CSV file, or sacct -P's output.", metavar="FILE"),
]
Checkpoint = Annotated[
    str | None,
    Option(help="How often jobs save their work. [default: never]", metavar="DURATION"),
]
RestartTime = Annotated[
    str | None,
    Option(help="How long a restarted job takes to resume work. [default: 0s]", metavar="DURATION"),
]
Start = Annotated[
    str | None,
    Option(
        help="When the simulation begins, in UTC, for budgets and reservations.", metavar="DATE"
    ),
]


def simulate(
    manifests: Annotated[
        list[Path] | None,
        Argument(
            help="Files or folders of manifests, or a snapshot or history.", metavar="[MANIFEST]..."
        ),
    ] = None,
    nodes: Nodes = None,
    cluster: Cluster = None,
    traces: Traces = None,
    recording: Annotated[
        Path | None, Option("--from", help="Replay a snapshot or a history.", metavar="PATH")
    ] = None,
    fill: Annotated[
        bool,
        Option("--fill", help="Measure packing: place each job once, in file order, and end none."),
    ] = False,
    placements: Annotated[
        Path | None,
        Option(help="Write a CSV file with a row for each pod that ran.", metavar="OUT.csv"),
    ] = None,
    preemptible: Annotated[
        bool, Option("--preemptible", help="Mark every job preemptible.")
    ] = False,
    movable: Annotated[
        bool, Option("--movable", help="Mark every job movable to other nodes.")
    ] = False,
    checkpoint: Checkpoint = None,
    restart_time: RestartTime = None,
    start: Start = None,
    estimate_every: Annotated[
        int | None,
        Option(min=1, metavar="K", help="Estimate the start of every Kth job that has to wait."),
    ] = None,
    prime: Prime = None,
    flags: PolicyFlags = PolicyFlags(),
    growable: Growable = None,
    output: Output = Format.TEXT,
) -> None:
    """Simulate the scheduling of manifests, a trace, a snapshot or a history, with no cluster."""
    from gangline.cli import printing, report_table
    from gangline.inputs.growable import read_growable
    from gangline.model import replace
    from gangline.sim.primer import read_primer
    from gangline.sim.restarts import Restarts
    from gangline.sim.run import report_on
    from gangline.sim.scenario import scenario_of

    paths = sources(manifests, recording)
    trace = only_trace(traces)
    changed = flags.given()
    refuse_to_overwrite("--placements", placements, [*paths, trace, cluster, growable, prime])
    if fill and estimate_every:
        raise InputError("no job waits with --fill, so leave out --estimate-every")
    pools = read_growable(growable)
    restarts = Restarts.parse(checkpoint, restart_time)
    scenario = scenario_of(
        paths,
        trace,
        nodes,
        cluster,
        timed=not fill,
        restarts=restarts,
        start=start,
        primer=read_primer(prime),
    )
    scenario.estimate_every = estimate_every
    scenario.policy = replace(scenario.policy, **changed)
    scenario.preemptible, scenario.movable = preemptible, movable
    scenario.growable = pools or scenario.growable
    with printing.progress("Simulating") as progress:
        report = report_on(scenario, fill=fill, placements=placements, progress=progress)
    if output is Format.JSON:
        printing.print_json(report)
    else:
        report_table.print_report(report, filled=fill)


def sources(manifests: list[Path] | None, recording: Path | None) -> list[Path]:
    from gangline.records.sources import is_recording, open_recording

    if recording and not is_recording(recording):
        open_recording(recording)  # Raises a more exact error, if there is one.
        raise InputError(f"{recording} does not begin as a snapshot or a history does")
    return [*(manifests or ()), *filter(None, [recording])]


def only_trace(traces: list[Path] | None) -> Path | None:
    if traces and len(traces) > 1:
        raise InputError("--trace is given more than once; join the files into one")
    return traces[0] if traces else None


def refuse_to_overwrite(flag: str, output: Path | None, inputs: Iterable[Path | None]) -> None:
    if output and output.resolve() in [path.resolve() for path in inputs if path]:
        raise InputError(f"{flag} would overwrite {output}; name another file")
