"""Binds pods, many at a time and gang after gang."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus

import msgspec

from gangline.dialects.core.objects import Json
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.pods.pod import binding
from gangline.kube.client import ApiError, Client
from gangline.kube.watch import decoded
from gangline.live.process import metrics
from gangline.live.process.faults import SetAside
from gangline.live.process.log import about
from gangline.model.decisions import Bind, Placement
from gangline.model.facts import BindFailed, Pod

log = logging.getLogger(__name__)

_CONCURRENCY = 64
_TRIES = 3
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0

# This many queued binds keep every connection busy. Any more would only age while they wait.
_FULL_BACKLOG = 4 * _CONCURRENCY
_NO_CARDS: Mapping[str, Sequence[str]] = {}


class Binder:
    """A queue of bindings, and the workers that post them."""

    def __init__(
        self,
        client: Client,
        failed: Callable[[BindFailed], None],
        has_room: Callable[[], None],
        set_aside: SetAside,
    ) -> None:
        self.idle = asyncio.Event()
        self.idle.set()
        self._client = client
        self._failed = failed
        self._has_room = has_room
        self._set_aside = set_aside
        self._queue: asyncio.Queue[tuple[Placement, Bind, Sequence[str]]] = asyncio.Queue()
        self._unfinished = 0

    @property
    def full(self) -> bool:
        return self._unfinished >= _FULL_BACKLOG

    def submit(self, bind: Bind, cards: Mapping[str, Sequence[str]] = _NO_CARDS) -> None:
        """Queue the binds. `cards` names the shared GPUs of each pod on a real node, by UID."""
        self.idle.clear()
        self._unfinished += len(bind.placements)
        for placement in bind.placements:
            self._queue.put_nowait((placement, bind, cards.get(placement.pod.uid, ())))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for _ in range(_CONCURRENCY):
                group.create_task(self._work())

    async def _work(self) -> None:
        while True:
            placement, bind, cards = await self._queue.get()
            pod = placement.pod
            refusal: object
            try:
                refusal = await self._bind(pod, binding(placement, bind, cards))
            except Exception as error:  # If the pod was bound after all, the watch will say so.
                refusal = self._set_aside("bind", bind.gang, error)
            if refusal:
                if not (isinstance(refusal, ApiError) and refusal.is_namespace_ending):
                    extra = about(bind.gang, pods={pod.name: placement.node})
                    name = pod.namespace, pod.name
                    log.warning("cannot bind %s/%s: %s", *name, refusal, extra=extra)
                    metrics.BIND_FAILURES.inc()
                self._failed(BindFailed(pod.uid, str(refusal), time.time()))
            self._unfinished -= 1
            if self._unfinished == _FULL_BACKLOG - 1:
                self._has_room()
            if not self._unfinished:
                self.idle.set()

    async def _bind(self, pod: Pod, body: Json) -> ApiError | None:
        """Returns the refusal if the pod is known to be still unbound.

        In every other case its booking stands, and the watch brings the truth.
        """
        tries = 0
        while True:
            try:
                await self._client.post(f"{POD.path(pod.namespace, pod.name)}/binding", body)
            except ApiError as error:
                tries += 1
                if not await self._is_unbound(pod):
                    return None
                if not error.transient or tries == _TRIES:
                    return error
                await asyncio.sleep(_FIRST_PAUSE * 2**tries)
            else:
                metrics.BINDS.inc()
                return None

    async def _is_unbound(self, pod: Pod) -> bool:
        """Read the pod again, and return whether it still exists and waits for a node."""
        pause = _FIRST_PAUSE
        while True:
            try:
                body = await self._client.get(POD.path(pod.namespace, pod.name))
                found = decoded(body, PodObject)
            except msgspec.DecodeError:
                return True
            except ApiError as error:
                if not error.transient:
                    # If we may not read the pod, the watch will still correct a wrong guess.
                    return error.status != HTTPStatus.NOT_FOUND
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                meta = found.metadata
                return meta.uid == pod.uid and not (found.spec.node_name or meta.deletion_timestamp)
