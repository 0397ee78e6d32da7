"""`serve --config`: the flags as one YAML file. People store it, so its keys never change."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from gangline.cli.options import parse_address
from gangline.errors import InputError
from gangline.inputs.documents import parse_documents
from gangline.inputs.text import read_text
from gangline.model.quantity import parse_duration

_Name = Annotated[str, Meta(pattern=r"^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$")]
_Duration = str | int | None
_DURATIONS = (
    "min_run_time",
    "half_life",
    "repair_deadline",
    "lease_duration",
    "recount_interval",
    "idle_window",
)
_ADDRESSES = ("listen", "listen_tls", "webhook_listen")
_PATHS = ("history", "prime", "certificates", "prometheus_token", "prometheus_ca", "notify_token")


class Config(Struct, rename="camel", forbid_unknown_fields=True):
    """The file's keys. Each field is named as its parameter of `serve`, and is None if unset."""

    version: Literal[1] = 1
    scheduler_names: list[_Name] | None = None
    shadow: bool | None = None
    node_taint: str | None = None
    namespaces: list[_Name] | None = msgspec.field(default=None, name="onlyNamespaces")
    kueue_jobs: Literal["auto", "take", "leave"] | None = None
    kueue_metrics: bool | None = None
    verify_users: bool | None = None
    trusted: list[Annotated[str, Meta(min_length=1)]] | None = msgspec.field(
        default=None, name="trustedSubmitters"
    )
    order: Literal["backfill", "learned", "greedy", "strict"] | None = None
    eviction: bool | None = None
    max_evictions: Annotated[int, Meta(ge=0)] | None = msgspec.field(
        default=None, name="maxEvictionsPerHour"
    )
    min_run_time: _Duration = None
    half_life: _Duration = None
    repair_deadline: _Duration = None
    failing_nodes: Literal["auto", "rest", "ignore"] | None = None
    accelerators: list[str] | None = None
    growable: dict[str, Any] | None = None
    keeper_image: str | None = None
    sharing_runtime_class: str | None = None
    qualified_devices: bool | None = None
    history: str | None = None
    history_days: Annotated[int, Meta(ge=1)] | None = None
    prime: str | None = None
    prometheus: str | None = None
    prometheus_token: str | None = None
    prometheus_ca: str | None = None
    idle_window: _Duration = None
    kept_log_lines: Annotated[int, Meta(ge=0, le=1000)] | None = None
    notify_url: str | None = None
    notify_token: str | None = None
    listen: str | None = None
    listen_tls: str | None = None
    certificates: str | None = None
    webhook: bool | None = None
    autoscaling: bool | None = None
    provision_timeout: _Duration = None
    webhook_listen: str | None = None
    webhook_url: str | None = None
    webhook_service: str | None = None
    state_namespace: _Name | None = None
    lease_name: _Name | None = None
    lease_duration: _Duration = None
    recount_interval: _Duration = None
    log_format: Literal["text", "json"] | None = None
    verbose: bool | None = None


def read_config(path: Path) -> dict[str, object]:
    """The defaults for the flags, by the names of their parameters."""
    documents = list(parse_documents(path, read_text(path)))
    if len(documents) > 1:
        raise documents[1].error("the settings are one document; join them")
    if not documents:
        return {}
    fields = msgspec.structs.asdict(documents[0].convert(Config))
    given = {name: value for name, value in fields.items() if value is not None}
    for name, value in given.items():
        try:
            if name in _DURATIONS:
                given[name] = f"{parse_duration(str(value)):f}s"
            elif name in _ADDRESSES:
                parse_address("an address", value)
        except InputError as error:
            raise documents[0].error(str(error), str(value)) from error
    given |= {name: path.parent / given[name] for name in _PATHS if name in given}
    return given | ({"growable": path} if "growable" in given else {})
