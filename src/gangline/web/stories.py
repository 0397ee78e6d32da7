"""The routes for what outlives a job's pods. Neither needs the engine, so neither forks."""

import msgspec
from aiohttp import web

from gangline.kube.client import ApiError
from gangline.live.serve import Service
from gangline.web.access import Authorizer


def story_routes(service: Service, authorizer: Authorizer) -> list[web.RouteDef]:
    async def stories(request: web.Request) -> web.Response:
        await authorizer.admit(request, namespace := request.match_info["namespace"])
        book = service.chronicle.book if service.chronicle else None
        return _json(book.named(namespace, request.match_info["name"]) if book else [])

    async def logs(request: web.Request) -> web.Response:
        await authorizer.admit_to_logs(request, namespace := request.match_info["namespace"])
        name, chronicle = request.match_info["name"], service.chronicle
        try:
            kept = await chronicle.kept_logs(namespace, name) if chronicle else None
        except ApiError as error:
            raise web.HTTPServiceUnavailable(text="the kept logs cannot be read") from error
        return _json([kept] if kept else [])

    return [
        web.get("/api/v1/namespaces/{namespace}/stories/{name}", stories),
        web.get("/api/v1/namespaces/{namespace}/logs/{name}", logs),
    ]


def _json(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")
