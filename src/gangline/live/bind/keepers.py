"""Runs a keeper pod for each shared card of a real node, for as long as pods share the card."""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.core.store import Store
from gangline.dialects.gpus.keeper import Slot, keeper_pod, lacks_image, reported_card, slot_of
from gangline.engine import Engine
from gangline.errors import GanglineError
from gangline.kube.client import ApiError, Client
from gangline.live.process.faults import contained

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_SWEEP_SECONDS = 0.5
_START_SECONDS = 120.0
_NOT_ROOT = 65532


class Keepers:
    """Creates and deletes keeper pods, which take shared cards from the device plugin."""

    def __init__(
        self, client: Client, engine: Engine, store: Store, namespace: str, image: str
    ) -> None:
        self._store = store
        self._client, self._engine, self._namespace, self._image = client, engine, namespace, image
        self._pods: dict[Slot, PodObject] = {}
        self._slots: dict[str, Slot] = {}
        self._dismissed: set[str] = set()

    def see(self, pod: PodObject) -> None:
        if slot := slot_of(pod, self._namespace):
            self._pods[slot], self._slots[pod.metadata.uid] = pod, slot

    def forget(self, uid: str) -> None:
        self._dismissed.discard(uid)
        if (slot := self._slots.pop(uid, None)) and self._pods[slot].metadata.uid == uid:
            del self._pods[slot]

    async def card(self, slot: Slot) -> str:
        """The card's name for the container runtime, once its keeper runs. Raises GanglineError."""
        subject = f"the keeper pod {self._namespace}/{slot.keeper}"
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_SECONDS):
                while True:
                    if not self._engine.has_sharers(*slot):
                        raise GanglineError(f"{subject} is no longer needed")
                    if not (pod := self._pods.get(slot)):
                        await self._create(slot)
                    elif self._is_staying(pod):
                        card = reported_card(pod)
                        if card == "" or pod.status.phase == "Failed":
                            raise GanglineError(f"{subject} got no card")
                        if card and pod.status.phase == "Running":
                            return card
                        if lacks_image(pod):  # `run` deletes the pod, so a retry makes a new one.
                            raise GanglineError(f"{subject} lacks its image; check --keeper-image")
                    await asyncio.sleep(_POLL_SECONDS)
        raise GanglineError(f"{subject} has not started")

    async def run(self, is_deciding: Callable[[], bool]) -> None:
        """Keep deleting the keepers whose cards have no sharers."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            for slot, pod in list(self._pods.items()):
                with contained("bind", f"the keeper pod {slot.keeper}"):
                    is_due = is_deciding() and self._is_staying(pod)
                    if is_due and not self._engine.has_sharers(*slot):
                        await self._dismiss(pod)

    def _is_staying(self, pod: PodObject) -> bool:
        return not pod.metadata.deletion_timestamp and pod.metadata.uid not in self._dismissed

    async def _create(self, slot: Slot) -> None:
        # OpenShift allows each namespace only its own users, and keepers are in ours.
        manifest = keeper_pod(slot, self._image, os.getuid() or _NOT_ROOT, self._store)
        try:
            await self._client.post(POD.path(self._namespace), manifest)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT and not error.transient:
                raise

    async def _dismiss(self, pod: PodObject) -> None:
        uid = pod.metadata.uid
        self._dismissed.add(uid)  # Before the request, so that no new sharer gets its card.
        try:
            await self._client.request("DELETE", POD.address(pod), {"preconditions": {"uid": uid}})
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                log.warning("cannot delete the keeper pod %s: %s", pod.metadata.name, error)
                self._dismissed.discard(uid)
