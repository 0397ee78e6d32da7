"""The JSON routes, which the dashboard and the commands ask. None changes anything."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from datetime import UTC, timedelta, timezone, tzinfo
from pathlib import Path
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
from gangline.views.lookups import outcome, time_limits
from gangline.views.overview import overview
from gangline.views.pages.job_lists import GROUPS, job_lists
from gangline.views.pages.nodes import node_details, node_list
from gangline.views.pages.paging import Search
from gangline.views.pages.queues import queue_details, queue_list
from gangline.views.pages.use_over_time import Question, use_by_present_pods
from gangline.views.preview import preview
from gangline.views.slices import slice_offers
from gangline.views.view import View
from gangline.views.why import NO_SUCH_JOB_HEADER, details
from gangline.web.access import Authorizer
from gangline.web.oracle import Oracle
from gangline.web.usage import past_use, report

_Result = TypeVar("_Result")


class Api:
    """The handlers under /api/v1. Each checks the caller's rights, and then asks the oracle."""

    def __init__(
        self, service: Service, oracle: Oracle, authorizer: Authorizer, history: Path | None
    ) -> None:
        self._service, self._oracle, self._authorizer = service, oracle, authorizer
        self._history = history
        # Reading history may take minutes, so it has a turn of its own, apart from the oracle's.
        self._reading_history = asyncio.Lock()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/v1/overview", self._overview),
            web.get("/api/v1/jobs", self._jobs),
            web.get("/api/v1/namespaces/{namespace}/jobs", self._jobs),
            web.get("/api/v1/namespaces/{namespace}/jobs/{name:.+}", self._job),
            web.get("/api/v1/namespaces/{namespace}/free", self._free),
            web.get("/api/v1/namespaces/{namespace}/slices", self._slices),
            web.get("/api/v1/namespaces/{namespace}/outcomes/{name}", self._outcome),
            web.get("/api/v1/namespaces/{namespace}/time-limits/{name}", self._time_limits),
            web.post("/api/v1/namespaces/{namespace}/preview", self._preview),
            web.get("/api/v1/usage", self._usage),
            web.get("/api/v1/namespaces/{namespace}/usage", self._usage),
            web.get("/api/v1/job-lists", self._job_lists),
            web.get("/api/v1/namespaces/{namespace}/job-lists", self._job_lists),
            web.get("/api/v1/nodes", self._nodes),
            web.get("/api/v1/nodes/{name}", self._node),
            web.get("/api/v1/queues", self._queues),
            web.get("/api/v1/queues/{name:.+}", self._queue),
            web.get("/api/v1/use-over-time", self._use_over_time),
            web.get("/api/v1/namespaces/{namespace}/use-over-time", self._use_over_time),
        ]

    async def _overview(self, request: web.Request) -> web.Response:
        await self._authorizer.admit_to_cluster(request)
        with_limits = await self._authorizer.sees_queues(request)

        def question(view: View) -> object:
            found = overview(view, Search.of(request.query, *GROUPS), with_limits=with_limits)
            return replace(found, missed=self._service.missed())

        return await self._answer(question, keep_as=(request.path_qs, with_limits))

    async def _job_lists(self, request: web.Request) -> web.Response:
        await self._authorizer.admit(request, namespace := request.match_info.get("namespace", ""))
        return await self._answer(
            lambda view: job_lists(view, Search.of(request.query, *GROUPS), namespace),
            keep_as=request.path_qs,
        )

    async def _nodes(self, request: web.Request) -> web.Response:
        await self._authorizer.admit_to_cluster(request)
        return await self._answer(
            lambda view: node_list(view, Search.of(request.query, "page")), keep_as=request.path_qs
        )

    async def _node(self, request: web.Request) -> web.Response:
        await self._authorizer.admit_to_cluster(request)
        name = request.match_info["name"]
        return await self._answer(lambda view: node_details(view, name), keep_as=request.path)

    async def _queues(self, request: web.Request) -> web.Response:
        await self._authorizer.admit_to_cluster(request)
        with_limits = await self._authorizer.sees_queues(request)
        return await self._answer(
            lambda view: queue_list(
                view, Search.of(request.query, "page"), with_limits=with_limits
            ),
            keep_as=(request.path_qs, with_limits),
        )

    async def _queue(self, request: web.Request) -> web.Response:
        await self._authorizer.admit_to_cluster(request)
        name, with_limits = request.match_info["name"], await self._authorizer.sees_queues(request)
        return await self._answer(
            lambda view: queue_details(
                view, name, Search.of(request.query, *GROUPS), with_limits=with_limits
            ),
            keep_as=(request.path_qs, with_limits),
        )

    async def _jobs(self, request: web.Request) -> web.Response:
        await self._authorizer.admit(request, namespace := request.match_info.get("namespace", ""))
        recent = request.query.get("recent", str(RECENT_SECONDS))
        return await self._answer(lambda view: list_jobs(view, namespace, parse_duration(recent)))

    async def _job(self, request: web.Request) -> web.Response:
        await self._authorizer.admit(request, namespace := request.match_info["namespace"])
        name = request.match_info["name"]
        discreet = not await self._authorizer.sees_all_jobs(request)
        zone = _zone(request)
        return await self._answer(
            lambda view: details(view, namespace, name, discreet=discreet, zone=zone)
        )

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

    async def _slices(self, request: web.Request) -> web.Response:
        await self._authorizer.admit(request, request.match_info["namespace"])
        return await self._answer(slice_offers)

    async def _outcome(self, request: web.Request) -> web.Response:
        await self._authorizer.admit(request, namespace := request.match_info["namespace"])
        return await self._answer(lambda view: outcome(view, namespace, request.match_info["name"]))

    async def _time_limits(self, request: web.Request) -> web.Response:
        await self._authorizer.admit(request, namespace := request.match_info["namespace"])
        name = request.match_info["name"]
        return await self._answer(lambda view: time_limits(view, namespace, name))

    async def _preview(self, request: web.Request) -> web.Response:
        await self._authorizer.admit(request, namespace := request.match_info["namespace"])
        try:
            job: Json = msgspec.json.decode(await request.read(), type=dict)
        except (msgspec.DecodeError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"send a Job as JSON: {error}") from error
        discreet = not await self._authorizer.sees_all_jobs(request)
        brief, zone = request.query.get("brief") == "true", _zone(request)
        return await self._answer(
            lambda view: preview(view, namespace, job, discreet=discreet, zone=zone, brief=brief)
        )

    async def _usage(self, request: web.Request) -> web.Response:
        await self._authorizer.admit(request, namespace := request.match_info.get("namespace", ""))
        discreet = not await self._authorizer.sees_all_jobs(request)

        def work() -> bytes:
            found = report(self._history, request.query, namespace, discreet=discreet)
            return msgspec.json.encode(found)

        return await self._respond(self._read_history(request, work))

    async def _use_over_time(self, request: web.Request) -> web.Response:
        await self._authorizer.admit(request, namespace := request.match_info.get("namespace", ""))

        async def answer() -> bytes:
            period = parse_duration(request.query.get("period", "24h"))
            question = Question(period, request.query.get("by", "queue"), namespace)
            if folder := self._history:
                found = await self._read_history(request, lambda: past_use(folder, question))
                if found:
                    return msgspec.json.encode(found)
            return await self._oracle.ask(
                lambda view: msgspec.json.encode(use_by_present_pods(view, question))
            )

        return await self._respond(answer())

    async def _read_history(self, request: web.Request, work: Callable[[], _Result]) -> _Result:
        async with self._reading_history:
            if not request.transport:  # The caller has given up waiting for its turn.
                raise web.HTTPRequestTimeout
            return await in_child(work, stage="api")

    async def _answer(
        self, question: Callable[[View], object], keep_as: Hashable = None
    ) -> web.Response:
        return await self._respond(
            self._oracle.ask(lambda view: msgspec.json.encode(question(view)), keep_as)
        )

    async def _respond(self, answer: Awaitable[bytes]) -> web.Response:
        try:
            body = await answer
        except NotFoundError as error:
            raise web.HTTPNotFound(text=str(error), headers={NO_SUCH_JOB_HEADER: "true"}) from error
        except InputError as error:
            raise web.HTTPBadRequest(text=str(error)) from error
        except ChildFailedError as error:
            raise web.HTTPInternalServerError(text=str(error)) from error
        except GanglineError as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from error
        return web.Response(body=body, content_type="application/json")


def _zone(request: web.Request) -> tzinfo:
    """The zone for the times in a message. Only UTC, the default, is named in it."""
    if (offset := request.query.get("utcOffset")) is None:
        return UTC
    try:
        return timezone(timedelta(seconds=int(offset)), "local")
    except (ValueError, OverflowError) as error:
        raise web.HTTPBadRequest(text="utcOffset is no number of seconds within a day") from error
