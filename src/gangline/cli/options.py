"""Flags that several commands share."""

import inspect
import time
from collections.abc import Awaitable, Callable
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple, TypeVar

from typer import Option

from gangline.errors import InputError

if TYPE_CHECKING:
    from gangline.client.session import Session
    from gangline.records.snapshot import Snapshot

_Result = TypeVar("_Result")


class Format(StrEnum):
    """The choices of `--output` for most commands."""

    TEXT = "text"
    JSON = "json"


Output = Annotated[Format, Option("--output", "-o", help="How to print the result.")]
Nodes = Annotated[
    int | None,
    Option(
        "--nodes", help="The number of fake nodes, each with 8 H100s. [default: 4]", metavar="N"
    ),
]
Cluster = Annotated[
    Path | None,
    Option(
        "--cluster",
        help="Read the nodes from a file of pools, Node manifests or CSV.",
        metavar="FILE",
    ),
]
BinDir = Annotated[
    Path | None,
    Option(
        "--bin-dir",
        help="A folder with etcd, kube-apiserver, kube-controller-manager and kubectl. "
        "If neither this nor GANGLINE_BIN_DIR is given, they are installed once.",
        metavar="DIR",
    ),
]
Kubeconfig = Annotated[Path | None, Option(help="The kubeconfig file to use.", metavar="FILE")]
Context = Annotated[str | None, Option(help="The kubeconfig context to use.", metavar="NAME")]
Everywhere = Annotated[bool, Option("--all-namespaces", "-A", help="Include all namespaces.")]


class Connection(NamedTuple):
    """The flags that say which cluster and namespace to use, and where its `serve` is."""

    namespace: Annotated[
        str | None, Option("--namespace", "-n", help="The namespace to use.", metavar="NAME")
    ] = None
    kubeconfig: Kubeconfig = None
    context: Context = None
    server: Annotated[
        str | None,
        Option(
            help="The URL of `gangline serve`. [default: found from the cluster]",
            metavar="URL",
            envvar="GANGLINE_SERVER",
        ),
    ] = None
    state_namespace: Annotated[
        str | None,
        Option(
            help="The namespace of the scheduler's state. [default: found from the cluster]",
            metavar="NAME",
        ),
    ] = None

    def run(self, work: "Callable[[Session], Awaitable[_Result]]") -> "_Result":
        """Connect to the cluster, and block until `work` is done."""
        from gangline.client.session import Access, run_in

        return run_in(Access(**self._asdict()), work)


class Recording(NamedTuple):
    """The flags with which a command reads a snapshot or a history in place of a cluster."""

    source: Annotated[
        Path | None,
        Option("--from", help="Read a snapshot or a history, not the cluster.", metavar="PATH"),
    ] = None
    at: Annotated[
        str | None,
        Option(
            help="The time to read in the --from history: a date, or how long ago.", metavar="TIME"
        ),
    ] = None

    def snapshot(self) -> "Snapshot | None":
        """The recorded cluster, or None if `--from` is not given."""
        if not self.source:
            if self.at:
                raise InputError("--at goes with --from and a history")
            return None
        from gangline.inputs.moments import parse_moment
        from gangline.records.sources import snapshot_in

        at = parse_moment("--at", self.at, time.time()) if self.at else None
        return snapshot_in(self.source, at)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that typer sees the fields of each NamedTuple parameter as flags."""
    own = inspect.signature(command).parameters
    groups = {name: p.annotation for name, p in own.items() if hasattr(p.annotation, "_fields")}

    @wraps(command)
    def spliced(**given: object) -> None:
        for name, group in groups.items():
            given[name] = group(*map(given.pop, group._fields))
        command(**given)

    flags = [each for name, each in own.items() if name not in groups]
    flags += (
        each for group in groups.values() for each in inspect.signature(group).parameters.values()
    )
    flags = [each.replace(kind=each.KEYWORD_ONLY) for each in flags]
    spliced.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    spliced.__annotations__ = {each.name: each.annotation for each in flags}
    return spliced


def parse_address(flag: str, text: str) -> tuple[str, int]:
    """A host and a port. The host "" stands for every address, of both IPv4 and IPv6."""
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or len(port) > 5 or int(port) > 65535:
        raise InputError(f"{flag} is {text!r}; write it like 127.0.0.1:8642")
    return host.strip("[]"), int(port)
