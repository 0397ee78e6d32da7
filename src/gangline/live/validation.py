"""The validating webhook's verdicts on Volcano's objects, with what it asks the API server."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus
from itertools import islice

import msgspec

from gangline.data import without_nulls
from gangline.dialects.core.objects import Json, Kind, Object
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.native.queue import NativeQueue
from gangline.dialects.reader.queue_names import is_foreign_queue
from gangline.dialects.reader.reader import Reader
from gangline.dialects.schedulers.volcano.plugins import Plugins
from gangline.dialects.schedulers.volcano.queue import VolcanoQueue
from gangline.dialects.schedulers.volcano.queue_tree import QueueTree
from gangline.dialects.schedulers.volcano.spec import JOB
from gangline.dialects.schedulers.volcano.stored import valid_job
from gangline.dialects.webhook import volcano
from gangline.errors import InputError
from gangline.kube.client import ApiError, Client

# The API server waits 5 s. A job whose later templates are refused fails, and says why.
_PATIENCE_SECONDS = 3.0
_TEMPLATES_TRIED = 4


class _List(msgspec.Struct):
    """The API server's list of one kind."""

    items: list[Json] = []


class Validator:
    """Says what is wrong with an object. What it cannot find out, it lets through."""

    def __init__(self, client: Client, reader: Reader) -> None:
        self._client, self._reader = client, reader

    async def problem(self, new: Json | None, old: Json | None) -> str:
        """Why to refuse a creation, an edit or, with no `new`, a deletion. Empty if it may pass."""
        item = new or old or {}
        is_job = volcano.is_a(JOB, item)
        if is_job and not self._reader.serves(volcano.scheduler_of(old or item)):
            return ""
        try:
            if new:
                volcano.check_alone(new, old, self._reader.store)
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await self._check_queues(new, old)
                    if is_job and not old:
                        await self._check_templates(item)
        except InputError as error:
            return f"{item.get('kind')} {item['metadata'].get('name')}: {error}"
        return ""

    async def _check_queues(self, new: Json | None, old: Json | None) -> None:
        store = self._reader.store

        def check(queues: Iterable[Object], own: Iterable[Object] = ()) -> None:
            names = {each.metadata.name for each in own}
            tree = QueueTree(queues, lambda name: name in names or is_foreign_queue(name, store))
            volcano.check_in_tree(new, old, tree, store)

        try:
            check(store.all(VolcanoQueue.kind))
        except InputError:
            # The watch may lag behind a queue that came in the same `kubectl apply`.
            check(await self._list(VolcanoQueue.kind), await self._list(NativeQueue.kind))

    async def _list(self, kind: Kind) -> list[Object]:
        try:
            answer = await self._client.get(kind.path())
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return []
        found = []
        for each in msgspec.json.decode(answer, type=_List).items:
            with suppress(msgspec.ValidationError):
                found.append(msgspec.convert(without_nulls(each), kind.fields))
        return found

    async def _check_templates(self, data: Json) -> None:
        """Have the API server judge a pod of each template, since only it knows all the rules."""
        job = valid_job(data)
        plugins, path = Plugins(job), POD.path(job.metadata.namespace)
        tasks = {msgspec.json.encode(e.template): e for e in job.spec.tasks if e.replicas}
        for task in islice(tasks.values(), _TEMPLATES_TRIED):
            try:
                pod = plugins.pod(task, 0)
                await self._client.request("POST", path, pod, params={"dryRun": "All"})
            except ApiError as error:
                if error.status == HTTPStatus.UNPROCESSABLE_ENTITY:
                    raise InputError(str(error)) from error
