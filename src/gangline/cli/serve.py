"""`gangline serve`."""

import re
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context as CommandContext
from typer import Option

from gangline.cli.options import Context, Format, Kubeconfig, parse_address
from gangline.cli.policy import Growable, PolicyFlags, seconds
from gangline.errors import InputError

if TYPE_CHECKING:
    from gangline.live.webhook import Route

_DOMAIN_NAME = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"


class KueueJobsName(StrEnum):
    """The choices of `--kueue-jobs`."""

    AUTO = "auto"
    TAKE = "take"
    LEAVE = "leave"


def _load(context: CommandContext, path: Path | None) -> Path | None:
    """Make the settings in the `--config` file the defaults of the other flags."""
    if path and not context.resilient_parsing:
        from gangline.cli.config import read_config

        context.default_map = read_config(path)
    return path


def serve(
    config: Annotated[
        Path | None,
        Option(help="Settings for these flags.", metavar="FILE", is_eager=True, callback=_load),
    ] = None,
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
    listen_tls: Annotated[
        str | None, Option(help="The same over https, with --certificates.", metavar="HOST:PORT")
    ] = None,
    certificates: Annotated[
        Path | None,
        Option(help="tls.crt, tls.key and ca.crt, for that and the webhook.", metavar="DIR"),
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
    node_taint: Annotated[
        str,
        Option(
            help="Use only the nodes that this NoSchedule taint keeps others off.", metavar="KEY"
        ),
    ] = "",
    namespaces: Annotated[
        list[str] | None,
        Option("--only-namespace", help="Serve only these. Repeatable.", metavar="NAME"),
    ] = None,
    kueue_jobs: Annotated[
        KueueJobsName,
        Option(help="Whether to admit Kueue's jobs. With auto, only if Kueue is not installed."),
    ] = KueueJobsName.AUTO,
    lease_name: Annotated[
        str | None,
        Option(
            help="Copies with one lease elect a leader. [default: gangline-leader]", metavar="NAME"
        ),
    ] = None,
    lease_duration: Annotated[
        str, Option(help="How long a standby waits for a silent leader.", metavar="DURATION")
    ] = "15s",
    recount_interval: Annotated[
        str, Option(help="How often all is checked against a fresh listing.", metavar="DURATION")
    ] = "10m",
    log_format: Annotated[Format, Option(help="JSON has every decision.")] = Format.TEXT,
    check: Annotated[bool, Option("--check", help="Only check the settings.")] = False,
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
    autoscaling: Annotated[
        bool,
        Option(help="Make placeholder pods and ProvisioningRequests, and annotate reserved nodes."),
    ] = True,
    provision_timeout: Annotated[
        str, Option(help="How long a job asks for nodes before it pauses.", metavar="DURATION")
    ] = "15m",
    keeper_image: Annotated[
        str, Option(help="Any image with sh, for the pods that keep shared cards.", metavar="IMAGE")
    ] = "ubuntu:24.04",
    sharing_runtime_class: Annotated[
        str | None,
        Option(
            help="The RuntimeClass of pods that share a GPU, or '' for none. "
            "[default: as the cluster needs]",
            metavar="NAME",
        ),
    ] = None,
    qualified_devices: Annotated[
        bool | None,
        Option(
            "--qualified-devices/--no-qualified-devices",
            help="Give shared cards their CDI names. [default: as the cluster needs]",
        ),
    ] = None,
    state_namespace: Annotated[
        str, Option(help="Where it keeps the ConfigMap gangline-state.", metavar="NAME")
    ] = "kube-system",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Log every decision.")] = False,
) -> None:
    """Run the scheduler."""
    import uvloop

    from gangline.client.spec import checked_name
    from gangline.dialects.core.keys import SCHEDULER_NAME
    from gangline.dialects.core.runtime_class import SharingSettings
    from gangline.dialects.reader.confinement import Confinement
    from gangline.dialects.reader.other_schedulers import KueueJobs
    from gangline.inputs.growable import read_growable
    from gangline.kube.credentials import Login
    from gangline.live import serve as live
    from gangline.live.options import ServeOptions, default_lease
    from gangline.live.process.log import set_up_logging
    from gangline.model import replace
    from gangline.model.policy import Policy
    from gangline.records.settings import Settings
    from gangline.web.site import Secure, site

    if listen_tls and not certificates:
        raise InputError("--listen-tls needs --certificates")
    if sharing_runtime_class and not re.fullmatch(_DOMAIN_NAME, sharing_runtime_class):
        raise InputError(
            f"--sharing-runtime-class is {sharing_runtime_class!r}; "
            "`kubectl get runtimeclass` lists the names"
        )
    address = parse_address("--listen", listen) if listen else None
    secure = (
        Secure(parse_address("--listen-tls", listen_tls), certificates)
        if listen_tls and certificates
        else None
    )
    route = _route(webhook_listen, webhook_url, webhook_service)._replace(certificates=certificates)
    is_inline = config and growable == config  # The pools are under a key of the config file.
    settings = Settings(
        tuple(scheduler_names or [SCHEDULER_NAME]),
        replace(Policy(), **flags.given()),
        tuple(read_growable(growable, "growable") if is_inline else read_growable(growable)),
        keeper_image,
        Confinement(node_taint, tuple(namespaces or ())),
        SharingSettings(sharing_runtime_class, qualified_devices),
        tuple(flags.accelerators or ()),
    )
    options = ServeOptions(
        settings,
        state_namespace,
        route if webhook else None,
        shadow,
        history,
        history_days,
        lease_name=checked_name(lease_name, "--lease-name")
        if lease_name
        else default_lease(settings),
        lease_seconds=round(_at_least(2, "--lease-duration", lease_duration)),
        recount_seconds=_at_least(1, "--recount-interval", recount_interval),
        autoscaling=autoscaling,
        provision_seconds=_at_least(1, "--provision-timeout", provision_timeout),
        kueue_jobs=KueueJobs(kueue_jobs),
    )
    if check:
        print("The settings are sound.")
        return
    set_up_logging(as_json=log_format is Format.JSON, verbose=verbose)
    uvloop.run(live.serve(Login(kubeconfig, context), options, partial(site, address, secure)))


def _at_least(least: float, flag: str, text: str) -> float:
    if not least <= (value := seconds(flag, text)) <= 10**8:
        raise InputError(f"{flag} is {text}; give from {least}s to three years")
    return value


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
