"""`gangline drain`."""

import time
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gangline.cli.options import Connection
from gangline.errors import InputError

if TYPE_CHECKING:
    from gangline.client.session import Session
    from gangline.views.draining import Stopped


def drain(
    names: Annotated[
        list[str] | None,
        Argument(help="Nodes, racks, or LABEL=VALUE.", metavar="[NODE | RACK]..."),
    ] = None,
    selector: Annotated[
        str | None,
        Option("--selector", "-l", help="Select nodes by label.", metavar="SELECTOR"),
    ] = None,
    by: Annotated[
        str | None,
        Option(help="The deadline: a date, or a duration from now such as 6h.", metavar="TIME"),
    ] = None,
    cancel: Annotated[
        bool, Option("--cancel", help="Cancel the drain, and put the nodes back in service.")
    ] = False,
    connection: Connection = Connection(),
) -> None:
    """Empty nodes by a deadline. Until then, they accept only jobs that will end in time."""
    from gangline.cli import printing
    from gangline.client import draining
    from gangline.dialects.core.objects import timestamp
    from gangline.inputs.moments import is_date, parse_moment
    from gangline.model.explanation import listed

    if bool(by) == cancel:
        raise InputError("give either --by, as in --by 6h, or --cancel")
    # An empty selector would match every node.
    if not (names if selector is None else selector.strip()):
        raise InputError("name nodes or racks, or give a selector, as in -l pool=old")
    if wrong := [n for n in names or () if ("/" in n and "=" not in n) or not n.strip(".")]:
        raise InputError(f"{wrong[0]!r} is not the name of a node")
    now = time.time()
    deadline = None
    if by:
        moment = parse_moment("--by", by, now)
        if is_date(by) and moment < now:
            raise InputError(f"{by} is in the past; to stop their jobs at once, give --by 0s")
        # `parse_moment` counts a duration back from now, and a deadline lies as far ahead.
        deadline = moment if is_date(by) else 2 * now - moment

    async def act(session: "Session") -> None:
        nodes = await draining.find_nodes(session.client, names or (), selector)
        if deadline is None:
            await draining.mark(session.client, nodes, None)
            printing.say(f"Back in service: {listed(nodes)}.")
            return
        # The cluster is read first, since a near deadline stops jobs at once.
        forecast = await _forecast(session, nodes, deadline)
        await draining.mark(session.client, nodes, timestamp(deadline))
        printing.say(f"To be empty by {timestamp(deadline)}: {listed(nodes)}.")
        _print_stops(forecast)

    connection.run(act)


async def _forecast(
    session: "Session", nodes: list[str], deadline: float
) -> "list[Stopped] | None":
    """The jobs that the drain will stop, or None if the user may not read the whole cluster."""
    from gangline.client.session import Unanswered
    from gangline.views.draining import stopped_by

    try:
        return stopped_by((await session.survey()).view(decide=False), {*nodes}, deadline)
    except Unanswered:
        return None


def _print_stops(stops: "list[Stopped] | None") -> None:
    from gangline.cli import printing
    from gangline.dialects.core.objects import timestamp
    from gangline.model.quantity import counted

    if stops is None:
        printing.notice("To see which jobs it stops, you need rights to read the whole cluster.")
    elif not stops:
        printing.say("No job will be stopped.")
    else:
        printing.say(f"It stops {counted(len(stops), 'job')} that may still run then:")
        rows = (
            (*each.key[:2], each.user or "-", timestamp(each.at), f"{each.pods_there}/{each.pods}")
            for each in stops
        )
        printing.print_table(("NAMESPACE", "NAME", "USER", "STOPS", "PODS THERE"), rows, words=4)
