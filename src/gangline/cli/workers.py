"""`gangline workers`."""

import logging
from typing import Annotated

from typer import Argument, Exit, Option


def workers(
    command: Annotated[
        list[str], Argument(help="The command to run, after --.", metavar="COMMAND...")
    ],
    gpus_per_worker: Annotated[
        int | None, Option(help="Give each worker this many GPUs.", metavar="K")
    ] = None,
    workers_per_gpu: Annotated[
        float | None,
        Option(
            help="Run this many workers on each GPU, or in all if there is no GPU. "
            "0.5 gives each worker 2 GPUs.",
            metavar="W",
        ),
    ] = None,
    grace: Annotated[
        float,
        Option(
            help="Seconds that the other workers get to stop when one fails.", metavar="S", min=0
        ),
    ] = 10.0,
) -> None:
    """Run a command as several workers, and divide the available GPUs among them."""
    from gangline.workers import run

    logging.basicConfig(format="gangline: %(message)s")
    if run(command, gpus_per_worker=gpus_per_worker, workers_per_gpu=workers_per_gpu, grace=grace):
        raise Exit(1)
