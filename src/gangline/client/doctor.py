"""Looks over a cluster for what would trouble Gangline, or what another scheduler has left."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Awaitable, Iterator
from enum import StrEnum

import msgspec
from msgspec import Struct

from gangline import __version__
from gangline.client import leftovers
from gangline.client.session import Session
from gangline.dialects.core.nodes import GPU_MEMORY, GPU_PRODUCT, read_node
from gangline.dialects.core.objects import NODE, POD, NodeObject, Object, PodObject
from gangline.dialects.reader.other_schedulers import (
    LEASE,
    NOT_HEARTBEATS,
    holders,
    is_held,
    scheduler_in,
)
from gangline.dialects.registry import KINDS
from gangline.kube.client import ApiError, Client
from gangline.kube.rights import may
from gangline.live.options import LEASE_PREFIX
from gangline.live.persist.state import StateStore
from gangline.live.watch.lists import list_kinds, list_objects
from gangline.model.explanation import listed
from gangline.model.quantity import GPU, counted

_TESTED_MINOR = 34
_LEAST_MINOR = 30
_OPERATORS = re.compile(
    "kuberay|mpi-operator|training-operator|trainer-controller|jobset|/lws|spark-operator|"
    "gpu-operator|k8s-device-plugin|dra-driver|/kueue|volcanosh/|yunikorn|kai-scheduler|hami"
)
_TO_SUBMIT = (
    ("create", "batch", "jobs"),
    ("list", "batch", "jobs"),
    ("delete", "batch", "jobs"),
    ("create", "", "services"),
    ("create", "", "configmaps"),
    ("list", "", "pods"),
    ("get", "", "pods/log"),
    ("create", "", "pods/exec"),
)
_TO_SERVE = (
    ("watch", "", "pods"),
    ("watch", "", "nodes"),
    ("watch", "batch", "jobs"),
    ("create", "", "pods/binding"),
    ("create", "", "pods/eviction"),
    ("create", "", "events"),
    ("patch", "", "pods/status"),
    ("patch", "batch", "jobs"),
)


class Level(StrEnum):
    """How serious a finding is. Only a problem makes `doctor` exit 1."""

    OK = "ok"
    NOTE = "note"
    PROBLEM = "problem"


class Finding(Struct, frozen=True):
    """One row of `doctor`'s report."""

    topic: str
    level: Level
    message: str


class _Version(Struct, rename="camel"):
    """The API server's answer at /version."""

    git_version: str = ""
    minor: str = ""


async def examine(session: Session) -> list[Finding]:
    client = session.client
    findings = await _or_unseen("versions", _versions(client))
    findings += await _or_unseen("rights", _rights(client, session.namespace))
    return findings + await _or_unseen("cluster", _contents(session))


async def _or_unseen(topic: str, check: Awaitable[list[Finding]]) -> list[Finding]:
    """The check's findings or, if the API server refuses it, a note that it was not made."""
    try:
        return await check
    except ApiError as error:
        return [Finding(topic, Level.NOTE, f"not checked: {error}")]


async def _versions(client: Client) -> list[Finding]:
    version = msgspec.json.decode(await client.get("/version"), type=_Version)
    minor = int(re.sub("[^0-9]", "", version.minor) or 0)
    message = f"Gangline {__version__}, Kubernetes {version.git_version}"
    if minor < _LEAST_MINOR:
        return [
            Finding("versions", Level.PROBLEM, f"{message}; it needs 1.{_LEAST_MINOR} or later")
        ]
    note = f"; it is tested with 1.{_TESTED_MINOR}" if minor != _TESTED_MINOR else ""
    return [Finding("versions", Level.NOTE if note else Level.OK, message + note)]


async def _rights(client: Client, namespace: str) -> list[Finding]:
    to_read = [("list", kind.group, kind.plural) for kind in KINDS if not kind.optional]
    findings = []
    for purpose, wanted, where in (
        ("read the cluster", to_read, ""),
        (f"run jobs in {namespace}", _TO_SUBMIT, namespace),
        ("run `serve`", _TO_SERVE, ""),
    ):
        allowed = await asyncio.gather(*(may(client, *each, where) for each in wanted))
        lacking = [f"{v} {r}" for (v, _, r), has in zip(wanted, allowed, strict=True) if not has]
        message = (
            f"to {purpose} you lack: {', '.join(lacking)}" if lacking else f"you may {purpose}"
        )
        findings.append(Finding("rights", Level.NOTE if lacking else Level.OK, message))
    return findings


