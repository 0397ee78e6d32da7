"""Helpers for localities, which keep a gang's pods together, and for pods' ranks."""

import re
from collections.abc import Iterable, Iterator, Mapping

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.limits import LONGEST_NAME, Few
from gangline.dialects.core.nodes import GPU_PRODUCT
from gangline.dialects.core.objects import Fields, Kind, Object
from gangline.dialects.core.store import Store
from gangline.errors import InputError
from gangline.model.facts import HOSTNAME, Gang, Locality

_LABEL = re.compile(r"([-a-z0-9.]+/)?[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?")
_RANKS = (
    keys.RANK,
    "volcano.sh/task-index",
    "training.kubeflow.org/replica-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "batch.kubernetes.io/job-completion-index",
    "apps.kubernetes.io/pod-index",
    "kueue.x-k8s.io/pod-group-pod-index",
)
_JOB_INDEX = "jobset.sigs.k8s.io/job-index"


class Level(Fields):
    """One of a Topology's `spec.levels`."""

    node_label: str
    alias: str = ""


class TopologySpec(Fields):
    """A Topology's `spec`."""

    levels: Few[Level] = ()
    """The levels, the widest first."""


class TopologyObject(Object):
    """Kueue's or KAI's Topology."""

    spec: TopologySpec = field(default_factory=TopologySpec)


def located(gang: Gang, localities: Iterable[Locality]) -> Gang:
    """The gang with these localities added."""
    found = tuple(dict.fromkeys((*gang.localities, *localities)))
    return replace(gang, localities=found) if found else gang


def on_one_gpu_model(gang: Gang, roles: tuple[str, ...] = ()) -> Gang:
    """Keep the GPU pods of these roles, or of all, to one model: ranks go at the slowest's pace."""
    return located(gang, [Locality(GPU_PRODUCT, roles=roles, gpus_only=True)])


def checked_label(text: str) -> str:
    if len(label := text.strip()) > LONGEST_NAME or not _LABEL.fullmatch(label):
        raise InputError(f"{text!r} is no node label; write it like {keys.RACK}", value=text)
    return label


def rank_of(labels: Mapping[str, str], pods_per_job: int = 1) -> int:
    """A pod's place among those of its role, or -1."""
    for key in _RANKS:
        if key in labels:
            index, job = labels[key], labels.get(_JOB_INDEX, "0")
            if (index + job).isdecimal() and index and job and len(index + job) < 12:
                return min(int(job) * max(0, pods_per_job) + int(index), 2**31)
    return -1


def at_level(
    kind: Kind, store: Store, level: str, *, required: bool, name: str = ""
) -> Iterator[Locality]:
    """The localities that keep pods to one domain of a Topology's level, or of a plain label.

    The Topology's narrower levels are preferred too. If the level is not required, so are the wider
    ones, so that the pods spread out step by step.
    """
    for item in sorted(store.all(kind), key=lambda item: item.metadata.name):
        if isinstance(item, TopologyObject) and name in ("", item.metadata.name):
            levels = item.spec.levels
            if own := next((e for e in levels if level in (e.node_label, e.alias)), None):
                near = levels[levels.index(own) + 1 :] if required else levels
                yield Locality(own.node_label, required)
                yield from (Locality(e.node_label, False) for e in near if e.node_label != HOSTNAME)
                return
    yield Locality(checked_label(level), required)


def for_roles(
    localities: Iterable[Locality], roles: tuple[str, ...], size: int = 0
) -> list[Locality]:
    return [replace(each, roles=roles, size=size) for each in localities]
