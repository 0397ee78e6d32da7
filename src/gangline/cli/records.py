"""`gangline snapshot` and `gangline usage`."""

import csv
import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gangline.cli.options import Connection, Everywhere, Recording
from gangline.cli.simulate import refuse_to_overwrite
from gangline.errors import InputError

if TYPE_CHECKING:
    from gangline.views.usage import Usage

_GAPS_LISTED = 10


class Form(StrEnum):
    """The choices of `usage --output`."""

    TEXT = "text"
    JSON = "json"
    CSV = "csv"


def snapshot(
    file: Annotated[Path, Argument(help="The snapshot file to write.", metavar="FILE")],
    anonymize: Annotated[
        bool, Option("--anonymize", help="Replace the names of nodes, users, jobs and so on.")
    ] = False,
    recording: Recording = Recording(),
    connection: Connection = Connection(),
) -> None:
    """Save the cluster's scheduling state to a file, with no secrets, commands or variables."""
    from gangline.cli import printing
    from gangline.inputs.text import writing
    from gangline.model.facts import Gang, Node, Pod
    from gangline.model.quantity import counted
    from gangline.records.anonymous import anonymised
    from gangline.records.snapshot import encode_snapshot
    from gangline.records.sources import is_history, is_recording

    refuse_to_overwrite("it", file, [recording.source])
    if file.is_file() and file.stat().st_size and (is_history(file) or not is_recording(file)):
        raise InputError(f"{file} exists, and is no snapshot; name another file")
    taken = recording.snapshot() or connection.run(lambda session: session.survey()).snapshot
    text = encode_snapshot(anonymised(taken) if anonymize else taken).decode()
    with writing(file) as out:
        out.write(text)
    kinds = {"node": Node, "pod": Pod, "gang": Gang}
    sizes = (
        counted(sum(isinstance(r, kind) for r in taken.records), n) for n, kind in kinds.items()
    )
    how = ", with names replaced" if anonymize else ""
    printing.notice(f"Saved {', '.join(sizes)} in {file}{how}.")


def usage(
    history: Annotated[
        Path | None,
        Argument(help="A folder that `serve --history` wrote. [default: ask serve]", metavar="DIR"),
    ] = None,
    since: Annotated[
        str | None,
        Option(
            help="Count from this date, or this long ago. [default: the history's start]",
            metavar="TIME",
        ),
    ] = None,
    until: Annotated[
        str | None,
        Option(
            help="Count up to this date, or this long ago. "
            "[default: now, or without --since the history's end]",
            metavar="TIME",
        ),
    ] = None,
    by: Annotated[
        str,
        Option(
            help="Group by any of queue, namespace, model, user, job and month.", metavar="COLUMNS"
        ),
    ] = "queue,namespace,model",
    everywhere: Everywhere = False,
    output: Annotated[Form, Option("--output", "-o", help="How to print the result.")] = Form.TEXT,
    connection: Connection = Connection(),
) -> None:
    """Report the GPU-hours used, and how many were idle, from the scheduler's history."""
    from gangline.inputs.moments import parse_moment
    from gangline.records.history import History
    from gangline.views import usage as meter

    columns, now = meter.columns_in(by), time.time()
    start = parse_moment("--since", since, now) if since else None
    end = parse_moment("--until", until, now) if until else now if since else None
    if start is not None and end is not None and start >= end:
        raise InputError("--since is not before --until")
    if history:
        namespace = "" if everywhere else connection.namespace or ""
        found = meter.usage(History(history), start, end, columns, namespace)
    else:
        from gangline.client.usage import usage as ask

        found = connection.run(
            lambda s: ask(s, "" if everywhere else s.namespace, start, end, columns)
        )
    _print_usage(found, columns, output)


def _print_usage(found: "Usage", columns: list[str], output: Form) -> None:
    from gangline.cli import printing
    from gangline.inputs.tables import as_text

    idle = found.idle_gpu_hours
    figures = {"gpu_hours": "GPU-HOURS"} | ({} if idle is None else {"idle_gpu_hours": "IDLE"})
    if output is Form.JSON:
        printing.print_json(found)
    elif output is Form.CSV:
        rows = (
            [*(as_text(str(row[c])) for c in columns), *(f"{row[f]:.6f}" for f in figures)]
            for row in found.rows
        )
        csv.writer(sys.stdout, lineterminator="\n").writerows([[*columns, *figures], *rows])
        for line in _caveats(found):
            printing.notice(line)
    else:
        where = f" in namespace {found.namespace}" if found.namespace else ""
        wasted = "" if idle is None else f" Of those, {idle:,.2f} were idle."
        period = f"from {found.since} to {found.until}"
        print(printing.plain(f"{found.gpu_hours:,.2f} GPU-hours{where} {period}.{wasted}"))
        rows = (
            [*(str(row[c]) for c in columns), *(f"{row[f]:,.2f}" for f in figures)]
            for row in found.rows
        )
        printing.print_table([*map(str.upper, columns), *figures.values()], rows, len(columns))
        if found.estimates:
            print(f"\nStart estimates in the whole cluster: {found.estimates}.")
        if caveats := _caveats(found):
            printing.say("\n".join(["", *caveats]))


def _caveats(found: "Usage") -> list[str]:
    from gangline.model.quantity import counted, format_duration

    if not found.gaps:
        return found.notes
    total = format_duration(sum(gap.seconds for gap in found.gaps))
    longest = sorted(found.gaps, key=lambda gap: -gap.seconds)[:_GAPS_LISTED]
    return [
        f"Nothing was recorded for {total}, in {counted(len(found.gaps), 'gap')}. "
        "A pod that was deleted during a gap is counted up to the gap's start.",
        *(f"  {gap.start} to {gap.end}" for gap in found.gaps if gap in longest),
        *found.notes,
    ]
