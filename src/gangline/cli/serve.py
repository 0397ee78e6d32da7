"""`gangline serve`."""

import re
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context as CommandContext
from typer import Option

from gangline.cli.options import Context, Format, Kubeconfig, parse_address
from gangline.cli.policy import Growable, PolicyFlags, Prime, seconds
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
        Option(
            help="Read settings from this YAML file. Flags override it.",
            metavar="FILE",
            is_eager=True,
            callback=_load,
        ),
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
        str | None,
        Option(
            help="Where to serve the dashboard and API over HTTPS. Needs --certificates.",
            metavar="HOST:PORT",
        ),
    ] = None,
    certificates: Annotated[
        Path | None,
        Option(
            help="A folder with tls.crt, tls.key and ca.crt, for --listen-tls and the webhook.",
            metavar="DIR",
        ),
    ] = None,
    webhook: Annotated[
        bool, Option(help="Run the webhook that shared GPUs and Kueue's jobs need.")
    ] = True,
    webhook_listen: Annotated[
        str | None,
        Option(
            help="Where the webhook listens. [default: a free port on loopback]",
            metavar="HOST:PORT",
        ),
    ] = None,
    webhook_url: Annotated[
        str | None,
        Option(help="The URL at which the API server reaches the webhook.", metavar="URL"),
    ] = None,
    webhook_service: Annotated[
        str | None,
        Option(
            help="The Service whose port 443 leads to the webhook, instead of --webhook-url.",
            metavar="NAMESPACE/NAME",
        ),
    ] = None,
    node_taint: Annotated[
        str,
        Option(
            help="Use only the nodes that have a NoSchedule taint with this key.", metavar="KEY"
        ),
    ] = "",
    namespaces: Annotated[
        list[str] | None,
        Option(
            "--only-namespace", help="Schedule only in this namespace. Repeatable.", metavar="NAME"
        ),
    ] = None,
    kueue_jobs: Annotated[
        KueueJobsName,
        Option(help="Whether to admit Kueue's jobs. With auto, only if Kueue is not installed."),
    ] = KueueJobsName.AUTO,
    kueue_metrics: Annotated[bool, Option(help="Also export Kueue's metrics at /metrics.")] = False,
    verify_users: Annotated[
        bool,
        Option(
            help="Stop users from posing as others, forging an admission, "
            "or protecting a job that is already running."
        ),
    ] = False,
    trusted: Annotated[
        list[str] | None,
        Option(
            "--trusted-submitter",
            help="A user, or group:NAME, exempt from --verify-users. Repeatable.",
            metavar="NAME",
        ),
    ] = None,
    lease_name: Annotated[
        str | None,
        Option(
            help="The Lease for leader election. [default: gangline-leader, "
            "with a suffix if no --scheduler-name is gangline]",
            metavar="NAME",
        ),
    ] = None,
    lease_duration: Annotated[
        str,
        Option(
            help="How long a standby replica waits for the leader to renew its Lease.",
            metavar="DURATION",
        ),
    ] = "15s",
    recount_interval: Annotated[
        str,
        Option(
            help="How often to check the scheduler's state against a fresh listing.",
            metavar="DURATION",
        ),
    ] = "10m",
    log_format: Annotated[
        Format, Option(help="The log format. json logs every decision.")
    ] = Format.TEXT,
    check: Annotated[bool, Option("--check", help="Check the settings, and exit.")] = False,
    shadow: Annotated[
        bool,
        Option(
            "--shadow",
            help="Write nothing to the cluster, and only report the jobs that would start.",
        ),
    ] = False,
    history: Annotated[
        Path | None, Option(help="Record the scheduling history in this folder.", metavar="DIR")
    ] = None,
    history_days: Annotated[
        int | None,
        Option(help="Delete history older than N days. [default: keep all]", metavar="N", min=1),
    ] = None,
    prometheus: Annotated[
        str | None,
        Option(
            help="A Prometheus server with DCGM metrics, used to find idle GPUs.", metavar="URL"
        ),
    ] = None,
    prometheus_token: Annotated[
        Path | None, Option(help="A file with a bearer token for --prometheus.", metavar="FILE")
    ] = None,
    prometheus_ca: Annotated[
        Path | None, Option(help="The CA certificate for --prometheus.", metavar="FILE")
    ] = None,
    idle_window: Annotated[
        str,
        Option(
            help="How long a GPU must do nothing to be idle. "
            "A GPU with no sample in this time counts as busy.",
            metavar="DURATION",
        ),
    ] = "2m",
    kept_log_lines: Annotated[
        int,
        Option(
            help="How many of a stopped pod's last log lines to keep. 0 keeps none.",
            metavar="N",
            min=0,
            max=1000,
        ),
    ] = 100,
    notify_url: Annotated[
        str | None,
        Option(
            help="Post each job's start, eviction and end to this URL, as JSON.",
            metavar="URL",
            envvar="GANGLINE_NOTIFY_URL",
        ),
    ] = None,
    notify_token: Annotated[
        Path | None, Option(help="A file with a bearer token for --notify-url.", metavar="FILE")
    ] = None,
    flags: PolicyFlags = PolicyFlags(),
    growable: Growable = None,
    prime: Prime = None,
    autoscaling: Annotated[
        bool,
        Option(
            help="Ask a node autoscaler for nodes, with placeholder pods and "
            "ProvisioningRequests, and annotate reserved nodes."
        ),
    ] = True,
    provision_timeout: Annotated[
        str,
        Option(
            help="How long a job asks the autoscaler for nodes before it backs off.",
            metavar="DURATION",
        ),
    ] = "15m",
    keeper_image: Annotated[
        str, Option(help="Any image with sh, for the pods that hold shared GPUs.", metavar="IMAGE")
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
            help="Refer to shared GPUs by their CDI names. [default: as the cluster needs]",
        ),
    ] = None,
    state_namespace: Annotated[
        str,
        Option(
            help="The namespace for the scheduler's Lease, ConfigMaps and Secrets.", metavar="NAME"
        ),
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
    from gangline.live.idle.prometheus import Source
    from gangline.live.options import ServeOptions, default_lease
    from gangline.live.process.log import set_up_logging
    from gangline.live.stories.notifier import checked_url
    from gangline.live.users import Verification
    from gangline.model import replace
    from gangline.model.policy import Policy
    from gangline.records.settings import Settings
    from gangline.sim.primer import read_primer
    from gangline.web.site import Secure, site

    if listen_tls and not certificates:
        raise InputError("--listen-tls needs --certificates")
    if (prometheus_token or prometheus_ca) and not prometheus:
        raise InputError("--prometheus-token and --prometheus-ca go with --prometheus")
    if notify_token and not notify_url:
        raise InputError("--notify-token goes with --notify-url")
    if not 1 <= (window := seconds("--idle-window", idle_window)) <= 3600:
        raise InputError(f"--idle-window is {idle_window}; give from 1s to 1h")
    source = Source(prometheus, prometheus_token, prometheus_ca, window) if prometheus else None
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
    if verify_users and not webhook:
        raise InputError("--verify-users needs the webhook; leave out --no-webhook")
    if verify_users:
        route = route._replace(verification=Verification(tuple(trusted or ())))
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
        kueue_metrics=kueue_metrics,
        prometheus=source.checked() if source else None,
        primer=read_primer(prime),
        kept_log_lines=kept_log_lines,
        notify_url=checked_url(notify_url.strip(), notify_token) if notify_url else "",
        notify_token=notify_token,
    )
    if check:
        print("The settings are sound.")
        return
    set_up_logging(as_json=log_format is Format.JSON, verbose=verbose)
    own_site = partial(site, address, secure, history=history)
    uvloop.run(live.serve(Login(kubeconfig, context), options, own_site))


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
