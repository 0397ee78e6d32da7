"""`gangline serve`."""

import logging
from typing import Annotated

from typer import Option

from gangline.cli import policy
from gangline.cli.options import STATE_NAMESPACE, Context, Kubeconfig, StateNamespace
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
    ] = policy.REPAIR_DEADLINE,
    order: policy.Order = policy.OrderName.BACKFILL,
    eviction: policy.Eviction = True,
    max_evictions: policy.MaxEvictions = None,
    min_run_time: policy.MinRunTime = policy.MIN_RUN_TIME,
    half_life: policy.HalfLife = policy.HALF_LIFE,
    growable: policy.Growable = None,
    state_namespace: StateNamespace = STATE_NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Log every gang's binds.")] = False,
) -> None:
    """Run the scheduler."""
    import uvloop

    from gangline.dialects.keys import SCHEDULER_NAME
    from gangline.inputs.growable import read_growable
    from gangline.kube.credentials import Login
    from gangline.live import serve as live
    from gangline.live.notebook import Settings

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("gangline").setLevel(logging.DEBUG if verbose else logging.INFO)
    address = _address(listen) if listen else None
    settings = Settings(
        tuple(scheduler_names or [SCHEDULER_NAME]),
        policy.read_policy(
            order, eviction, max_evictions, min_run_time, half_life, repair_deadline
        ),
        tuple(read_growable(growable)),
    )
    uvloop.run(live.serve(Login(kubeconfig, context), settings, address, state_namespace))


def _address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or len(port) > 5 or int(port) > 65535:
        raise InputError(f"--listen is {text!r}; write it like 127.0.0.1:8642")
    return host.strip("[]") or "0.0.0.0", int(port)
