"""`gangline top`."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gangline.cli.options import Connection, Format, Output, Recording

if TYPE_CHECKING:
    from gangline.client.session import Session

_LEAST_PAUSE = 1.0
_PAUSE_PER_SECOND_OF_WORK = 5


def top(
    once: Annotated[
        bool, Option("--once", help="Print once and exit. This is the default in a pipe.")
    ] = False,
    output: Output = Format.TEXT,
    recording: Recording = Recording(),
    connection: Connection = Connection(),
) -> None:
    """Watch the GPUs, the queues and the waiting jobs, as the dashboard shows them."""
    from rich.console import Console

    from gangline.cli import printing
    from gangline.cli.screen import screen
    from gangline.client import reading
    from gangline.views.overview import overview
    from gangline.views.view import View

    snapshot = recording.snapshot()
    if sys.stdout.isatty() and not (once or snapshot or output is Format.JSON):
        with suppress(KeyboardInterrupt):
            connection.run(_watch)
        return
    found = overview(View.of(snapshot)) if snapshot else connection.run(reading.overview)
    if output is Format.JSON:
        printing.print_json(found)
    else:
        console = Console(width=None if sys.stdout.isatty() else 120)
        console.print(screen(found, console.width, 60, coloured=bool(console.color_system)))


async def _watch(session: "Session") -> None:
    import asyncio
    import time

    from rich.live import Live

    from gangline.cli.screen import screen
    from gangline.client import reading
    from gangline.errors import GanglineError

    found = await reading.overview(session)
    trouble = ""
    work = 0.0
    with Live(screen=True, auto_refresh=False) as live:
        while True:
            console = live.console
            live.update(
                screen(found, *console.size, coloured=bool(console.color_system), trouble=trouble),
                refresh=True,
            )
            await asyncio.sleep(max(_LEAST_PAUSE, _PAUSE_PER_SECOND_OF_WORK * work))
            began = time.monotonic()
            try:
                found = await reading.overview(session)
                trouble = ""
            except GanglineError as error:
                trouble = str(error)
            work = time.monotonic() - began
