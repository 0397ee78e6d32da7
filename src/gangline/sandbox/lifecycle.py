"""Starting, finding and stopping a sandbox, from outside it."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import psutil

from gangline.dialects.core.nodes import read_node
from gangline.dialects.core.objects import Json, NodeObject
from gangline.errors import GanglineError
from gangline.inputs.cluster import GrowingPool
from gangline.model.cards import cards_on
from gangline.sandbox.folder import Folder, Process, Record

READY = "ready"
DETACH = "detach"

_SUPERVISOR = "supervisor"
_STOP_SECONDS = 10.0


class Plan(msgspec.Struct):
    """What a sandbox is to start with: its Node manifests, and whether it runs a scheduler."""

    nodes: list[Json]
    scheduler: bool = True
    growing: list[GrowingPool] = []
    like: str = ""
    """The name of the platform whose admission it has, if any."""
    instant: bool = True
    """Whether pods start and stop in no time."""
    moved_over: bool = False
    """Whether it has Volcano's first queues, and Volcano's and Kueue's defaults and limits."""
    crds: list[Json] = []
    """CRDs to install, in the place of any of ours that have their names."""
    manifests: list[str] = []
    """The absolute paths of files and folders to apply before the scheduler starts."""


@contextmanager
def sandbox(
    folder: Folder, binaries: Path, plan: Plan, *, detach: bool = False
) -> Iterator[Record]:
    """Run a sandbox for the block or, with `detach`, until `down`."""
    if running(folder):
        raise GanglineError(
            f"a sandbox runs in {folder.path} already; stop it with `gangline sandbox down`"
        )
    down(folder)  # A crash or a reboot may have left files and processes.
    gpus = sum(cards_on(read_node(msgspec.convert(node, NodeObject))).total for node in plan.nodes)
    record = Record(str(binaries), len(plan.nodes), gpus, like=plan.like or None)
    record.pools = {pool.name: (pool.least, len(pool.nodes)) for pool in plan.growing}
    folder.create(record)
    detached = False
    try:
        with folder.log(_SUPERVISOR).open("wb") as log:
            supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", "gangline.sandbox.supervisor", folder.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        assert supervisor.stdin and supervisor.stdout
        with supervisor.stdin as orders, supervisor.stdout as answers:
            record.processes[_SUPERVISOR] = Process.of(supervisor.pid)
            folder.save(record)
            with suppress(BrokenPipeError):
                orders.write(msgspec.json.encode(plan) + b"\n")
                orders.flush()
            if (answer := answers.readline().decode().strip()) != READY:
                cause = answer or folder.last_words(_SUPERVISOR)
                raise GanglineError(f"the sandbox did not start: {cause}")
            yield folder.load() or record
            if detach:
                orders.write(f"{DETACH}\n".encode())
                detached = True
    finally:
        if not detached:
            down(folder)


def running(folder: Folder) -> Record | None:
    record = folder.load()
    supervisor = record.processes.get(_SUPERVISOR) if record else None
    return record if supervisor and supervisor.find() else None


def down(folder: Folder) -> bool:
    """Stop the sandbox and delete its cluster. Returns whether there was one."""
    if not (record := folder.load()):
        return False
    if (supervisor := record.processes.get(_SUPERVISOR)) and (process := supervisor.find()):
        with suppress(psutil.Error):
            process.terminate()
        _wait_for([supervisor])
    # The supervisor ends its children, unless it was killed or is stuck.
    processes = list((folder.load() or record).processes.values())
    for survivor in filter(None, map(Process.find, processes)):
        with suppress(psutil.Error):
            survivor.kill()
    if not _wait_for(processes):
        raise GanglineError(f"some processes of {folder.path} do not end; are they another user's?")
    folder.remove()
    return True


def _wait_for(processes: list[Process]) -> bool:
    deadline = time.monotonic() + _STOP_SECONDS
    while any(map(Process.find, processes)):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
