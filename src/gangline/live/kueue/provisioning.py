"""Runs the admission checks whose controller is Kueue's own one for ProvisioningRequests."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from http import HTTPStatus

from msgspec.structs import replace

from gangline.dialects.core.objects import Object
from gangline.dialects.core.store import Name, Store
from gangline.dialects.schedulers.kueue.objects import CHECK, CONTROLLER, CheckObject
from gangline.dialects.schedulers.kueue.provisioning import (
    CONFIG,
    CONTROLLER_NAME,
    OURS,
    REQUEST,
    Attempt,
    ConfigObject,
    RequestObject,
    activity,
)
from gangline.dialects.schedulers.kueue.workload import PENDING, WORKLOAD, WorkloadObject
from gangline.kube.client import ApiError
from gangline.live.jobs.whole import whole_object
from gangline.live.kueue.sender import Sender
from gangline.live.status.work_queue import WorkQueue
from gangline.live.watch.lists import Followed, served_version

_CHECKS: Name = "", ""
"""The key under which the checks themselves are reviewed."""


class ProvisioningChecks:
    """Makes a request for each Workload that waits for such a check, and passes on the answer."""

    def __init__(self, sender: Sender, store: Store) -> None:
        self._sender, self._store = sender, store
        self._queue = WorkQueue[Name](self._work)
        self._configs = Followed(sender.client, CONFIG, self.review_all)
        self._requests = Followed(sender.client, REQUEST, self._see_requests, OURS)
        self._owned: dict[Name, list[RequestObject]] = {}
        """The requests of each Workload."""
        self._is_needed = asyncio.Event()

    async def run(self) -> None:
        """Watch nothing until the cluster has a check for us."""
        self.review_all()
        await self._is_needed.wait()
        async with asyncio.TaskGroup() as tasks:
            for run in (self._configs.watch.run, self._requests.watch.run, self._queue.run):
                tasks.create_task(run())

    def review_all(self) -> None:
        if any(self._checks()):
            self._is_needed.set()
            self._queue.add(_CHECKS)
            for workload in self._store.all(WORKLOAD):
                self.see(workload)

    def see(self, workload: Object) -> None:
        name = workload.metadata.namespace, workload.metadata.name
        has_checks = isinstance(workload, WorkloadObject) and workload.status.admission_checks
        if self._is_needed.is_set() and (has_checks or name in self._owned):
            self._queue.add(name)

    def _see_requests(self) -> None:
        owned: defaultdict[Name, list[RequestObject]] = defaultdict(list)
        for each in self._requests.items.values():
            owner = each.metadata.controller
            if isinstance(each, RequestObject) and owner and owner.kind == WORKLOAD.name:
                owned[each.metadata.namespace, owner.name].append(each)
        for name in owned.keys() | self._owned.keys():
            if owned.get(name) != self._owned.get(name):
                self._queue.add(name)
        self._owned = dict(owned)

    def _checks(self) -> Iterator[CheckObject]:
        for each in self._store.all(CHECK):
            if isinstance(each, CheckObject) and each.spec.controller_name == CONTROLLER_NAME:
                yield each

    def _config_of(self, check: CheckObject) -> ConfigObject | None:
        name = check.spec.parameters.name if check.spec.parameters else ""
        found = self._configs.items.get(("", name))
        return found if isinstance(found, ConfigObject) else None

    async def _work(self, name: Name) -> None:
        if CONTROLLER in self._store.other_schedulers:
            return
        if not (self._configs.is_known and self._requests.is_known):
            self._queue.add_after(name, 1.0)
            return
        work = self._show_activity() if name == _CHECKS else self._serve(name)
        subject = f"the ProvisioningRequests of {'/'.join(name)}" if name != _CHECKS else "a check"
        if pause := await self._sender.attempt(subject, work):
            self._queue.add_after(name, pause)

    async def _show_activity(self) -> None:
        for check in list(self._checks()):
            problem = "" if self._config_of(check) else f"Its {CONFIG.name} is missing or invalid."
            if patch := activity(check, problem, time.time()):
                await self._sender.patch(CHECK, check, patch, "/status")

    async def _serve(self, name: Name) -> None:
        workload = self._store.get(WORKLOAD, name, WorkloadObject)
        if not workload or self._sender.is_outdated(WORKLOAD, workload):
            return  # The requests of a Workload that is gone go with it.
        requests = {each.metadata.name: each for each in self._owned.get(name, ())}
        attempts = {each.check.name: each for each in self._attempts(workload)}
        states = []
        for check in workload.status.admission_checks:
            if attempt := attempts.get(check.name):
                request = requests.pop(attempt.name, None)
                if not request and check.state == PENDING and attempt.pod_sets:
                    await self._ask(attempt)
                check = attempt.verdict(request, time.time())
            states.append(check)
        for spent in requests.values():
            await self._sender.delete(REQUEST, spent)
        await self._sender.set_status(
            workload, replace(workload.status, admission_checks=tuple(states))
        )

    def _attempts(self, workload: WorkloadObject) -> Iterator[Attempt]:
        configs = {each.metadata.name: self._config_of(each) for each in self._checks()}
        if workload.status.reservation and not workload.status.is_("Finished"):
            for check in workload.status.admission_checks:
                if config := configs.get(check.name):
                    yield Attempt(workload, check, config.spec)

    async def _ask(self, attempt: Attempt) -> None:
        """Make the request anew. A template that is there already may be for other flavors."""
        workload, sender = attempt.workload, self._sender
        whole = await whole_object(sender.client, WORKLOAD, workload)
        namespace, version = (
            workload.metadata.namespace,
            served_version(REQUEST, self._requests.watch),
        )
        for kind, body in attempt.objects(whole, version, self._store):
            path = kind.path(namespace, "", body.get("apiVersion", ""))
            try:
                await sender.send("POST", path, body)
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND and kind is REQUEST:
                    raise ApiError(
                        HTTPStatus.BAD_REQUEST, f"{kind.resource} is not served"
                    ) from error
                if error.status != HTTPStatus.CONFLICT:
                    raise
                if kind is not REQUEST:
                    await sender.send("PUT", f"{path}/{body['metadata']['name']}", body)
