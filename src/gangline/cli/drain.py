"""`gangline drain`."""

import time
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gangline.cli.options import Connection
from gangline.errors import InputError

if TYPE_CHECKING:
    from gangline.client.session import Session


def drain(
    nodes: Annotated[list[str], Argument(metavar="NODE...")],
    by: Annotated[str | None, Option(help="A date, or how long from now.", metavar="TIME")] = None,
    cancel: Annotated[bool, Option("--cancel", help="Put them back in service.")] = False,
    connection: Connection = Connection(),
) -> None:
    """Have nodes empty by a deadline. Until then they take the jobs that will end in time."""
    from gangline.cli import printing
    from gangline.dialects.core.keys import DRAIN_BY
    from gangline.dialects.core.objects import NODE, timestamp
    from gangline.inputs.moments import is_date, parse_moment
    from gangline.kube.client import MERGE_PATCH
    from gangline.model.explanation import listed

    if bool(by) == cancel:
        raise InputError("give either --by, as in --by 6h, or --cancel")
    if wrong := [name for name in nodes if "/" in name or not name.strip(".")]:
        raise InputError(f"{wrong[0]!r} is not the name of a node")
    now = time.time()
    deadline = None
    if by:
        moment = parse_moment("--by", by, now)
        if is_date(by) and moment < now:
            raise InputError(f"{by} is in the past; to stop their jobs at once, give --by 0s")
        # `parse_moment` counts a duration back from now, and a deadline lies as far ahead.
        deadline = timestamp(moment if is_date(by) else 2 * now - moment)

    async def annotate(session: "Session") -> None:
        # A dry run comes first, so that one wrong name leaves every node unchanged.
        for params in ({"dryRun": "All"}, None):
            for name in nodes:
                patch = {"metadata": {"annotations": {DRAIN_BY: deadline}}}
                await session.client.request(
                    "PATCH", NODE.path("", name), patch, MERGE_PATCH, params
                )

    connection.run(annotate)
    printing.say(
        f"To be empty by {deadline}: {listed(nodes)}."
        if by
        else f"Back in service: {listed(nodes)}."
    )
