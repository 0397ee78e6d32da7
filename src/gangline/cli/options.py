"""Flags that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from gangline.errors import InputError


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Output = Annotated[Format, Option("--output", "-o", help="How to print the result.")]
Nodes = Annotated[
    int | None,
    Option("--nodes", help="This many nodes of 8 H100s. Four if not given.", metavar="N"),
]
Cluster = Annotated[
    Path | None,
    Option("--cluster", help="Nodes from a file: pools, Node manifests or a CSV.", metavar="FILE"),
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
Kubeconfig = Annotated[Path | None, Option(help="As for kubectl.", metavar="FILE")]
Context = Annotated[str | None, Option(help="As for kubectl.", metavar="NAME")]
StateNamespace = Annotated[
    str, Option(help="Where `serve` keeps the ConfigMap gangline-state.", metavar="NAME")
]

DEFAULT_NODES = 4
STATE_NAMESPACE = "kube-system"


def parse_address(flag: str, text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or len(port) > 5 or int(port) > 65535:
        raise InputError(f"{flag} is {text!r}; write it like 127.0.0.1:8642")
    return host.strip("[]") or "0.0.0.0", int(port)
