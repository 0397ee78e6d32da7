"""`gangline workers`."""

import logging
from typing import Annotated

from typer import Argument, Exit, Option


def workers(
    command: Annotated[list[str], Argument(help="After --.", metavar="COMMAND...")],
    gpus_per_worker: Annotated[
        int | None, Option(help="Give each worker this many GPUs.", metavar="K")
    ] = None,
    workers_per_gpu: Annotated[
        float | None,
        Option(help="Put this many on each GPU, or on the CPUs. 0.5 is 2 GPUs each.", metavar="W"),
    ] = None,
    grace: Annotated[
        float, Option(help="Seconds for the rest to stop when one fails.", metavar="S", min=0)
    ] = 10.0,
) -> None:
    """Run a command once for each share of the GPUs that this process was given."""
    from gangline.workers import run

    logging.basicConfig(format="gangline: %(message)s")
    if run(command, gpus_per_worker=gpus_per_worker, workers_per_gpu=workers_per_gpu, grace=grace):
        raise Exit(1)