async def _contents(session: Session) -> list[Finding]:
    """The findings about what is in the cluster: schedulers, operators, CRDs, GPUs, leftovers."""
    client = session.client
    listing = await list_kinds(client, KINDS, needed=POD)
    saved = await StateStore(client, session.server_address.state_namespace).load()
    names = saved.settings.scheduler_names if saved else ()
    leases = await list_objects(client, LEASE, params=NOT_HEARTBEATS)
    pods = [each for each in listing[POD] if isinstance(each, PodObject)]
    alive = {
        other.name
        for other in (*holders(leases, (), time.time()), *filter(None, map(scheduler_in, pods)))
    }
    is_led = any(
        lease.metadata.name.startswith(LEASE_PREFIX) and is_held(lease, time.time())
        for lease in leases
    )
    findings = [
        *_schedulers(names, alive, is_led=is_led),
        *_operators(pods),
        *await _kinds(client),
        *_gpus(listing[NODE]),
    ]
    for topic, problems in (
        ("groups", leftovers.groups(listing)),
        ("finalizers", leftovers.finalizers(listing, alive)),
        ("jobs", () if is_led else leftovers.of_gangline(listing)),
    ):
        findings += _problems(topic, list(problems))

    async def webhooks() -> list[Finding]:
        return _problems("webhooks", await leftovers.webhooks(client))

    return findings + await _or_unseen("webhooks", webhooks())


def _problems(topic: str, messages: list[str]) -> list[Finding]:
    return [Finding(topic, Level.PROBLEM, each) for each in messages] or [
        Finding(topic, Level.OK, "none is left behind")
    ]


def _schedulers(ours: tuple[str, ...], alive: set[str], *, is_led: bool) -> Iterator[Finding]:
    if ours and not is_led:
        yield Finding("schedulers", Level.NOTE, "no Gangline holds the lease, so it may be down")
    yield Finding(
        "schedulers",
        Level.OK,
        f"Gangline serves as {listed(ours)}" if ours else "Gangline has not run here",
    )
    yield Finding(
        "schedulers", Level.OK, f"others that are alive: {', '.join(sorted(alive)) or 'none seen'}"
    )
    for name in sorted(alive.intersection(ours) - {"default-scheduler"}):
        yield Finding(
            "schedulers", Level.PROBLEM, f"{name} is alive, and Gangline has its name too; stop one"
        )


def _operators(pods: list[PodObject]) -> Iterator[Finding]:
    images = {c.image for pod in pods if pod.status.phase == "Running" for c in pod.spec.containers}
    known = sorted(
        {each.partition("@")[0].rpartition("/")[2] for each in images if _OPERATORS.search(each)}
    )
    yield Finding("operators", Level.OK, ", ".join(known) or "none runs in the cluster")


async def _kinds(client: Client) -> list[Finding]:
    served: dict[str, list[str]] = {}
    findings = []
    for kind in (each for each in KINDS if each.optional and not (each.only or each.is_extra)):
        for version in kind.versions:
            try:
                await client.get(kind.path(version=version), {"limit": "1"})
            except ApiError as error:
                if error.status == 403 and await _exists(client, version):
                    message = f"you may not list {kind.plural}.{kind.group}, so they are left out"
                    findings.append(Finding("CRDs", Level.NOTE, message))
                    break
            else:
                served.setdefault(version, []).append(kind.name)
                break
    found = [Finding("CRDs", Level.OK, f"{v}: {', '.join(served[v])}") for v in sorted(served)]
    if not await _exists(client, "gangline.dev/v1"):
        findings.append(
            Finding(
                "CRDs", Level.NOTE, "Gangline's Queue is not installed; `gangline crd` prints it"
            )
        )
    return found + findings


async def _exists(client: Client, version: str) -> bool:
    try:
        return bool(await client.get(f"/apis/{version}"))
    except ApiError:
        return False


def _gpus(items: list[Object]) -> Iterator[Finding]:
    objects = [each for each in items if isinstance(each, NodeObject)]
    nodes = [node for node in map(read_node, objects) if node.allocatable.get(GPU) or node.slices]
    cards: Counter[str] = Counter()
    for node in nodes:
        cards[node.gpu_model or "of no known model"] += node.allocatable.get(GPU, 0)
    totals = ", ".join(f"{count:,} {model}" for model, count in sorted(cards.items()))
    yield Finding(
        "GPUs",
        Level.OK if nodes else Level.NOTE,
        f"{totals}, on {counted(len(nodes), 'node')}" if nodes else f"no node offers {GPU}",
    )
    for label, use in ((GPU_PRODUCT, "choosing a model"), (GPU_MEMORY, "sharing a card by memory")):
        if lacking := [node.name for node in nodes if label not in node.labels]:
            yield Finding(
                "GPUs", Level.NOTE, f"{label} is missing on {listed(lacking)}; {use} needs it"
            )
    for item in objects:
        has, offers = (
            str(part.get(GPU, 0)) for part in (item.status.capacity, item.status.allocatable)
        )
        if item.status.allocatable and has != offers:
            yield Finding(
                "GPUs", Level.PROBLEM, f"{item.metadata.name} offers {offers} of its {has} GPUs"
            )
