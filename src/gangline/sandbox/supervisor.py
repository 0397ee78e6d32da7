"""The process that is a sandbox: it starts the parts, plays the kubelets, and stops it all.

It reads its plan as one line, and answers with one line: `ready`, or what went wrong. It stops
when its input closes, so it cannot outlive a starter that dies, unless it was told `detach` first.
"""

import asyncio
import logging
import secrets
import signal
import sys
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import aiohttp
import msgspec
import uvloop

from gangline.dialects.core.objects import NODE, Json
from gangline.dialects.native.server_address import KEY_VARIABLE, ServerAddress, publishing_objects
from gangline.errors import GanglineError, first_error
from gangline.inputs.cluster import GrowingPool
from gangline.inputs.growable import as_growable
from gangline.inputs.platforms import PLAIN, PLATFORMS
from gangline.kube.addresses import LOOPBACK
from gangline.kube.client import ApiError, Client
from gangline.kube.credentials import Login
from gangline.sandbox import control_plane, crds, furnishing, statuses
from gangline.sandbox.autoscaler import Autoscaler
from gangline.sandbox.children import Children, reserve_port
from gangline.sandbox.course import INSTANT, LIFELIKE
from gangline.sandbox.domains import DomainController
from gangline.sandbox.exporter import exporting
from gangline.sandbox.folder import Folder, Record
from gangline.sandbox.kubelet import Kubelet
from gangline.sandbox.lifecycle import DETACH, READY, Plan
from gangline.sandbox.logs import serving_logs
from gangline.sandbox.tour import Kubectl

# With no kube-scheduler here, even the default name is free to take.
_SCHEDULER_NAMES = (
    "gangline",
    "default-scheduler",
    "volcano",
    "yunikorn",
    "kai-scheduler",
    "hami-scheduler",
    "scheduler-plugins-scheduler",
)
_START_SECONDS = 90
_NODES_AT_ONCE = 32


async def _run(folder: Folder, record: Record, plan: Plan, children: Children) -> None:
    binaries = Path(record.binaries)
    record.server, port = control_plane.write_credentials(folder)
    flags = control_plane.write_admission(folder, PLATFORMS.get(plan.like, PLAIN))
    async with Client(Login(folder.kubeconfig).load) as client:
        kubelet = Kubelet(client, pace=INSTANT if plan.instant else LIFELIKE)
        async with (
            serving_logs(kubelet, folder.state) as log_port,
            exporting(kubelet.usage, LOOPBACK) as record.metrics,
            asyncio.TaskGroup() as tasks,
        ):
            tasks.create_task(children.watch())
            try:
                async with asyncio.timeout(_START_SECONDS + len(plan.nodes) / 50):
                    await control_plane.start_api_server(children, binaries, port, client, flags)
                    # Kinds come first, since the garbage collector looks only every 30 s.
                    own = crds.definitions(checked=plan.moved_over)
                    await furnishing.install_kinds(client, [*own, *plan.crds])
                    await control_plane.start_controllers(children, binaries, folder, client)
                    await _create_nodes(client, plan.nodes, log_port)
                    tasks.create_task(kubelet.run(log_port))
                    tasks.create_task(DomainController(client).run())
                    if plan.moved_over:
                        await furnishing.add_volcano_queues(client)
                    kubectl = Kubectl(binaries / "kubectl", folder.kubeconfig)
                    for path in plan.manifests:
                        await furnishing.apply(kubectl, Path(path))
                    if plan.growing:
                        await _try_out(client, plan.growing)
                        folder.growable.write_bytes(msgspec.json.encode(as_growable(plan.growing)))
                        tasks.create_task(Autoscaler(client, plan.growing, log_port).run())
                    if plan.scheduler:
                        key = children.variables[KEY_VARIABLE] = secrets.token_urlsafe(16)
                        record.scheduler = await _start_scheduler(children, folder)
                        record.dashboard = f"{record.scheduler}/#key={key}"
                        for path, item in publishing_objects(ServerAddress(record.scheduler)):
                            await client.post(path, item)
            except TimeoutError:
                last = list(record.processes)[-1]
                raise GanglineError(
                    f"{last} did not get ready: {folder.last_words(last)}"
                ) from None
            record.ready = True
            folder.save(record)
            print(READY, flush=True)


async def _create_nodes(client: Client, nodes: list[Json], log_port: int) -> None:
    remaining = iter(nodes)  # The tasks share it, so each node is created once.

    async def create() -> None:
        for node in remaining:
            try:
                await client.post(NODE.path(), statuses.joined(node, log_port))
            except ApiError as error:
                raise GanglineError(f"node {node['metadata']['name']}: {error}") from error

    async with asyncio.TaskGroup() as tasks:
        for _ in range(_NODES_AT_ONCE):
            tasks.create_task(create())


async def _try_out(client: Client, pools: list[GrowingPool]) -> None:
    """Have the API server judge a node of each pool now, and not when the pool first grows."""
    for pool in pools:
        *_, last = pool.nodes.values()
        try:
            await client.request("POST", NODE.path(), last, params={"dryRun": "All"})
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise GanglineError(f"pool {pool.name}: {error}") from error


async def _start_scheduler(children: Children, folder: Folder) -> str:
    address = f"{LOOPBACK}:{reserve_port()}"
    command = [sys.executable, "-P", "-m", "gangline", "serve", f"--listen={address}"]
    command += [f"--kubeconfig={folder.kubeconfig}", f"--history={folder.history}"]
    command += [f"--scheduler-name={name}" for name in _SCHEDULER_NAMES]
    if folder.growable.exists():
        command.append(f"--growable={folder.growable}")
    children.start("scheduler", command)
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        while True:
            with suppress(aiohttp.ClientError):
                async with session.get(f"http://{address}/readyz"):
                    return f"http://{address}"
            await asyncio.sleep(0.1)


async def _supervise(folder: Folder, record: Record, plan: Plan) -> None:
    loop = asyncio.get_running_loop()
    children = Children(folder, record)
    running = asyncio.create_task(_run(folder, record, plan, children))

    def hear_starter() -> None:
        loop.remove_reader(sys.stdin)
        if sys.stdin.buffer.readline().strip() != DETACH.encode():
            running.cancel()

    loop.add_reader(sys.stdin, hear_starter)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, running.cancel)
    try:
        with suppress(asyncio.CancelledError):
            await running
    finally:
        children.stop()


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    folder = Folder(Path(sys.argv[1]))
    line = sys.stdin.buffer.readline()
    record = folder.load()  # After the line, since the starter saves the record before it writes.
    try:
        if line and record:
            uvloop.run(_supervise(folder, record, msgspec.json.decode(line, type=Plan)))
    except* GanglineError as errors:
        logging.error("%s", first_error(errors))
        with suppress(OSError):
            print(first_error(errors), flush=True)


if __name__ == "__main__":
    main()
