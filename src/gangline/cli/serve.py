"""`gangline serve`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from gangline.errors import InputError


def serve(
    scheduler_names: Annotated[
        list[str] | None,
        Option(
            "--scheduler-name",
            help="Schedule pods that name this scheduler. Repeatable. [default: gangline]",
            metavar="NAME",
        ),
    ] = None,
    listen: Annotated[
        str | None,
        Option(
            help="Where to answer /healthz, /readyz and /metrics. "
            "[default: 127.0.0.1:8642, or a free port if that is taken]",
            metavar="HOST:PORT",
        ),
    ] = None,
    repair_deadline: Annotated[
        str,
        Option(help="How long a gang may stay below its minimum.", metavar="DURATION"),
    ] = "5m",
    kubeconfig: Annotated[Path | None, Option(help="As for kubectl.", metavar="FILE")] = None,
    context: Annotated[str | None, Option(help="As for kubectl.", metavar="NAME")] = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Log every gang's binds.")] = False,
) -> None:
    """Run the scheduler."""
    import uvloop

    from gangline.dialects.keys import SCHEDULER_NAME
    from gangline.kube.credentials import Login
    from gangline.live import serve as live
    from gangline.model.quantity import parse_duration

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("gangline").setLevel(logging.DEBUG if verbose else logging.INFO)
    address = _address(listen) if listen else None
    try:
        deadline = parse_duration(repair_deadline)
    except InputError as error:
        raise InputError(f"--repair-deadline: {error}") from error
    names = scheduler_names or [SCHEDULER_NAME]
    uvloop.run(live.serve(Login(kubeconfig, context), names, address, deadline))


def _address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or len(port) > 5 or int(port) > 65535:
        raise InputError(f"--listen is {text!r}; write it like 127.0.0.1:8642")
    return host.strip("[]") or "0.0.0.0", int(port)
