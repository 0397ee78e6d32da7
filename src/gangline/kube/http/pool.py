"""Keeps connections open between requests."""

from collections.abc import Callable

from gangline.kube.http.connection import Connection
from gangline.kube.http.dial import Route, dial
from gangline.kube.http.request import Request

# Load balancers drop a quiet connection without a word, and a request on it would only time out.
_IDLE_SECONDS = 15.0
_REPEATABLE = frozenset({"GET", "PUT", "DELETE"})


class Pool:
    """As many connections as there are requests at once."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._routes: dict[Connection, Route] = {}
        """Every open connection."""
        self._idle: dict[Connection, None] = {}
        """An ordered set. The latest is used first, so that those not needed lapse."""

    async def send(
        self, route: Route, request: Request, patience: float, guard: Callable[[], None] | None
    ) -> Connection:
        """The connection on which the response has begun. Give it to `release` afterwards.

        `guard` has the last word before the request leaves. If the server hangs up, nobody knows
        whether it acted, so a request is sent again only if doing it twice is the same as once.
        """
        connection = self._take(route) or await self._open(route)
        try:
            return await self._send_on(connection, request, patience, guard)
        except ConnectionError:
            if request.method not in _REPEATABLE:
                raise
        return await self._send_on(await self._open(route), request, patience, guard)

    def release(self, connection: Connection) -> None:
        if connection.response.keeps_alive and not connection.failure:
            connection.close_in(_IDLE_SECONDS)
            self._idle[connection] = None
        else:
            connection.close()

    def close(self) -> None:
        for connection in list(self._routes):
            connection.close()

    async def _send_on(
        self,
        connection: Connection,
        request: Request,
        patience: float,
        guard: Callable[[], None] | None,
    ) -> Connection:
        try:
            if guard:
                guard()
            await connection.send(request, patience)
        except BaseException:
            self.release(connection)
            raise
        return connection

    def _take(self, route: Route) -> Connection | None:
        while self._idle:
            connection, _ = self._idle.popitem()
            if self._routes[connection] == route and not connection.transport.is_closing():
                return connection
            connection.close()
        return None

    async def _open(self, route: Route) -> Connection:
        connection = await dial(route, self._patience)
        if connection.failure:
            raise connection.failure
        self._routes[connection], connection.on_close = route, self._forget
        return connection

    def _forget(self, connection: Connection) -> None:
        del self._routes[connection]
        self._idle.pop(connection, None)
