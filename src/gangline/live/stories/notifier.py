"""Posts each start, eviction and end to the one URL that the administrator has configured."""

import asyncio
import logging
from collections import deque
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import msgspec
from msgspec import Struct

from gangline.errors import InputError
from gangline.kube.addresses import is_http_url
from gangline.kube.proxies import proxy_for
from gangline.model.story import JobEvent, Story
from gangline.views.story import exit_code_in, kind_of

log = logging.getLogger(__name__)

_MOST_WAITING = 10_000
_SECONDS = 5.0
_PAUSES = (1.0, 4.0)


class Notice(Struct, frozen=True):
    """The body of one post. Receivers rely on these fields."""

    type: str
    """`started`, `evicted` or `ended`."""
    event: str
    at: str
    namespace: str
    job: str
    kind: str
    queue: str
    user: str
    pods: int
    gpus: float
    exit_code: int | None
    message: str
    text: str
    """All of it as one line, under the name that chat services read."""


def checked_url(url: str, token: Path | None) -> str:
    """Raises InputError unless it can be posted to. No message has the URL, which may be secret."""
    if not is_http_url(url):
        raise InputError("--notify-url is no URL; write it like https://hooks.example.com/gpus")
    if token and "@" in urlsplit(url).netloc:
        raise InputError("give either a password in --notify-url or --notify-token, not both")
    return url


class Notifier:
    """Sends notices one at a time, in order. A slow receiver delays only later notices."""

    def __init__(self, url: str, token: Path | None) -> None:
        self.idle = asyncio.Event()
        self.idle.set()
        self._url, self._token = url, token
        self._waiting: deque[Notice] = deque(maxlen=_MOST_WAITING)
        self._more = asyncio.Event()
        self._problem = ""

    def tell(self, what: str, story: Story, event: JobEvent) -> None:
        if len(self._waiting) == _MOST_WAITING:
            self._complain("it is too slow, so the oldest are dropped")
        key, text = story.gang, f"{event.event} {story.gang}: {event.message}"
        job = key.namespace, key.name, kind_of(key), story.queue, story.user, story.pods, story.gpus
        # Chat services read <...> as a mention or a link, and a job's author writes some messages.
        text = text.replace("<", "(").replace(">", ")")
        self._waiting.append(
            Notice(what, event.event, event.at, *job, exit_code_in(story), event.message, text)
        )
        self.idle.clear()
        self._more.set()

    async def run(self) -> None:
        timeout = aiohttp.ClientTimeout(total=_SECONDS)
        async with aiohttp.ClientSession(timeout=timeout, proxy=proxy_for(self._url)) as http:
            while True:
                await self._more.wait()
                self._more.clear()
                while self._waiting:
                    await self._deliver(http, self._waiting.popleft())
                self.idle.set()

    async def _deliver(self, http: aiohttp.ClientSession, notice: Notice) -> None:
        for pause in (0.0, *_PAUSES):
            await asyncio.sleep(pause)
            try:
                status = await self._post(http, notice)
            except (aiohttp.ClientError, OSError, ValueError) as error:  # These may quote the URL.
                self._complain(f"the request fails with {type(error).__name__}")
                continue
            if status < HTTPStatus.MULTIPLE_CHOICES:
                self._problem = ""
                return
            self._complain(f"it answers with status {status}")
            if status != HTTPStatus.TOO_MANY_REQUESTS and status < HTTPStatus.INTERNAL_SERVER_ERROR:
                return

    async def _post(self, http: aiohttp.ClientSession, notice: Notice) -> int:
        headers = {"Content-Type": "application/json"}
        if self._token:  # It is read each time, since a kubelet replaces such files.
            token = await asyncio.to_thread(self._token.read_text, "utf-8-sig")
            headers["Authorization"] = f"Bearer {token.strip()}"
        body = msgspec.json.encode(notice)
        async with http.post(self._url, data=body, headers=headers, allow_redirects=False) as sent:
            return sent.status

    def _complain(self, problem: str) -> None:
        if problem != self._problem:
            log.warning("notices do not reach --notify-url: %s", problem)
        self._problem = problem
