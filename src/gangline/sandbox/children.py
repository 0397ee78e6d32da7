"""The sandbox's child processes. None outlives the process that started it."""

import asyncio
import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from gangline.errors import GanglineError
from gangline.kube.addresses import LOOPBACK
from gangline.sandbox.folder import Folder, Process, Record

_PR_SET_PDEATHSIG = 1

# Children that die more often than this would only go on doing so.
_RESTARTS_PER_MINUTE = 10


class Children:
    """Starts, restarts and stops the sandbox's processes, and keeps their ids in its record."""

    def __init__(self, folder: Folder, record: Record) -> None:
        self.variables: dict[str, str] = {}
        self._folder = folder
        self._record = record
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._commands: dict[str, Sequence[str | Path]] = {}
        self._restarts: list[float] = []

    def start(self, name: str, command: Sequence[str | Path]) -> None:
        # etcd takes settings from these, which could open a port or move its data.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("ETCD_")}
        environment |= self.variables
        try:
            with self._folder.log(name).open("ab") as log:
                child = subprocess.Popen(
                    command,
                    cwd=self._folder.state,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    preexec_fn=_die_with_parent(),
                )
        except OSError as error:
            raise GanglineError(f"cannot run {command[0]}: {error.strerror}") from error
        self._running[name], self._commands[name] = child, command
        self._record.processes[name] = Process.of(child.pid)
        self._folder.save(self._record)

    async def watch(self) -> NoReturn:
        """Restart what dies in a sandbox that is ready, as a kubelet would. Otherwise raise."""
        while True:
            await asyncio.sleep(0.1)
            for name, child in list(self._running.items()):
                if child.poll() is None:
                    continue
                now = time.monotonic()
                self._restarts = [then for then in self._restarts if now - then < 60] + [now]
                if not self._record.ready or len(self._restarts) > _RESTARTS_PER_MINUTE:
                    raise GanglineError(f"{name} exited: {self._folder.last_words(name)}")
                self.start(name, self._commands[name])

    def stop(self) -> None:
        """Kill every child: nothing is worth saving, and a clean API server stop takes a minute."""
        for child in self._running.values():
            child.kill()
        while self._running:
            self._running.popitem()[1].wait()


def reserve_port() -> int:
    """A loopback port for a child to listen on, which is kept for it until this process ends.

    A port that was only found free could go to another program before the child binds it, or
    while the child restarts. Linux hands out no port that a socket is bound to, and still lets a
    server ask for it by number if both set `SO_REUSEADDR`. Other systems refuse that.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, 0))
        port = int(holder.getsockname()[1])
        if sys.platform == "linux":
            holder.detach()
        return port


def _die_with_parent() -> Callable[[], object] | None:
    """A `preexec_fn` that ends a child with its parent, even one that gets SIGKILL.

    Only Linux has this. Elsewhere it is None, and `down` finds the children.
    """
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGKILL))
