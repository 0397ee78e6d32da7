"""Leader election by a Lease. It has a thread of its own, so that no long pass costs the lease.

Only durations on our own monotonic clock count, and never the times that others write.
"""

import asyncio
import logging
import math
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path

import msgspec
import psutil

from gangline.kube.client import ApiError, Client
from gangline.kube.credentials import Credentials

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_RENEWALS_PER_DURATION = 7
# A leader writes for this part of the duration. The rest is for writes that are on their way.
_PART_TRUSTED = 2 / 3


class _Meta(msgspec.Struct, rename="camel"):
    """A Lease's `metadata`."""

    resource_version: str = ""


class _Spec(msgspec.Struct, rename="camel"):
    """A Lease's `spec`."""

    holder_identity: str = ""
    lease_duration_seconds: int = 0
    lease_transitions: int = 0
    acquire_time: str | None = None


class _Lease(msgspec.Struct):
    """The fields of a Lease that an election reads."""

    metadata: _Meta
    spec: _Spec


class Elector:
    """Contends for one Lease, and tells whether this copy leads."""

    def __init__(
        self, login: Callable[[], Credentials], namespace: str, name: str, seconds: int
    ) -> None:
        self.term = 0
        """How often the lease had changed hands when it came to us."""
        self.has_waited = self.is_deposed = False
        self.identity = f"{_machine()}_{os.getpid()}_{os.urandom(4).hex()}"
        self._login, self._name, self._seconds = login, name, seconds
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._trusted_until = -math.inf
        self._seen: tuple[str, float] = "", 0.0
        """The Lease's resource version when last read, and when we first saw that version."""
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def leads(self) -> bool:
        return time.monotonic() < self._trusted_until

    @property
    def has_led(self) -> bool:
        return self._trusted_until > -math.inf

    def guard(self) -> None:
        """Raise ApiError unless this copy leads. A client calls it before each write."""
        if not self.leads:
            raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, "this copy does not hold the lease")

    def start(self, changed: Callable[[], object]) -> None:
        """Begin to contend, in a thread that calls `changed` on gaining or losing the lead."""
        self._thread = threading.Thread(target=asyncio.run, args=[self._run(changed)], daemon=True)
        self._thread.start()

    def resign(self) -> None:
        """Give up the Lease, so that a standby takes over at once. This blocks for a moment."""
        self._stopping.set()
        if self._thread:
            self._thread.join(timeout=3)

    async def _run(self, changed: Callable[[], object]) -> None:
        patience = self._seconds / 3
        complaint = ""
        async with Client(self._login, patience=patience) as client:
            while not (self.is_deposed or self._stopping.is_set()):
                before = self.leads
                try:
                    async with asyncio.timeout(patience):
                        await self._contend(client)
                except (ApiError, TimeoutError, msgspec.DecodeError) as error:
                    if self._is_denied(error):
                        log.warning("with no lease, only one copy may run: %s", error)
                        self._trusted_until = math.inf
                    elif str(error) != complaint:
                        log.warning("cannot reach the lease: %s", str(error) or "no answer")
                    complaint = str(error)
                if self.leads != before or self.is_deposed:
                    changed()
                self._stopping.wait(self._pause())
            if self.has_led and not self.is_deposed:
                self._trusted_until = 0
                with suppress(ApiError, msgspec.DecodeError):
                    lease = await self._read(client)
                    if lease and lease.spec.holder_identity == self.identity:
                        await self._write(client, lease, "")

    def _pause(self) -> float:
        interval = self._seconds / _RENEWALS_PER_DURATION
        renewed = min(self._trusted_until - _PART_TRUSTED * self._seconds, time.monotonic())
        return max(renewed + interval - time.monotonic(), min(_POLL_SECONDS, self._seconds / 15))

    def _is_denied(self, error: Exception) -> bool:
        """Whether the Lease has been denied to us from the start.

        Contending goes on even so, since an API server that is starting denies all for a moment.
        """
        is_denied = isinstance(error, ApiError) and error.status in (403, 404)
        return is_denied and not (self.has_led or self.has_waited)

    async def _contend(self, client: Client) -> None:
        lease = await self._read(client)
        holder = lease.spec.holder_identity if lease else ""
        if lease and holder != self.identity and self.has_led:
            self._trusted_until = 0
            self.is_deposed = True
            return
        if lease and holder not in ("", self.identity) and not self._has_lapsed(lease):
            if not self.has_waited:
                log.info("standing by, while %s leads", holder)
            self.has_waited = True
            return
        began = time.monotonic()  # Others count from when they see the write, which is later.
        try:
            await self._write(client, lease, self.identity)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
        else:
            self._trusted_until = began + _PART_TRUSTED * self._seconds

    def _has_lapsed(self, lease: _Lease) -> bool:
        version, now = lease.metadata.resource_version, time.monotonic()
        if version != self._seen[0]:
            self._seen = version, now
        has_run_out = now >= self._seen[1] + (lease.spec.lease_duration_seconds or self._seconds)
        return has_run_out or _has_died_here(lease.spec.holder_identity)

    async def _read(self, client: Client) -> _Lease | None:
        try:
            body = await client.get(f"{self._collection}/{self._name}")
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise
        return msgspec.json.decode(body, type=_Lease)

    async def _write(self, client: Client, old: _Lease | None, holder: str) -> None:
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}Z"
        was = old.spec if old else _Spec()
        is_new = holder not in ("", was.holder_identity)
        self.term = was.lease_transitions + 1 if is_new else was.lease_transitions
        spec = {"holderIdentity": holder, "leaseDurationSeconds": self._seconds, "renewTime": now}
        spec |= {
            "leaseTransitions": self.term,
            "acquireTime": now if is_new else was.acquire_time or now,
        }
        meta = {"name": self._name, "resourceVersion": old.metadata.resource_version if old else ""}
        path = f"{self._collection}/{self._name}" if old else self._collection
        await client.request("PUT" if old else "POST", path, {"metadata": meta, "spec": spec})


def _machine() -> str:
    """A name for this host and PID namespace. Processes that share it see each other's ids."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
        return f"{socket.gethostname()}_{boot}-{Path('/proc/self/ns/pid').stat().st_ino}"
    return f"{socket.gethostname()}_{os.urandom(8).hex()}"


def _has_died_here(identity: str) -> bool:
    """Whether the holder was a process here that has died, so that its Lease need not run out."""
    machine, _, pid = identity.rpartition("_")[0].rpartition("_")
    if machine != _machine() or not pid.isdecimal():
        return False
    if int(pid) == os.getpid():  # This process has started over.
        return True
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
