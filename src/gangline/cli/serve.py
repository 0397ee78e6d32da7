"""`gangline serve`."""

import logging
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gangline.cli.options import Context, Kubeconfig, parse_address
from gangline.cli.policy import Growable, PolicyFlags
from gangline.errors import InputError

if TYPE_CHECKING:
    from gangline.live.webhook import Route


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
            help="Where to serve the dashboard, probes and metrics. "
            "[default: 127.0.0.1:8642, or a free port if that is taken]",
            metavar="HOST:PORT",
        ),
    ] = None,
    webhook: Annotated[
        bool, Option(help="Run the webhook that shared GPUs and Kueue's jobs need.")
    ] = True,
    webhook_listen: Annotated[
        str | None,
        Option(help="[default: a free port on loopback]", metavar="HOST:PORT"),
    ] = None,
    webhook_url: Annotated[
        str | None, Option(help="Where the API server reaches --webhook-listen.", metavar="URL")
    ] = None,
    webhook_service: Annotated[
        str | None,
        Option(help="Or the Service whose port 443 leads there.", metavar="NAMESPACE/NAME"),
    ] = None,
    shadow: Annotated[
        bool, Option("--shadow", help="Write nothing, and report the jobs that it would start.")
    ] = False,
    history: Annotated[
        Path | None, Option(help="Record what happens, in this folder.", metavar="DIR")
    ] = None,
    history_days: Annotated[
        int | None, Option(help="Delete older history. [default: keep all]", metavar="N", min=1)
    ] = None,
    flags: PolicyFlags = PolicyFlags(),
    growable: Growable = None,
    keeper_image: Annotated[
        str, Option(help="Any image with sh, for the pods that keep shared cards.", metavar="IMAGE")
    ] = "ubuntu:24.04",
    state_namespace: Annotated[
        str, Option(help="Where it keeps the ConfigMap gangline-state.", metavar="NAME")
    ] = "kube-system",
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
    from gangline.model import replace
    from gangline.model.policy import Policy
    from gangline.records.settings import Settings
    from gangline.web.site import site

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("gangline").setLevel(logging.DEBUG if verbose else logging.INFO)
    address = parse_address("--listen", listen) if listen else None
    route = _route(webhook_listen, webhook_url, webhook_service) if webhook else None
    settings = Settings(
        tuple(scheduler_names or [SCHEDULER_NAME]),
        replace(Policy(), **flags.given()),
        tuple(read_growable(growable)),
        keeper_image,
    )
    plan = live.Plan(settings, state_namespace, route, shadow, history, history_days)
    uvloop.run(live.serve(Login(kubeconfig, context), plan, partial(site, address)))


def _route(listen: str | None, url: str | None, service: str | None) -> "Route":
    from gangline.live.webhook import Route

    namespace, _, name = (service or "").partition("/")
    if (url and service) or ((url or service) and not listen):
        raise InputError("give --webhook-listen, with either --webhook-url or --webhook-service")
    if url and not re.fullmatch(r"https://([-a-z0-9.]+|\[[0-9a-f:]+\])(:[0-9]+)?(/[^?#]*)?", url):
        raise InputError(f"--webhook-url is {url!r}; write it like https://10.0.0.7:9443")
    if service and not re.fullmatch("[-a-z0-9]+/[-a-z0-9]+", service):
        raise InputError(
            f"--webhook-service is {service!r}; write it like gangline-system/gangline"
        )
    address = parse_address("--webhook-listen", listen) if listen else None
    return Route(address, url or "", (namespace, name) if service else None)
