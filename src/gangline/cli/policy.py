"""The flags that set the policy, which `serve`, `simulate` and `compare` share."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Option

from gangline.errors import InputError


class OrderName(StrEnum):
    """The choices of `--order`."""

    BACKFILL = "backfill"
    LEARNED = "learned"
    GREEDY = "greedy"
    STRICT = "strict"


class FailingNodesName(StrEnum):
    """The choices of `--failing-nodes`."""

    AUTO = "auto"
    REST = "rest"
    IGNORE = "ignore"


def _name_accelerators(resources: list[str] | None) -> list[str] | None:
    """Have the flag take effect at once, before the command reads any node or pod."""
    from gangline.model.quantity import name_accelerators

    for name in resources or ():
        if not re.fullmatch(r"[a-z0-9][-a-z0-9.]{0,252}/[A-Za-z0-9][-A-Za-z0-9_.]{0,62}", name):
            raise InputError(f"--accelerator is {name!r}; name a resource, like example.com/fpga")
    name_accelerators(resources or ())
    return resources


Accelerators = Annotated[
    list[str] | None,
    Option(
        "--accelerator",
        help="Count this extended resource like GPUs. Repeatable.",
        metavar="NAME",
        callback=_name_accelerators,
    ),
]
Growable = Annotated[
    Path | None,
    Option(help="A file of the node pools that an autoscaler may grow.", metavar="FILE"),
]

Prime = Annotated[
    Path | None,
    Option(help="Learn run times from this trace or history first.", metavar="PATH"),
]


class PolicyFlags(NamedTuple):
    """The policy's flags. One that is not given is None."""

    order: Annotated[
        OrderName | None,
        Option(help="The scheduling order of queues that set none. [default: backfill]"),
    ] = None
    eviction: Annotated[
        bool | None,
        Option(
            "--eviction/--no-eviction", help="Whether jobs may be evicted to make room for others."
        ),
    ] = None
    max_evictions: Annotated[
        int | None,
        Option(
            "--max-evictions-per-hour",
            min=0,
            metavar="JOBS",
            help="The most jobs to evict in an hour. [default: no limit]",
        ),
    ] = None
    min_run_time: Annotated[
        str | None,
        Option(
            help="How long a job is safe from fair-share eviction. [default: 10m]",
            metavar="DURATION",
        ),
    ] = None
    half_life: Annotated[
        str | None,
        Option(
            help="The half-life of past usage, for fair share. [default: 24h]", metavar="DURATION"
        ),
    ] = None
    repair_deadline: Annotated[
        str | None,
        Option(
            help="How long a gang may lack pods before it is requeued. [default: 5m]",
            metavar="DURATION",
        ),
    ] = None
    failing_nodes: Annotated[
        FailingNodesName | None,
        Option(
            help="Whether to suspend a node on which jobs keep failing: auto does if the failed "
            "pods succeed elsewhere, rest does even if not, and ignore never does. [default: auto]"
        ),
    ] = None
    accelerators: Accelerators = None
    """These describe the cluster, and so are no part of `given`."""

    def given(self) -> dict[str, object]:
        """The flags that were given, as values for the fields of `Policy`."""
        from gangline.model.policy import FailingNodes, Order

        fields: dict[str, object] = {
            "order": self.order and Order(self.order),
            "eviction": False if self.max_evictions == 0 else self.eviction,
            "evictions_per_hour": self.max_evictions,
            "failing_nodes": self.failing_nodes and FailingNodes(self.failing_nodes),
        }
        for name in ("min_run_time", "half_life", "repair_deadline"):
            if (text := getattr(self, name)) is not None:
                fields[name] = seconds(f"--{name.replace('_', '-')}", text)
        if fields.get("half_life") == 0:
            raise InputError("--half-life is 0; give a duration such as 24h")
        return {name: value for name, value in fields.items() if value is not None}


def seconds(flag: str, text: str) -> float:
    """Parse a flag's duration. An error names the flag."""
    from gangline.model.quantity import parse_duration

    try:
        return parse_duration(text)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from error
