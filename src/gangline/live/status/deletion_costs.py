"""Writes the deletion costs by which Deployments shrink a node at a time."""

import logging
from http import HTTPStatus

from gangline.dialects.core.pod_objects import POD
from gangline.dialects.reader.deletion_cost import patches
from gangline.dialects.reader.reader import Reader
from gangline.engine import Engine
from gangline.kube.client import ApiError, Client
from gangline.live.process import faults
from gangline.live.status.rate_limit import WriteLimiter
from gangline.live.status.work_queue import WorkQueue
from gangline.model.facts import Pod

log = logging.getLogger(__name__)

_RETRY_SECONDS = 30.0


class DeletionCosts:
    """A work queue of the services whose pods have changed."""

    def __init__(
        self, client: Client, limiter: WriteLimiter, reader: Reader, engine: Engine
    ) -> None:
        self._client, self._limiter, self._reader, self._engine = client, limiter, reader, engine
        self._queue = WorkQueue(self._write)
        self._placed: dict[str, tuple[str, str]] = {}
        """Each bound replica's service and node, by UID."""

    async def run(self) -> None:
        await self._queue.run()

    def see(self, pod: Pod) -> None:
        if pod.replica and pod.node:
            self._placed[pod.uid] = pod.replica.service, pod.node
            self._review(*self._placed[pod.uid])

    def forget(self, uid: str) -> None:
        if uid in self._placed:
            self._review(*self._placed.pop(uid))

    def _review(self, service: str, node: str) -> None:
        """A service's costs also depend on which others share its nodes."""
        for each in sorted({service, *self._engine.services_on(node)}):
            self._queue.add(each)

    async def _write(self, service: str) -> None:
        with faults.contained("report", service):
            costs = self._engine.removal_costs(service)
            members = self._reader.services.members_of(min(costs, default=""))
            for name, patch in list(patches(members, costs)):
                await self._limiter.spend()
                try:
                    await self._client.patch(POD.path(members[0].pod.namespace, name), patch)
                except ApiError as error:
                    if error.status == HTTPStatus.CONFLICT:  # The watch will bring the new version.
                        self._queue.add(service)
                    elif error.status != HTTPStatus.NOT_FOUND and not error.is_namespace_ending:
                        log.warning("cannot set the deletion costs of %s: %s", service, error)
                        self._queue.add_after(service, _RETRY_SECONDS)
                        return
