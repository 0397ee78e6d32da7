"""One process that plays the kubelet of every fake node. No container runs."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http import HTTPStatus
from ipaddress import IPv4Address
from itertools import count
from typing import Any, Generic, TypeVar

from gangline.dialects.core import keys
from gangline.dialects.core.nodes import read_node
from gangline.dialects.core.objects import NODE, Json, NodeObject, parse_timestamp
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.core.store import Name
from gangline.dialects.dra.objects import RESOURCE_CLAIM, ClaimObject
from gangline.dialects.fake.gpus import FakeGpus
from gangline.dialects.fake.pods import lifetime
from gangline.dialects.pods.pod import read_pod
from gangline.errors import InputError
from gangline.kube.client import APPLY_PATCH, STRATEGIC_PATCH, ApiError, Client
from gangline.kube.watch import Identity, Watch
from gangline.model.facts import HOSTNAME, Node
from gangline.model.shape import Shape
from gangline.sandbox import statuses
from gangline.sandbox.admission import refusal
from gangline.sandbox.cards import Cards, Use
from gangline.sandbox.course import INSTANT, Moment, Pace, Stint, moment_of
from gangline.sandbox.hardware import corrections, has_failed

log = logging.getLogger(__name__)

_Item = TypeVar("_Item")

_KWOK_NODE = "kwok.x-k8s.io/node"
_KWOK_GROUP = "cluster-autoscaler.kwok.nodegroup/name"
_WRITERS = 16
_POD_NETWORK = IPv4Address("10.128.0.1")


@dataclass(slots=True, eq=False)
class FakePod:
    """A bound pod, and how far its pretended run has come."""

    item: PodObject
    started: float | None = None
    """When it was admitted."""
    address: str = ""
    moment: Moment | None = None
    """Its state as last written."""
    outcome: str = ""
    """How the pod ended, in words. Empty until it has."""
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    told_to_stop: float | None = None
    is_removed: bool = False
    timer: asyncio.TimerHandle | None = None
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)


def is_kwoks(node: NodeObject) -> bool:
    return node.metadata.annotations.get(_KWOK_NODE) == "fake"


def is_fake(node: NodeObject) -> bool:
    return node.metadata.labels.get(keys.FAKE) == "true" or is_kwoks(node)


class Kubelet:
    """Admits, starts and ends the pods of fake nodes, by writing their status."""

    def __init__(
        self, client: Client, runs: Callable[[NodeObject], bool] = is_fake, pace: Pace = INSTANT
    ) -> None:
        """`runs` picks the nodes to play. The cards of KWOK's nodes are followed in any case."""
        self._runs = runs
        self._pace = pace
        self._cards: dict[str, Cards] = {}
        self._claims: dict[Name, ClaimObject] = {}
        self._down: set[str] = set()
        self.pods: dict[tuple[str, str], FakePod] = {}
        self._log_port = 0
        self._client = client
        self._nodes: dict[str, Node] = {}
        self._admitted: defaultdict[str, dict[FakePod, Shape]] = defaultdict(dict)
        self._addresses = count()
        self._tasks = asyncio.TaskGroup()
        self._writers = asyncio.Semaphore(_WRITERS)
        nodes = _Handlers(self._node_changed, self._node_deleted)
        pods = _Handlers(self._pod_changed, self._pod_deleted)
        claims = _Handlers(self._claim_changed, self._claim_deleted)
        self._watches: list[Watch[Any]] = [
            Watch(client, RESOURCE_CLAIM.path(), ClaimObject, claims, optional=True),
            Watch(client, NODE.path(), NodeObject, nodes),
            Watch(client, POD.path(), PodObject, pods, params={"fieldSelector": "spec.nodeName!="}),
        ]

    async def run(self, log_port: int) -> None:
        self._log_port = log_port
        async with self._tasks:
            for watch in self._watches:
                self._tasks.create_task(watch.run())

    def usage(self) -> Iterator[tuple[FakeGpus, list[Use]]]:
        by_node: defaultdict[str, list[PodObject]] = defaultdict(list)
        for pod in self.pods.values():
            if not pod.outcome and pod.item.status.phase not in ("Succeeded", "Failed"):
                by_node[pod.item.spec.node_name].append(pod.item)
        for name, cards in self._cards.items():
            if name not in self._down:
                yield cards.gpus, cards.uses(by_node[name], self._claims)

    def _claim_changed(self, item: ClaimObject) -> None:
        self._claims[item.metadata.namespace, item.metadata.name] = item

    def _claim_deleted(self, identity: Identity) -> None:
        self._claims.pop((identity.namespace, identity.name), None)

    def _follow_hardware(self, item: NodeObject) -> None:
        """Act on a node's fake health: fail the pods of a failed card or node, and patch it."""
        name, gpus = item.metadata.name, FakeGpus.of(item)
        was = self._cards[name].gpus if name in self._cards else None
        cards = self._cards.setdefault(name, Cards(gpus))
        running = list(self._admitted[name])
        uses = cards.uses((pod.item for pod in running), self._claims) if gpus.failed else []
        hit = {use.pod.metadata.uid for use in uses if use.unit.card in gpus.failed}
        cards.gpus = gpus
        if has_failed(item):
            self._down.add(name)
        else:
            self._down.discard(name)
        for pod in running:
            if name in self._down or pod.item.metadata.uid in hit:
                self._exit(pod, 1, "NodeLost" if name in self._down else "GPUFailed")
        for path, patch in corrections(item, gpus, was):
            self._tasks.create_task(self._send("PATCH", path, patch))

    def _node_changed(self, item: NodeObject) -> None:
        meta = item.metadata
        if self._runs(item) or is_kwoks(item):
            self._follow_hardware(item)
        if not self._runs(item):
            self._nodes.pop(meta.name, None)
            return
        is_new = meta.name not in self._nodes
        self._nodes[meta.name] = read_node(item)
        # An autoscaler's node is a copy of a template, which may have another node's addresses.
        if is_new and (not item.status.addresses or _KWOK_GROUP in meta.annotations):
            self._register(item)
        if is_new:
            for pod in [p for p in self.pods.values() if p.item.spec.node_name == meta.name]:
                self._step(pod)

    def _register(self, item: NodeObject) -> None:
        """Say of a node that someone else has added what its own kubelet would."""
        meta, path = item.metadata, NODE.path("", item.metadata.name)
        patch: Json = {"status": statuses.node_ready(self._log_port, time.time())}
        if _KWOK_GROUP in meta.annotations:  # The copies share their template's hostname, if any.
            patch["metadata"] = {"labels": {HOSTNAME: meta.name}}
        self._tasks.create_task(self._send("PATCH", f"{path}/status", patch))

    def _node_deleted(self, identity: Identity) -> None:
        self._nodes.pop(identity.name, None)
        self._cards.pop(identity.name, None)

    def _pod_changed(self, item: PodObject) -> None:
        name = item.metadata.namespace, item.metadata.name
        if name not in self.pods:
            self.pods[name] = FakePod(item)
        self.pods[name].item = item
        self._step(self.pods[name])

    def _pod_deleted(self, identity: Identity) -> None:
        if pod := self.pods.pop((identity.namespace, identity.name), None):
            pod.is_removed = True
            self._finish(pod, "deleted", None)

    def _step(self, pod: FakePod) -> None:
        """Take a pod's next step: admit it, time its end, or finish its deletion."""
        item, now = pod.item, time.time()
        if not (node := self._nodes.get(item.spec.node_name)):
            return
        if item.status.phase in ("Succeeded", "Failed"):
            self._finish(pod, item.status.phase.lower(), None)
        if item.metadata.deletion_timestamp:
            self._stop(pod, now)
        elif not pod.outcome:
            try:
                lifetime(item)
            except InputError as error:
                self._finish(
                    pod, "rejected", statuses.rejected("InvalidFakeAnnotation", str(error))
                )
                return
            if pod.started or self._admit(pod, node, now):
                self._advance(pod, now)

    def _admit(self, pod: FakePod, node: Node, now: float) -> bool:
        shape = read_pod(pod.item).shape
        admitted = self._admitted[node.name]
        if refused := refusal(node, shape, admitted.values()):
            self._finish(pod, f"rejected: {refused[1]}", statuses.rejected(*refused))
            return False
        admitted[pod] = shape
        pod.started = now
        pod.address = str(_POD_NETWORK + next(self._addresses) % 2**22)
        return True

    def _advance(self, pod: FakePod, now: float) -> None:
        """Show the pod's state, and time the next. A change to the pod may bring that forward."""
        assert pod.started
        moment, change = moment_of(pod.item, pod.started, now, self._pace)
        self._show(pod, moment, now)
        self._set_timer(pod, change, lambda: self._advance(pod, max(change, time.time())))

    def _set_timer(self, pod: FakePod, when: float, action: Callable[[], None]) -> None:
        if pod.timer:
            pod.timer.cancel()
        if when < math.inf:
            pod.timer = asyncio.get_running_loop().call_later(when - time.time(), action)

    def _show(self, pod: FakePod, moment: Moment, now: float) -> None:
        if pod.outcome or moment == pod.moment:
            return
        pod.moment = moment
        status = statuses.of_pod(pod.item, moment, pod.started or now, now, pod.address)
        if moment.is_over:
            self._finish(pod, f"exited with code {moment.exit_code}", status)
        else:
            self._write_status(pod, status)

    def _exit(self, pod: FakePod, exit_code: int | None = None, reason: str = "") -> None:
        now, spec = time.time(), pod.item.spec
        inits, mains = ((Stint(),) * len(each) for each in (spec.init_containers, spec.containers))
        moment = pod.moment or Moment("Pending", inits, mains)
        self._show(pod, moment.stopped(now, exit_code, reason), now)

    def _stop(self, pod: FakePod, now: float) -> None:
        """Remove a deleted pod once its containers have stopped, or its grace period is over."""
        pod.told_to_stop = pod.told_to_stop or now
        seconds = pod.moment.seconds_to_stop(self._pace) if pod.moment and not pod.outcome else 0
        deadline = parse_timestamp(pod.item.metadata.deletion_timestamp) or math.inf
        if (when := min(pod.told_to_stop + seconds, deadline)) <= now:
            self._remove(pod)
        else:
            self._set_timer(pod, when, lambda: self._remove(pod))

    def _remove(self, pod: FakePod) -> None:
        meta = pod.item.metadata
        if pod.is_removed:
            return
        pod.is_removed = True
        # An instant kubelet saves this write, unless the Job controller waits for a last phase.
        if meta.job or self._pace != INSTANT:
            self._exit(pod)
        self._finish(pod, "deleted", None)
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta.uid}}
        self._write(pod, "DELETE", POD.path(meta.namespace, meta.name), options)

    def _finish(self, pod: FakePod, outcome: str, status: Json | None) -> None:
        if pod.outcome:
            return
        pod.outcome = outcome
        pod.ended.set()
        if pod.timer:
            pod.timer.cancel()
        self._admitted[pod.item.spec.node_name].pop(pod, None)
        if status:
            self._write_status(pod, status)

    def _write_status(self, pod: FakePod, status: Json) -> None:
        meta = pod.item.metadata
        body = {"metadata": {"uid": meta.uid}, "status": status}
        self._write(pod, "PATCH", f"{POD.path(meta.namespace, meta.name)}/status", body)

    def _write(self, pod: FakePod, method: str, path: str, body: Json) -> None:
        async def in_turn() -> None:
            async with pod.writing:
                await self._send(method, path, body)

        self._tasks.create_task(in_turn())

    async def _send(self, method: str, path: str, body: Json) -> None:
        content_type = STRATEGIC_PATCH if method == "PATCH" else "application/json"
        params = {}
        if "kind" in body:
            content_type, params = APPLY_PATCH, {"fieldManager": keys.SCHEDULER_NAME}
        while True:
            try:
                async with self._writers:
                    await self._client.request(method, path, body, content_type, params)
                return
            except ApiError as error:
                if not error.transient:
                    if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                        log.warning("cannot write to %s: %s", path, error)
                    return
            await asyncio.sleep(1)


@dataclass(frozen=True, slots=True)
class _Handlers(Generic[_Item]):
    """A watch's consumer, made of two callbacks. A malformed object counts as deleted."""

    changed: Callable[[_Item], None]
    deleted: Callable[[Identity], None]

    def update(self, item: _Item) -> None:
        self.changed(item)

    def delete(self, identity: Identity) -> None:
        self.deleted(identity)

    def malformed(self, identity: Identity, error: Exception, data: object) -> None:
        self.deleted(identity)

    def flush(self) -> None:
        pass
