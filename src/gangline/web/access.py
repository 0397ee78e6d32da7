"""Who may see what. Kubernetes decides, by answering a question put with the caller's own token.

The question is a SelfSubjectAccessReview. It needs no right of ours, so a shadow can ask it too.
"""

import hmac
import time
from collections.abc import Sequence
from hashlib import sha256
from http import HTTPStatus

from aiohttp import web

from gangline.dialects.core.objects import NODE, Kind
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.native.server_address import TOKEN_HEADER
from gangline.dialects.registry import QUEUES
from gangline.kube.client import ApiError, Client
from gangline.kube.rights import may

_TRUSTED_SECONDS = 10.0
_MOST_REMEMBERED = 4096


class Authorizer:
    """Checks what the sender of a request may list, and caches each verdict for a few seconds."""

    def __init__(self, client: Client, key: str | None) -> None:
        """`key` is the dashboard's key, if it has one. Whoever shows it may see all but logs."""
        self._client, self._key = client, key
        self._verdicts: dict[object, tuple[float, bool]] = {}

    async def admit(self, request: web.Request, namespace: str) -> None:
        """Raise 403 unless the caller may list the namespace's pods or, given "", all pods."""
        if not await self._may_list(request, [POD], namespace):
            where = f"namespace {namespace}" if namespace else "all namespaces"
            raise web.HTTPForbidden(text=f"you may not list the pods of {where}")

    async def admit_to_cluster(self, request: web.Request) -> None:
        """Raise 403 unless the caller may list all pods and nodes."""
        await self.admit(request, "")
        if not await self._may_list(request, [NODE]):
            raise web.HTTPForbidden(text="you may not list nodes")

    async def admit_to_logs(self, request: web.Request, namespace: str) -> None:
        """Raise 403 unless the caller may read the namespace's logs. The key does not open them."""
        token = _token_of(request)
        if self._is_key(token):
            raise web.HTTPForbidden(
                text="the dashboard's key cannot read logs; send a Kubernetes token"
            )
        if not await self._ask(token, "get", [("", "pods/log")], namespace):
            raise web.HTTPForbidden(text=f"you may not read the logs of namespace {namespace}")

    async def sees_all_jobs(self, request: web.Request) -> bool:
        return await self._may_list(request, [POD])

    async def sees_queues(self, request: web.Request) -> bool:
        kinds = [each.kind for each in QUEUES if not each.kind.namespaced]
        return await self._may_list(request, kinds)

    def _is_key(self, token: str) -> bool:
        return bool(self._key and hmac.compare_digest(token, self._key))

    async def _may_list(
        self, request: web.Request, kinds: Sequence[Kind], namespace: str = ""
    ) -> bool:
        """Whether the caller may list at least one of the kinds. Raises 401 for a bad token."""
        token = _token_of(request)
        if self._is_key(token):
            return True
        question = sha256(token.encode()).digest(), tuple(kinds), namespace
        now = time.monotonic()
        until, verdict = self._verdicts.get(question, (0.0, False))
        if now >= until:
            verdict = await self._ask(
                token, "list", [(k.group, k.plural) for k in kinds], namespace
            )
            if len(self._verdicts) >= _MOST_REMEMBERED:
                self._verdicts.clear()
            self._verdicts[question] = now + _TRUSTED_SECONDS, verdict
        return verdict

    async def _ask(
        self, token: str, verb: str, resources: Sequence[tuple[str, str]], namespace: str
    ) -> bool:
        theirs = self._client.credentials.of_bearer(token)
        try:
            async with Client(lambda: theirs) as client:
                for group, resource in resources:
                    if await may(client, verb, group, resource, namespace):
                        return True
        except ApiError as error:
            if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise web.HTTPUnauthorized(text="Kubernetes does not know that token") from error
            raise web.HTTPServiceUnavailable(
                text="the API server cannot be asked who you are"
            ) from error
        return False


def _token_of(request: web.Request) -> str:
    bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
    token = (request.headers.get(TOKEN_HEADER) or bearer).strip()
    if not token or not token.isascii() or not token.isprintable():
        raise web.HTTPUnauthorized(text="give a Kubernetes token")
    return token
