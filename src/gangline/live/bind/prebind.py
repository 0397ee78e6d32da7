"""What must be done for all of a gang's pods before any of them is bound."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable

from gangline.dialects.gpus.keeper import Slot
from gangline.dialects.gpus.runtime import Runtime, sharing_runtime
from gangline.dialects.reader.reader import Reader
from gangline.errors import GanglineError, first_error
from gangline.live.bind.binder import Binder
from gangline.live.bind.gates import Ungater
from gangline.live.bind.keepers import Keepers
from gangline.live.bind.resource_claims import Allocator, Users
from gangline.live.bind.volumes import Provisioner
from gangline.live.process.faults import SetAside, contained
from gangline.live.process.log import about
from gangline.model.decisions import Bind
from gangline.model.facts import BindFailed, Pod

log = logging.getLogger(__name__)


class PreBinder:
    """Prepares a gang's gates, volumes, keepers and claims, and hands its pods to the binder."""

    def __init__(
        self,
        reader: Reader,
        keepers: Keepers,
        allocator: Allocator,
        provisioner: Provisioner,
        ungater: Ungater,
        binder: Binder,
        tasks: asyncio.TaskGroup,
        failed: Callable[[BindFailed], None],
        set_aside: SetAside,
    ) -> None:
        self._reader, self._keepers, self._binder = reader, keepers, binder
        self._allocator, self._tasks, self._failed = allocator, tasks, failed
        self._provisioner, self._ungater, self._set_aside = provisioner, ungater, set_aside

    def submit(self, bind: Bind) -> None:
        try:
            self._submit(bind)
        except Exception as error:
            # Not at once: the pass that made this decision may have more to carry out.
            reason = self._set_aside("bind", bind.gang, error)
            asyncio.get_running_loop().call_soon(self._give_back, bind, str(reason))

    def _submit(self, bind: Bind) -> None:
        slots = {
            each.pod.uid: [Slot(each.node, number) for number in each.devices]
            for each in bind.placements
            if each.pod.shape.share and not self._reader.nodes.is_fake(each.node)
        }
        steps = self._allocator, self._provisioner, self._ungater
        if slots or any(step.is_needed(each) for each in bind.placements for step in steps):
            self._tasks.create_task(self._prepare(bind, slots))
        else:
            self._binder.submit(bind)

    def abandon(self, waiting: Iterable[Pod]) -> None:
        """Release the claims of waiting pods, which a failed bind or a crash left allocated.

        Such an allocation would tie its pod to one node.
        """
        with contained("bind", "the claims of a waiting gang"):
            if users := self._allocator.reserved_for(waiting):
                self._tasks.create_task(self._release(users))

    async def _release(self, users: Users) -> None:
        with contained("bind", "the claims of a waiting gang"):
            await self._allocator.release(users)

    async def _prepare(self, bind: Bind, slots: dict[str, list[Slot]]) -> None:
        try:
            runtime = sharing_runtime(self._reader.store)
            self._check_runtime_class(slots, runtime)
            await self._ungater.lift(bind)
            await self._provisioner.provide(bind.placements)
            async with asyncio.TaskGroup() as group:
                wanted = {slot for own in slots.values() for slot in own}
                cards = {slot: group.create_task(self._keepers.card(slot)) for slot in wanted}
            await self._allocator.allocate([*filter(self._allocator.is_needed, bind.placements)])
        except Exception as error:
            if isinstance(first := first_error(error), GanglineError):
                log.warning("cannot prepare %s: %s", bind.gang, first, extra=about(bind.gang))
                self._give_back(bind, str(first))
            else:
                self._give_back(bind, str(self._set_aside("bind", bind.gang, error)))
        else:
            names = {
                uid: [runtime.name_of(cards[slot].result()) for slot in own]
                for uid, own in slots.items()
            }
            self._binder.submit(bind, names)

    def _check_runtime_class(self, sharers: Iterable[str], runtime: Runtime) -> None:
        """Refuse a pod from before the cluster needed the class. It would run with no GPU."""
        for pod in filter(None, map(self._reader.unbound.get, sharers)):
            if runtime.class_name and not pod.spec.runtime_class_name:
                raise GanglineError(
                    f"pod {pod.metadata.name} lacks the runtime class {runtime.class_name}, "
                    "which a part of a GPU now needs; create it again"
                )

    def _give_back(self, bind: Bind, message: str) -> None:
        for each in bind.placements:
            self._failed(BindFailed(each.pod.uid, message, time.time()))
