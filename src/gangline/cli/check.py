"""`gangline check`."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from gangline.cli.options import Format, Output
from gangline.cli.policy import Accelerators

if TYPE_CHECKING:
    from gangline.sim.check import Findings


def check(
    files: Annotated[
        list[Path], Argument(help="Files or folders of manifests.", metavar="FILE...")
    ],
    accelerators: Accelerators = None,
    output: Output = Format.TEXT,
) -> None:
    """List the gangs and queues in manifests, and any fields that are approximated or refused."""
    from gangline.cli import printing
    from gangline.sim import check as checking

    # All that is read stays in use to the end, so collecting would cost a quarter and free nothing.
    gc.disable()
    try:
        found = checking.check(files)
    finally:
        gc.freeze()
        gc.enable()
    if output is Format.JSON:
        notes = [note._asdict() for note in found.notes]
        printing.print_json({"gangs": found.gangs, "queues": found.queues, "notes": notes})
    else:
        _print(found)
    raise Exit(1 if found.refusals else 0)


def _print(found: "Findings") -> None:
    from gangline.cli import printing
    from gangline.model.quantity import counted

    sizes = counted(len(found.gangs), "gang"), counted(len(found.queues), "queue")
    print(f"{', '.join(sizes)}, {counted(found.refusals, 'refusal')}.")
    if found.gangs:
        printing.print_table(
            ("GANG", "KIND", "QUEUE", "PODS", "MINIMUM", "GPUS"),
            (
                (
                    f"{g.namespace}/{g.name}".removeprefix("default/"),
                    g.kind,
                    g.queue,
                    g.pods,
                    g.minimum,
                    f"{g.gpus:g}",
                )
                for g in found.gangs
            ),
            words=3,
        )
    if found.queues:
        printing.print_table(
            ("QUEUE", "PARENT", "GUARANTEE", "CAP"),
            (
                (q.name, q.parent or "-", ", ".join(q.guarantee) or "-", ", ".join(q.cap) or "-")
                for q in found.queues
            ),
            words=4,
        )
    if found.notes:
        print()
    for note in found.notes:
        print(printing.plain(f"{note.file}:{note.line}: {note.level}: {note.message}"))
