"""`gangline snapshot` and `gangline usage`."""

import csv
import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gangline.cli.options import Connection, Recording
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
    file: Annotated[Path, Argument(help="Where to save it.", metavar="FILE")],
    anonymize: Annotated[bool, Option("--anonymize", help="Replace the names in it.")] = False,
    recording: Recording = Recording(),
    connection: Connection = Connection(),
) -> None:
    """Save what scheduling needs to one file, with no secrets, commands or variables."""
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
        Path, Argument(help="The folder that `serve --history` writes.", metavar="DIR")
    ],
    since: Annotated[
        str | None, Option(help="A date, or how long ago. [default: its start]", metavar="TIME")
    ] = None,
    until: Annotated[
        str | None, Option(help="[default: now, or with no --since its end]", metavar="TIME")
    ] = None,
    by: Annotated[str, Option(help="The columns.", metavar="COLUMNS")] = "queue,namespace,model",
    output: Annotated[Form, Option("--output", "-o", help="How to print the result.")] = Form.TEXT,
) -> None:
    """Add up GPU-hours by queue, namespace and model, from history."""
    from gangline.cli import printing
    from gangline.inputs.moments import parse_moment
    from gangline.inputs.tables import as_text
    from gangline.records.history import History
    from gangline.views import usage as meter

    columns = list(dict.fromkeys(each.strip().lower() for each in by.split(",")))
    now = time.time()
    if not set(columns) <= set(meter.COLUMNS):
        raise InputError(f"--by is {by!r}; choose among {','.join(meter.COLUMNS)}")
    start = parse_moment("--since", since, now) if since else None
    end = parse_moment("--until", until, now) if until else now if since else None
    if start is not None and end is not None and start >= end:
        raise InputError("--since is not before --until")
    found = meter.usage(History(history), start, end, columns)
    if output is Form.JSON:
        printing.print_json(found)
    elif output is Form.CSV:
        rows = (
            [*(as_text(str(r[c])) for c in columns), f"{r['gpu_hours']:.6f}"] for r in found.rows
        )
        csv.writer(sys.stdout, lineterminator="\n").writerows([[*columns, "gpu_hours"], *rows])
        for line in _caveats(found):
            printing.notice(line)
    else:
        print(f"{found.gpu_hours:,.2f} GPU-hours from {found.since} to {found.until}.")
        rows = ([*(str(r[c]) for c in columns), f"{r['gpu_hours']:,.2f}"] for r in found.rows)
        printing.print_table([*map(str.upper, columns), "GPU-HOURS"], rows, len(columns))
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
        "Pods that were deleted in one count only until it began.",
        *(f"  {gap.start} to {gap.end}" for gap in found.gaps if gap in longest),
        *found.notes,
    ]
