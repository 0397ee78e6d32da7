"""Opens and closes Volcano's queues: at a Command, and with their parents."""

import asyncio

from gangline.dialects.schedulers.volcano.queue import ROOT, QueueObject, VolcanoQueue
from gangline.dialects.schedulers.volcano.queue_tree import CLOSED_BY_PARENT, Change, QueueTree
from gangline.kube.client import ApiError
from gangline.live.process.faults import contained
from gangline.live.volcano.session import RETRY_SECONDS, Session

QUEUE_COMMANDS = {"OpenQueue": "Open", "CloseQueue": "Closed"}
_QUEUE = VolcanoQueue.kind
_LEAST_PAUSE = 0.2


class QueueKeeper:
    """Has each queue's state follow its parent's, whenever `stale` is set."""

    def __init__(self, session: Session) -> None:
        self.stale = asyncio.Event()
        self._session = session

    async def obey(self, action: str, name: str) -> None:
        session, state, refusal = self._session, QUEUE_COMMANDS[action], ""
        if state == "Closed" and name == ROOT:
            refusal = "root cannot be closed"
        elif state == "Open" and (closed := self._tree().closed_above(name)):
            refusal = f"{name} stays closed until {closed}, above it, is opened"
        else:
            path = f"{_QUEUE.path('', name)}/status"
            await session.client.patch(path, {"status": {"state": state}})
        if queue := session.store.get(_QUEUE, ("", name), QueueObject):
            message = refusal or f"{name} is {state.lower()}"
            session.announce(_QUEUE, queue, action, message, "Warning" if refusal else "Normal")

    async def run(self) -> None:
        session = self._session
        while await self.stale.wait():
            await session.until_ready()
            self.stale.clear()
            if session.stands_in() and _QUEUE not in session.store.unlisted:
                with contained("control", "the states of Volcano's queues"):
                    for change in list(self._tree().changes()):
                        await self._make(change)
            await asyncio.sleep(_LEAST_PAUSE)

    def _tree(self) -> QueueTree:
        return QueueTree(self._session.store.all(_QUEUE))

    async def _make(self, change: Change) -> None:
        """The watch brings each write back, and with it the turn for the next."""
        path, client = _QUEUE.address(change.queue), self._session.client
        meta = {"resourceVersion": change.queue.metadata.resource_version}
        mark = {"annotations": {CLOSED_BY_PARENT: str(change.is_closed_by_parent).lower()}}
        await self._session.limiter.spend()
        try:
            if change.state:
                patch = {"metadata": meta, "status": {"state": change.state}}
                await client.patch(f"{path}/status", patch)
            else:
                await client.patch(path, {"metadata": meta | mark})
        except ApiError as error:
            self._session.complain("close or open Volcano's queues with their parents", error)
            if error.transient:
                asyncio.get_running_loop().call_later(RETRY_SECONDS, self.stale.set)
