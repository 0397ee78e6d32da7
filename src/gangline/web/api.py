"""The JSON routes, which the dashboard and the commands ask. None changes anything."""

import asyncio
import time
from collections.abc import Callable, Hashable
from datetime import UTC
from typing import TypeVar

import msgspec
from aiohttp import web

from gangline.dialects.core.objects import Json
from gangline.dialects.framework.terms import parse_time_limit
from gangline.errors import GanglineError, InputError, NotFoundError
from gangline.inputs.tolerations import read_tolerations
from gangline.live.process.fork import ChildFailedError, in_child
from gangline.live.serve import Service
from gangline.model import replace
from gangline.model.facts import Terms
from gangline.model.quantity import parse_duration
from gangline.views.free import free
from gangline.views.jobs import RECENT_SECONDS, list_jobs
from gangline.views.overview import overview
from gangline.views.preview import preview
from gangline.views.view import View
from gangline.views.why import NO_SUCH_JOB_HEADER, details
from gangline.web.access import Authorizer

_Result = TypeVar("_Result")
_CHILDREN = 2
_NICENESS = 5
# A cached answer is kept for this many times the seconds that it took to work out.
_KEPT_PER_SECOND_OF_WORK = 4
_MOST_KEPT = 32


class Oracle:
    """Puts questions to a copy of the engine in a forked process, a few at a time."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._turns = asyncio.Semaphore(_CHILDREN)
        self._kept: dict[Hashable, tuple[float, object]] = {}

    async def ask(self, question: Callable[[View], _Result], keep_as: Hashable = None) -> _Result:
        """Answer a question. With `keep_as`, the answer is cached for a while under that key."""
        async with self._turns:
            began = time.monotonic()
            until, kept = self._kept.get(keep_as, (0.0, None))
            if began < until:
                return kept  # type: ignore[return-value]
            if not self._service.ready:
                raise GanglineError("the scheduler is waiting for the API server")
            answer = await in_child(
                lambda: question(self._service.view()), niceness=_NICENESS, stage="api"
            )
            if keep_as:
                now = time.monotonic()
                if len(self._kept) >= _MOST_KEPT:
                    self._kept.clear()
                self._kept[keep_as] = now + _KEPT_PER_SECOND_OF_WORK * (now - began), answer
            return answer


class Api:
    """The handlers under /api/v1. Each checks the caller's rights, and then asks the oracle."""

    def __init__(self, service: Service, oracle: Oracle, authorizer: Authorizer) -> None:
        self._service, self._oracle, self._authorizer = service, oracle, authorizer

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/v1/overview", self._overview),
            web.get("/api/v1/jobs", self._jobs),
            web.get("/api/v1/namespaces/{namespace}/jobs", self._jobs),
            web.get("/api/v1/namespaces/{namespace}/jobs/{name:.+}", self._job),
            web.get("/api/v1/namespaces/{namespace}/free", self._free),
            web.post("/api/v1/namespaces/{namespace}/preview", self._preview),
        ]

    async def _overview(self, request: web.Request) -> web.Response:
        await self._authorizer.admit_to_cluster(request)
        find = request.query.get("find", "")
        sees_queues = await self._authorizer.sees_queues(request)

        def question(view: View) -> object:
            whole = replace(overview(view, find), missed=self._service.missed())
            hidden = [replace(each, guarantee=None, cap=None, problem="") for each in whole.queues]
            return whole if sees_queues else replace(whole, queues=hidden)

        return await self._answer(question, keep_as=(find, sees_queues))

    async def _jobs(self, request: web.Request) -> web.Response:
        await self._authorizer.admit(request, namespace := request.match_info.get("namespace", ""))
        recent = request.query.get("recent", str(RECENT_SECONDS))
        return await self._answer(lambda view: list_jobs(view, namespace, parse_duration(recent)))

    async def _job(self, request: web.Request) -> web.Response:
        await self._authorizer.admit(request, namespace := request.match_info["namespace"])
        name = request.match_info["name"]
        discreet = not await self._authorizer.sees_all_jobs(request)
        return await self._answer(lambda view: details(view, namespace, name, discreet=discreet))

    async def _free(self, request: web.Request) -> web.Response:
        await self._authorizer.admit(request, namespace := request.match_info["namespace"])
        query = request.query

        def question(view: View) -> object:
            terms = Terms(
                query.get("queue", ""),
                time_limit=parse_time_limit(query["time"]) if "time" in query else None,
                preemptible=query.get("preemptible") == "true" or None,
            )
            tolerations = read_tolerations(filter(None, query.get("tolerations", "").split(",")))
            wants_sizes = query.get("sizes") != "false"
            return free(view, namespace, terms if wants_sizes else None, tolerations)

        return await self._answer(question)

    async def _preview(self, request: web.Request) -> web.Response:
        await self._authorizer.admit(request, namespace := request.match_info["namespace"])
        try:
            job: Json = msgspec.json.decode(await request.read(), type=dict)
        except (msgspec.DecodeError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"send a Job as JSON: {error}") from error
        discreet = not await self._authorizer.sees_all_jobs(request)
        brief = request.query.get("brief") == "true"
        return await self._answer(
            lambda view: preview(view, namespace, job, discreet=discreet, zone=UTC, brief=brief)
        )

    async def _answer(
        self, question: Callable[[View], object], keep_as: Hashable = None
    ) -> web.Response:
        try:
            body = await self._oracle.ask(lambda view: msgspec.json.encode(question(view)), keep_as)
        except NotFoundError as error:
            raise web.HTTPNotFound(text=str(error), headers={NO_SUCH_JOB_HEADER: "true"}) from error
        except InputError as error:
            raise web.HTTPBadRequest(text=str(error)) from error
        except ChildFailedError as error:
            raise web.HTTPInternalServerError(text=str(error)) from error
        except GanglineError as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from error
        return web.Response(body=body, content_type="application/json")
