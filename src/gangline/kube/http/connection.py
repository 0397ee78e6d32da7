"""One connection, which carries one request and its response at a time."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import cast

from gangline.kube.http.request import Envelope, Request
from gangline.kube.http.response import Response

# Past this, a slow reader makes the server wait, and not our memory grow.
_MOST_UNREAD = 2**19


class Connection(asyncio.Protocol):
    """Sends a request, and waits for the parts of its response."""

    def __init__(self, envelope: Envelope) -> None:
        self.response = Response()
        """The response to the latest request."""
        self.failure: Exception | None = None
        """Why the connection is closed. None while it is open."""
        self.on_close: Callable[[Connection], object] | None = None
        self._envelope = envelope
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._patience = self._deadline = self._alarm_at = math.inf
        self._alarm: asyncio.TimerHandle | None = None
        self._unread = 0

    async def send(self, request: Request, patience: float) -> None:
        """Return when the headers are in. From now on, `patience` seconds of silence fail."""
        data = request.encode(self._envelope)
        self.response, self._patience = Response(), patience
        if not self.transport.is_closing():
            self.transport.write(data)
        while not self.response.status:
            await self._receive()

    async def read(self) -> bytes:
        """The whole body."""
        while not self.response.is_complete:
            await self._receive()
        return self.response.take()

    async def read_some(self) -> bytes:
        """As much more of the body as has come. It is empty only at the end."""
        while not ((data := self.response.take()) or self.response.is_complete):
            await self._receive()
        return data

    def close(self, failure: Exception | None = None) -> None:
        if not self.failure:
            self.failure = failure or OSError("the request was given up")
            self.transport.abort()
            if self._alarm:
                self._alarm.cancel()
            if self.on_close:
                self.on_close(self)
            self._wake()

    def close_in(self, seconds: float) -> None:
        """Close the connection unless something arrives, or this is called again, before then.

        A busy connection only moves its deadline, which costs far less than a new timer.
        """
        self._deadline = time.monotonic() + seconds
        if self._deadline < self._alarm_at:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_at, self._alarm = self._deadline, self._loop.call_later(seconds, self._ring)

    def _ring(self) -> None:
        self._alarm_at = math.inf
        if (left := self._deadline - time.monotonic()) > 0:
            self.close_in(left)
        else:
            self.close(TimeoutError())

    async def _receive(self) -> None:
        if self.failure:
            raise self.failure
        if self._unread > _MOST_UNREAD:
            self.transport.resume_reading()
        self._unread = 0
        self.close_in(self._patience)
        self._waiter = self._loop.create_future()
        await self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.response.is_complete or not self._waiter:  # Nothing was asked.
            self.close(ConnectionResetError("the server spoke out of turn"))
            return
        try:
            self.response.feed(data)
        except OSError as error:
            self.close(error)
            return
        self._deadline = math.inf
        if not self.response.is_complete:
            self._unread += len(data)
            if self._unread > _MOST_UNREAD:
                self.transport.pause_reading()
        self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        if not (error or self.failure):
            self.response.feed_end()
        self.close(error or ConnectionResetError("the server closed the connection"))
